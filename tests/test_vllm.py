"""Against a real vLLM: `make test-vllm`."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from conftest import GPT2, SMOLLM2, answers, evaluate, free_port
from lm_eval.models.huggingface import HFLM

from ce_adapters.hf import FastHF
from ce_runtime.loading import Checkpoint
from ce_tasks.concepts.records import BUNDLED

pytestmark = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")

RUNS = {
    "conceptenrich": {"limit": 1},
    "conceptenrich_defined": {"limit": 1},
    "vua_allpos": {"limit": 3, "num_fewshot": 2},
    "vua_verb_gen": {"limit": 2},
    "sememe_quintuple": {"limit": 2, "num_fewshot": 2, "gen_kwargs": {"max_gen_toks": 48}},
}
SERVER_FLAGS = ["--dtype", "float32", "--enforce-eager", "--max-model-len", "2048"]
CONSTRAINED = {
    "limit": 2,
    "num_fewshot": 0,
    "metadata": {"constrained": True, "cot": False},
    "gen_kwargs": {"max_gen_toks": 24},
}


@pytest.fixture(autouse=True)
def small_and_local(monkeypatch):
    settings = "VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo"
    for setting in f"{settings} VLLM_CPU_KVCACHE_SPACE=1 VLLM_CPU_OMP_THREADS_BIND=nobind".split():
        monkeypatch.setenv(*setting.split("="))
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")


def train(base, folder):
    (folder / "concepts.jsonl").write_bytes(b"".join(BUNDLED.read_bytes().splitlines(keepends=True)[:6]))
    flags = f"--use_peft --lora_r 24 --no_report --model_name_or_path {base}".split()
    files = ["--concepts", folder / "concepts.jsonl", "--output_dir", folder / "adapter"]
    subprocess.run([sys.executable, "-m", "trainers.enrich", *flags, *files], check=True)
    return str(folder / "adapter")


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    return train(SMOLLM2, tmp_path_factory.mktemp("smollm2"))


def close_to(expected):
    return [one if isinstance(one, str) else (pytest.approx(one[0], abs=1e-3), one[1]) for one in expected]


@pytest.mark.parametrize("base", [SMOLLM2, GPT2])
def test_in_process_with_a_trained_adapter_it_agrees_with_hf(base, adapter, small_vua, tmp_path):
    from ce_adapters.vllm import FastVLLM

    adapter = adapter if base == SMOLLM2 else train(base, tmp_path)
    ce_vllm = FastVLLM(base, lora_local_path=adapter, dtype="float32", enforce_eager=True, max_model_len=1024)
    try:
        stock = HFLM(base, peft=adapter, dtype="float32", device="cpu")
        for task, settings in RUNS.items():
            assert answers(ce_vllm, task, **settings) == close_to(answers(stock, task, **settings))
        untrained = HFLM(base, dtype="float32", device="cpu")
        assert answers(ce_vllm, "conceptenrich", limit=1) != close_to(answers(untrained, "conceptenrich", limit=1))
    finally:
        ce_vllm.model.llm_engine.engine_core.shutdown()


def test_the_served_adapter_agrees_with_hf_by_the_printed_command_and_as_an_api(
    adapter, small_vua, tmp_path, monkeypatch
):
    port, programs = free_port(), Path(sys.executable).parent
    start = [programs / "ce-eval", "serve", "smollm2-135m", "--adapter", adapter, "--port", str(port), "--"]
    stock = HFLM(SMOLLM2, peft=adapter, dtype="float32", device="cpu")
    chat = {"apply_chat_template": True, "fewshot_as_multiturn": True}
    with subprocess.Popen([*start, *SERVER_FLAGS], stdout=subprocess.PIPE, text=True) as server:
        try:
            printed = server.stdout.readline().strip()
            assert "max_length=2048" in printed
            more = f"--limit 2 --gen_kwargs max_gen_toks=48 --predict_only --output_path {shlex.quote(str(tmp_path))}"
            path = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
            subprocess.run(f"{printed} {more}", shell=True, check=True, env=os.environ | path)
            for task in ("conceptenrich", "sememe_quintuple"):
                lines = next(tmp_path.rglob(f"samples_{task}_*")).read_text(encoding="utf-8").splitlines()
                logged = [one for line in lines for one in json.loads(line)["filtered_resps"]]
                got = [one if isinstance(one, str) else (float(one[0]), one[1] == "True") for one in logged]
                assert got == close_to(answers(stock, task, limit=2, gen_kwargs={"max_gen_toks": 48}, **chat))

            monkeypatch.setenv("TEST_KEY", "sk-test")
            url = f"http://127.0.0.1:{port}/v1/chat/completions"
            api = {"model": "smollm2-135m+adapter", "base_url": url, "key_variable": "TEST_KEY"}
            for task in ("vua_verb_gen", "sememe_quintuple"):
                got = answers("ce-api", task, model_args=api, **RUNS[task], **chat)
                assert got == answers(stock, task, **RUNS[task], **chat)
            assert evaluate("ce-api", "conceptenrich_gen", model_args=api, limit=1, **chat)[2]["config"]["answered_by"]
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
    socket.create_server(("127.0.0.1", port)).close()


def test_the_models_own_settings_and_half_precision_decide_no_score(adapter, tmp_path):
    """A copy of the model with a repetition penalty, under an adapter that has a chat template of its own."""
    from ce_adapters.vllm import FastVLLM

    base, tuned = tmp_path / "base", shutil.copytree(adapter, tmp_path / "tuned")
    tokenizer, model = Checkpoint(SMOLLM2).tokenizer(), Checkpoint(SMOLLM2).load()
    model.generation_config.repetition_penalty = 1.5
    model.save_pretrained(base)
    tokenizer.save_pretrained(base)
    tokenizer.chat_template = "Tuned. " + tokenizer.chat_template
    tokenizer.save_pretrained(tuned)
    ce_hf, chat = FastHF(str(base), peft=str(tuned), dtype="float32", device="cpu"), {"apply_chat_template": True}

    ce_vllm = FastVLLM(str(base), peft=str(tuned), enforce_eager=True, max_model_len=1024)
    try:
        asked = [answers(one, "conceptenrich_yesno", limit=1, **chat) for one in (ce_vllm, ce_hf)]
        half, exact = (torch.tensor([value for value, _ in one]).view(-1, 2).diff()[:, 0] for one in asked)
        assert len(half.round(decimals=4).unique()) == len(half) and (half - exact).abs().max() < 0.3
    finally:
        ce_vllm.model.llm_engine.engine_core.shutdown()

    start = [Path(sys.executable).with_name("ce-eval"), "serve", "smollm2-135m", "--model", base, "--adapter", tuned]
    with subprocess.Popen(
        [*start, "--port", str(free_port()), "--", *SERVER_FLAGS], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            arguments, run = shlex.split(server.stdout.readline())[5], RUNS["sememe_quintuple"] | chat
            served = answers("local-completions", "sememe_quintuple", model_args=arguments, **run)
            assert served == answers(ce_hf, "sememe_quintuple", **run)
        finally:
            server.send_signal(signal.SIGINT)


def test_a_grammar_applies_in_process_and_through_the_server():
    from ce_adapters.vllm import FastVLLM

    ce_vllm = FastVLLM(SMOLLM2, dtype="float32", enforce_eager=True, max_model_len=1024)
    try:
        assert all(text.lstrip().startswith("<0,") for text in answers(ce_vllm, "sememe_quintuple", **CONSTRAINED))
    finally:
        ce_vllm.model.llm_engine.engine_core.shutdown()
    port = free_port()
    start = [Path(sys.executable).with_name("ce-eval"), "serve", "smollm2-135m", "--port", str(port), "--"]
    with subprocess.Popen([*start, *SERVER_FLAGS], stdout=subprocess.PIPE, text=True) as server:
        try:
            arguments = shlex.split(server.stdout.readline())[5]
            texts = answers("local-completions", "sememe_quintuple", model_args=arguments, **CONSTRAINED)
            assert all(text.lstrip().startswith("<0,") for text in texts)
        finally:
            server.send_signal(signal.SIGINT)
