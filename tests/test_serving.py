"""`ce-eval serve` with a stand-in for vLLM."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import peft
import psutil
import pytest
import torch
from conftest import free_port
from lm_eval.utils import simple_parse_args_string
from tiny import save_adapter, save_tiny
from transformers import AutoModelForCausalLM

from ce_adapters import vllm_settings
from ce_adapters.presets import PRESETS
from ce_runtime.loading import Checkpoint
from ce_tasks.errors import InputError
from lm_eval_concepts.cli import main
from trainers.enrich.__main__ import RECIPES, parse

STAND_IN = """
import json, subprocess, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
flag = lambda name: sys.argv[sys.argv.index(name) + 1]
if "--crash" in sys.argv:
    sys.exit(7)
worker = subprocess.Popen([sys.executable, "-c", "import signal; signal.signal(15, signal.SIG_IGN); signal.pause()"])
json.dump([worker.pid, sys.argv[1:]], open(sys.argv[0] + ".json", "w"))
class Handler(BaseHTTPRequestHandler):
    statuses = iter([503])
    def do_GET(self):
        self.send_response(next(self.statuses, 200))
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": flag("--served-model-name"), "max_model_len": 777}]}).encode())
HTTPServer((flag("--host"), int(flag("--port"))), Handler).serve_forever()
"""


@pytest.fixture
def serve(tmp_path):
    if Path(sys.executable).with_name("vllm").exists():
        pytest.skip("the real vLLM would be found first")
    (tmp_path / "vllm").write_text(f"#!{sys.executable}{STAND_IN}")
    (tmp_path / "vllm").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    program = Path(sys.executable).with_name("ce-eval")
    return lambda *flags: subprocess.Popen([program, "serve", *map(str, flags)], env=environment, **pipes)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_serve_prints_the_command_when_healthy_and_leaves_no_process(serve, tmp_path, ending):
    port = free_port()
    with serve("gpt2-xl", "--model", "my $model", "--port", port, "--", "--dtype", "float32") as server:
        words = shlex.split(server.stdout.readline())
        server.send_signal(ending)
        assert "Traceback" not in server.communicate(timeout=20)[1]
    arguments = simple_parse_args_string(words[words.index("--model_args") + 1])
    assert (arguments["model"], arguments["max_length"]) == ("my $model", 777)
    assert arguments["base_url"] == f"http://127.0.0.1:{port}/v1/completions" and "--apply_chat_template" not in words
    worker, started = json.loads((tmp_path / "vllm.json").read_text())
    assert started[-6:] == ["--dtype", "float32", "--host", "127.0.0.1", "--port", str(port)]
    assert server.returncode == 0
    assert not psutil.pid_exists(worker) or psutil.Process(worker).status() == psutil.STATUS_ZOMBIE


def test_serve_reports_a_crash_a_busy_port_and_an_unknown_preset(serve):
    with socket.create_server(("127.0.0.1", 0)) as other:
        for flags, message in [
            (["gpt2-xl", "--port", free_port(), "--", "--crash"], "stopped with status 7 before it was ready"),
            (["gpt2-xl", "--port", other.getsockname()[1]], "Choose another with --port"),
            (["gpt3"], "They are gpt2-xl, llama3-8b"),
            (["gpt-4o", "--adapter", "x"], "takes no adapter"),
        ]:
            with serve(*flags) as server:
                output, errors = server.communicate(timeout=20)
            assert (server.returncode, output) == (2, "") and message in errors


def test_serve_refuses_an_adapter_of_another_model(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("shutil.which", lambda *args, **kwargs: "vllm")
    adapter = save_adapter(save_tiny("llama", tmp_path / "base"), tmp_path / "adapter")
    assert main(["serve", "llama3-8b", "--adapter", adapter, "--port", str(free_port())]) == 2
    assert "Name the base with --model" in capsys.readouterr().err


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_trains_the_model_that_its_preset_serves(name, tmp_path):
    config = parse(["--config", name, "--output_dir", str(tmp_path)])
    assert (config.model_name_or_path, config.apply_chat_template) == (PRESETS[name].model, PRESETS[name].chat)


def test_rank_and_layers_are_read_from_the_adapter(tmp_path):
    base = save_tiny("llama", tmp_path / "base")
    config = peft.LoraConfig(r=24, target_modules=r".*\.(q_proj|down_proj)")
    settings = vllm_settings.lora_settings(Checkpoint(base, save_adapter(base, tmp_path / "adapter", config)))
    assert settings == {"max_lora_rank": 32, "lora_target_modules": ["down_proj", "qkv_proj"]}
    with pytest.raises(InputError, match="has no adapter_config"):
        vllm_settings.lora_settings(Checkpoint(base, base))


def test_an_adapter_that_vllm_cannot_apply_is_merged(tmp_path):
    base = save_tiny("gpt2", tmp_path / "base")
    folders = set()
    for seed in (0, 1):
        adapter = save_adapter(base, tmp_path / "adapter", seed=seed)
        served = vllm_settings.prepare(Checkpoint(base, adapter))
        assert (served.adapter, served.dtype) == (None, "float32")
        folders.add(folder := served.model)
        adapted = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
        logits = [
            model(torch.arange(9)[None]).logits for model in (AutoModelForCausalLM.from_pretrained(folder), adapted)
        ]
        torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-4)
    assert len(folders) == 2
