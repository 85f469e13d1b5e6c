import json
import os

import lm_eval
import pytest
from hypothesis import settings
from lm_eval.api.model import LM
from lm_eval.tasks import TaskManager

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")

GPT2 = "openai-community/gpt2"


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


@pytest.fixture(autouse=True)
def no_environment_report(monkeypatch):
    """lm-eval spends seconds on `pip list` after each evaluation."""
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)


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
