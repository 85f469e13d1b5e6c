"""Every back end and trainer on the simulated accelerator. test_devices.py runs this file in a process of its own."""

import json
from functools import cache
from pathlib import Path

import pytest
import torch
from accelerate import dispatch_model
from accelerate.state import AcceleratorState
from conftest import answers, evaluate
from lm_eval.models.huggingface import HFLM
from safetensors.torch import load_file
from simulated_device import machine
from test_fast_hf import PAIRS, assert_same, requests, writing
from tiny import save_adapter, save_tiny
from transformers import TrainingArguments

from ce_adapters.hf import FastHF
from ce_runtime.encoder import embed
from ce_runtime.loading import Checkpoint
from ce_tasks.concepts.records import BUNDLED
from ce_tasks.errors import InputError
from ce_tasks.sememe.records import DATA
from lm_eval_concepts.cli import main as ce_eval
from trainers.enrich.__main__ import main as enrich
from trainers.enrich.trainer import EnrichTrainer
from trainers.tdgm.__main__ import main as tdgm


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return cache(lambda architecture: save_tiny(architecture, tmp_path_factory.mktemp(architecture)))


@pytest.fixture(autouse=True)
def without_float64(monkeypatch, tiny_encoder):
    """What runs without float64 runs with it too."""
    monkeypatch.setattr(machine, "has_float64", False)
    monkeypatch.setattr("ce_runtime.encoder.ENCODER", tiny_encoder)
    machine.products.clear()


@pytest.fixture
def terms(jsonl):
    rows = [json.loads(line) for line in (DATA / "glossary.jsonl").read_text(encoding="utf-8").splitlines()]
    pool, test = ([row for row in rows if row["split"] == split] for split in ("pool", "test"))
    return jsonl(pool[:6] + test[:2], "terms.jsonl")


def stock(folder, **arguments):
    return HFLM(folder, device="cpu", max_length=96, **arguments)


@pytest.mark.parametrize(("architecture", "adapted"), [("gpt2", False), ("qwen2", True), ("granite", False)])
def test_ce_hf_on_the_second_device(tiny, tmp_path, architecture, adapted):
    peft = save_adapter(tiny(architecture), tmp_path) if adapted else None
    ce_hf = FastHF(tiny(architecture), device="sim:1", max_length=96, peft=peft)
    assert_same(stock(tiny(architecture), peft=peft), ce_hf)
    assert ce_hf.fast and {*machine.products} == {"sim:1"}


def test_a_model_spread_over_two_devices_keeps_the_fast_path(tiny):
    """parallelize=True ends in the same call of accelerate's."""
    places = {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.layers.0": 0, "model.layers.1": 1}
    places |= {"model.norm": 1, "lm_head": 1}
    model = dispatch_model(Checkpoint(tiny("llama")).load(), {name: f"sim:{index}" for name, index in places.items()})
    ce_hf = FastHF(model, max_length=96)
    assert_same(stock(tiny("llama")), ce_hf)
    assert ce_hf.fast and {*machine.products} == {"sim:0", "sim:1"}


def test_a_pass_reads_from_the_device_a_few_times_at_most(tiny, monkeypatch):
    ce_hf = FastHF(tiny("llama"), device="sim")
    passes, run = [], ce_hf.network._run
    monkeypatch.setattr(ce_hf.network, "_run", lambda *arguments: passes.append(1) or run(*arguments))
    ce_hf.network.step_tokens = 64
    for method, asked, bound in [
        (ce_hf.loglikelihood, requests("loglikelihood", PAIRS), 3),
        (ce_hf.generate_until, writing(until=[], max_gen_toks=40), 2),
    ]:
        passes.clear()
        machine.reads = 0
        method(asked)
        assert len(passes) > 2 and machine.reads <= bound * len(passes)


def test_the_cache_and_the_model_must_fit_the_free_memory(tiny, monkeypatch):
    ce_hf = FastHF(tiny("llama"), device="sim")
    token_bytes = 2 * 2 * 2 * 8 * 4  # Keys and values, layers, heads, features, float32.
    monkeypatch.setattr(machine, "free_bytes", 2 * 300 * token_bytes)
    assert ce_hf.network.affordable_cache_tokens() == 300
    assert ce_hf.generate_until(writing(until=[])) == HFLM(tiny("llama"), device="cpu").generate_until(
        writing(until=[])
    )
    with pytest.raises(InputError, match=r"needs about .* on sim:0.*load_in_4bit=True"):
        FastHF(tiny("llama"))
    with pytest.raises(InputError, match=r"no device sim:2\. This machine has cpu, sim:0, sim:1"):
        FastHF(tiny("llama"), device="sim:2")


@pytest.mark.parametrize("more", ["--objective mem+ref+distill", "--use_peft --merge --explanations self"])
def test_enrich_gives_the_cpus_weights(tiny, tmp_path, monkeypatch, more):
    concepts = tmp_path / "concepts.jsonl"
    concepts.write_bytes(b"".join(BUNDLED.read_bytes().splitlines(keepends=True)[:3]))
    flags = (
        f"--model_name_or_path {tiny('llama')} --concepts {concepts} --num_train_epochs 2 --optim sgd {more}".split()
    )
    AcceleratorState._reset_state(reset_partial_state=True)
    reads, step = [], EnrichTrainer.training_step
    monkeypatch.setattr(EnrichTrainer, "training_step", lambda *args: reads.append(machine.reads) or step(*args))
    assert enrich([*flags, "--use_cpu", "--output_dir", str(tmp_path / "cpu")]) == 0
    AcceleratorState._reset_state(reset_partial_state=True)
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "sim:1")
    monkeypatch.delenv("ACCELERATE_USE_CPU", raising=False)
    monkeypatch.setattr(
        TrainingArguments, "device", property(lambda self: self._setup_devices and torch.device("sim:1"))
    )
    assert enrich([*flags, "--save_strategy", "no", "--output_dir", str(tmp_path / "sim")]) == 0
    weights = (load_file(Path(tmp_path, out, "model.safetensors")) for out in ("cpu", "sim"))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    assert {*machine.products} == {"sim:1"} and reads[-1] - reads[-2] <= 3


def test_the_probe(tiny, small_vua):
    arguments = {"model_args": {"pretrained": tiny("gpt2")}, "limit": 5}
    assert evaluate("ce-probe", "vua_allpos", device="sim:1", **arguments)[0]["answered"] == 1
    assert {*machine.products} == {"sim:1"}


@pytest.mark.parametrize(("device", "used"), [("sim:1", {"sim:1"}), ("cpu", set())])
def test_the_generator_and_the_encoder_go_by_the_evaluations_device(terms, device, used):
    assert evaluate("ce-tdgm", "sememe_quintuple", {"terms": terms}, device=device)[0]["parsed"] == 1
    assert (
        len(answers("ce-baseline", "sememe_quintuple", metadata={"terms": terms, "examples": "dense"}, device=device))
        == 2
    )
    assert {*machine.products} == used


def test_the_commands_take_a_device(terms, tiny_encoder, tmp_path, jsonl):
    training = f"--terms {terms} --model_name_or_path {tiny_encoder} --trained_layers 1 --num_train_epochs 1"
    assert tdgm(f"{training} --device sim:1 --output_dir {tmp_path / 'tdgm'}".split()) == 0
    drafts = jsonl([{"term": "kettle", "definition": "a pot for boiling water"}])
    assert (
        ce_eval(f"generate {drafts} --tdgm {tmp_path / 'tdgm'} --device sim:1 --output {tmp_path}/a.csv".split()) == 0
    )
    assert {*machine.products} == {"sim:1"}


def test_the_encoder_leaves_a_device_that_the_model_has_filled(monkeypatch):
    on_device = embed(["a cloud"])
    assert {*machine.products} == {"sim:0"}
    machine.products.clear()
    monkeypatch.setattr(machine, "free_bytes", 2**30)
    assert embed(["a cloud"]) == pytest.approx(on_device, abs=1e-5) and not machine.products
