"""What several devices, FSDP and other systems need, as far as a CPU can show it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file
from tiny import save_tiny
from transformers import AutoConfig, AutoModelForCausalLM

from ce_runtime.memory import GIB, Shape
from ce_tasks.concepts.records import BUNDLED
from ce_tasks.errors import InputError
from lm_eval_concepts.cli import main as ce_eval
from trainers.enrich.__main__ import main, parse
from trainers.enrich.run import enrich
from trainers.probe.__main__ import main as probe
from trainers.tdgm.__main__ import main as tdgm

HERE = Path(__file__).parent
SGD = "--optim sgd --learning_rate 0.01 --max_grad_norm 0 --use_cpu --disable_tqdm true"
FSDP = {
    "ACCELERATE_USE_FSDP": "true",
    "FSDP_VERSION": "2",
    "FSDP_AUTO_WRAP_POLICY": "TRANSFORMER_BASED_WRAP",
    "FSDP_RESHARD_AFTER_FORWARD": "true",
    "FSDP_STATE_DICT_TYPE": "FULL_STATE_DICT",
    "FSDP_CPU_RAM_EFFICIENT_LOADING": "true",
    "FSDP_SYNC_MODULE_STATES": "true",
}


@pytest.fixture
def flags(tmp_path):
    concepts = tmp_path / "concepts.jsonl"
    concepts.write_bytes(b"".join(BUNDLED.read_bytes().splitlines(keepends=True)[:5]))
    common = f"--model_name_or_path {save_tiny('llama', tmp_path / 'base')} --concepts {concepts} {SGD}"
    return lambda out, more="": f"{common} --output_dir {tmp_path / out} {more}".split()


def weights(folder):
    return load_file(next(folder.glob("*.safetensors")))


def test_every_back_end_and_trainer_on_a_simulated_accelerator():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        HERE / "on_simulated_device.py",
    ]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 0, done.stdout[-5000:]


def test_three_sharded_processes_learn_what_one_does_by_default_and_none_keeps_the_whole_model(flags, tmp_path):
    runs = {"full": "--objective mem+ref+distill --num_train_epochs 2", "lora": "--use_peft --no_report"}
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=3", "--rdzv_backend=c10d", "--local_addr=127.0.0.1"]
    environment = os.environ | FSDP | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    commands = json.dumps([flags(f"sharded-{name}", more) for name, more in runs.items()])
    script = ["--rdzv_endpoint=127.0.0.1:0", HERE / "fsdp_on_cpu.py", commands]
    subprocess.run([sys.executable, *launch, *script], check=True, env=environment)
    for name, more in runs.items():
        record = enrich(parse(flags(name, more)))
        torch.testing.assert_close(weights(tmp_path / f"sharded-{name}"), weights(tmp_path / name), atol=3e-4, rtol=0)
        sharded = json.loads((tmp_path / f"sharded-{name}/enrich_run.json").read_text())
        assert sharded["settings"] == record["settings"] and ("after" in sharded) == ("after" in record)


def test_the_shape_of_a_model_is_known_from_its_config():
    llama3 = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    shape = Shape.of_config(AutoModelForCausalLM, AutoConfig.for_model("llama", **llama3))
    assert shape.parameters == 8_030_261_248 and 2 * shape.cached == 128 * 2**10
    assert 16 * shape.linear_features == 41_943_040  # The weights of LoRA at rank 16.
    assert 5.5 < shape.weight_bytes(torch.bfloat16, quantised=True) / GIB < 5.7


def test_a_run_that_cannot_fit_is_refused_before_any_weights_are_read(flags, tmp_path, monkeypatch, capsys, small_vua):
    from ce_adapters.hf import FastHF

    base = tmp_path / "base"
    config = AutoConfig.from_pretrained(base)
    config.update({"hidden_size": 2**17, "intermediate_size": 2**22})
    config.save_pretrained(base)
    with pytest.raises(InputError, match=r"needs about \d+.\d GiB on cpu.*dtype=bfloat16, or load_in_4bit=True"):
        FastHF(str(base), device="cpu")
    assert main(flags("out")) == 2 and "Try --use_peft, or" in capsys.readouterr().err
    assert (
        probe(["--model_name_or_path", str(base), "--device", "cpu"]) == 2 and "needs about" in capsys.readouterr().err
    )


@pytest.fixture
def windows_rules(monkeypatch):
    """A file that is open can be neither removed nor renamed, and nor can the folder that holds it."""

    def guard(function):
        def guarded(*paths, **options):
            named = [Path(path).absolute() for path in paths if not options.get("dir_fd")]
            for file in psutil.Process().open_files():
                if any(Path(file.path).is_relative_to(path) for path in named) and not file.path.endswith(".lock"):
                    raise PermissionError(f"{file.path} is open")
            return function(*paths, **options)

        return guarded

    for name in ("unlink", "remove", "replace", "rename", "rmdir"):
        monkeypatch.setattr(os, name, guard(getattr(os, name)))


def test_no_command_removes_or_renames_an_open_file(windows_rules, flags, jsonl, tiny_encoder, tmp_path):
    assert main(flags("out", "--objective mem+ref+distill --num_train_epochs 2 --no_report")) == 0
    assert main(flags("out", "--use_peft --merge --overwrite_output_dir --no_report")) == 0
    terms = jsonl([{"term": f"pot {number}", "definition": "a pot", "tree": "{tool|用具}"} for number in range(4)])
    training = f"--terms {terms} --model_name_or_path {tiny_encoder} --trained_layers 1 --num_train_epochs 1"
    assert tdgm(f"{training} --output_dir {tmp_path / 'tdgm'}".split()) == 0
    drafts = jsonl([{"term": "kettle", "definition": "a pot for water"}], "drafts.jsonl")
    for _ in range(2):
        assert ce_eval(f"generate {drafts} --tdgm {tmp_path}/tdgm --output {tmp_path}/a.xlsx --overwrite".split()) == 0
    (tmp_path / "models.yaml").write_text("{tasks: [conceptenrich], limit: 2, models: [ce-baseline]}")
    assert ce_eval(f"run {tmp_path}/models.yaml --output {tmp_path}/results".split()) == 0
