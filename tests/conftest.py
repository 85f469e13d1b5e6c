import gc
import json
import os
import socket

import lm_eval
import pytest
from api_server import loopback_api
from hypothesis import settings
from lm_eval.api.model import LM
from lm_eval.tasks import TaskManager
from small_vua import pin_small_vua
from tiny import save_tiny

from trainers.tdgm.settings import Settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Scripted(LM):
    """A model whose answer to each request is a function of the request."""

    def __init__(self, answer=lambda request: ""):
        super().__init__()
        self.answer, self.requests = answer, []

    def generate_until(self, requests):
        self.requests += requests
        return [self.answer(request) for request in requests]

    def loglikelihood(self, requests):
        return [(answer or 0.0, False) for answer in self.generate_until(requests)]

    def loglikelihood_rolling(self, requests):
        raise NotImplementedError

    tokenizer_name = "scripted"

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        turns = "".join(f"[{turn['role']}]{turn['content']}" for turn in chat_history)
        return turns + "[assistant]" * add_generation_prompt


def evaluate(model, task, metadata=None, **arguments):
    """The task's metrics, its samples, and the whole result."""
    manager = TaskManager(include_defaults=False, metadata=metadata)
    result = lm_eval.simple_evaluate(model, tasks=[task], task_manager=manager, **arguments)
    metrics = {name.removesuffix(",none"): value for name, value in result["results"][task].items()}
    return metrics, result["samples"][task], result


def answers(model, task, **arguments):
    """What the model gave for each request. It is not scored, so any token limit will do."""
    _, samples, _ = evaluate(model, task, predict_only=True, **arguments)
    return [answer for sample in samples for answer in sample["filtered_resps"]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def pytest_collection_finish():
    """The trainer collects garbage, which need not go through all that the imports made."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(autouse=True)
def no_environment_report(monkeypatch):
    """lm-eval spends seconds on `pip list` after each evaluation."""
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CE_CACHE_DIR", str(tmp_path / "derived"))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return save_tiny("bert", tmp_path_factory.mktemp("encoder"))


@pytest.fixture(autouse=True)
def quick_tdgm(tiny_encoder, monkeypatch):
    """What is trained at first use gets a tiny encoder."""
    settings = Settings(tiny_encoder, trained_layers=1, learning_rate=5e-3)
    monkeypatch.setattr("trainers.tdgm.store.Settings", lambda: settings)


@pytest.fixture
def small_vua(tmp_path, monkeypatch):
    return pin_small_vua(tmp_path, monkeypatch)


@pytest.fixture
def server():
    with loopback_api() as running:
        yield running


@pytest.fixture
def jsonl(tmp_path):
    def write(rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return str(tmp_path / name)

    return write


@pytest.fixture(scope="session")
def third_party_data():
    if not os.environ.get("CE_DATA_DIR"):
        pytest.skip("CE_DATA_DIR is not set")


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    """GPT-2's tokenizer and window around a few random weights."""
    import torch
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    folder = tmp_path_factory.mktemp("tiny_gpt2")
    torch.manual_seed(0)
    GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(GPT2).save_pretrained(folder)
    return str(folder)
