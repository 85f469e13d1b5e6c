"""Neither a model's generation_config.json nor half precision decides a score."""

import shutil

import pytest
import torch
from api_server import completion
from conftest import answers
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI, OpenAICompletionsAPI
from test_fast_hf import writing
from tiny import save_adapter, save_tiny
from transformers import GenerationConfig

from ce_adapters import vllm_settings
from ce_adapters.hf import FastHF
from ce_runtime.loading import Checkpoint
from ce_tasks.harness.fixed_settings import decoding_defaults


@pytest.mark.parametrize("back_end", [HFLM, FastHF])
def test_our_tasks_ignore_the_models_decoding_settings_and_other_tasks_keep_them(tmp_path, back_end):
    plain = save_tiny("llama", tmp_path / "plain")
    tuned = shutil.copytree(plain, f"{tmp_path}/tuned")
    settings = {"repetition_penalty": 3.0, "max_new_tokens": 30, "no_repeat_ngram_size": 1, "num_beams": 2}
    GenerationConfig(eos_token_id=0, **settings).save_pretrained(tuned)
    models = [back_end(folder, device="cpu") for folder in (plain, tuned)]
    written = [answers(model, "conceptenrich_gen", limit=1) for model in models]
    assert written[0] == written[1]
    assert answers(models[1], "conceptenrich_gen", limit=1, gen_kwargs={"repetition_penalty": 3.0}) != written[0]
    assert models[0].generate_until(writing(["The sky"])) != models[1].generate_until(writing(["The sky"]))


def test_a_server_is_told_to_apply_no_penalty(tmp_path):
    local, hosted = (object.__new__(kind) for kind in (LocalCompletionsAPI, OpenAICompletionsAPI))
    assert (decoding_defaults(local), decoding_defaults(hosted)) == ({"repetition_penalty": 1.0}, {})
    flags = vllm_settings.prepare(Checkpoint(save_tiny("llama", tmp_path))).flags("name")
    assert "--dtype float32 --generation-config vllm" in " ".join(flags)


@pytest.mark.parametrize(("owner", "penalty"), [("vllm", 1.0), ("openai", None)])
def test_a_chat_api_is_told_so_only_if_it_would_apply_one(server, monkeypatch, owner, penalty):
    monkeypatch.setenv("TEST_KEY", "sk-test")
    server.owner, server.reply = owner, lambda request: completion("Yes")
    arguments = {"model": "m", "base_url": server.url, "key_variable": "TEST_KEY"}
    answers("ce-api", "conceptenrich_gen", model_args=arguments, limit=1, apply_chat_template=True)
    assert {request.get("repetition_penalty") for request in server.asked} == {penalty}


def log_odds(model):
    loglikelihoods = [value for value, _ in answers(model, "conceptenrich_yesno", limit=2)]
    return torch.tensor(loglikelihoods).view(-1, 2).diff()[:, 0]


@pytest.mark.parametrize(
    ("back_end", "architecture", "more"),
    [
        (HFLM, "llama", {"dtype": "bfloat16"}),
        (FastHF, "llama", {"dtype": "bfloat16"}),
        (FastHF, "llama", {"mixed_precision_dtype": "bfloat16"}),
        (FastHF, "granite", {"dtype": "bfloat16"}),
        (FastHF, "bloom", {"dtype": "bfloat16"}),
    ],
)
def test_half_precision_keeps_scores_apart(tmp_path, back_end, architecture, more):
    """All logits are moved far from zero, where bfloat16's steps are coarse. That changes no probability."""
    model = Checkpoint(save_tiny(architecture, tmp_path, tie_word_embeddings=False)).load()
    model.lm_head.weight.data += 4 * torch.randn(32)
    model.bfloat16().save_pretrained(tmp_path)
    exact = log_odds(HFLM(str(tmp_path), device="cpu", dtype="float32"))
    found = log_odds(back_end(str(tmp_path), **{"device": "cpu", "dtype": "float32"} | more))
    assert len(found.round(decimals=4).unique()) >= len(found) - 1
    assert torch.corrcoef(torch.stack([found, exact]))[0, 1] > 0.99


def test_gpt2_stays_in_float32_unless_the_user_says_otherwise(tmp_path):
    base = save_tiny("gpt2", tmp_path / "base")
    Checkpoint(base).load(dtype=torch.bfloat16).save_pretrained(base)
    assert [FastHF(base, **given).model.dtype for given in ({}, {"dtype": "bfloat16"})] == [
        torch.float32,
        torch.bfloat16,
    ]
    served = vllm_settings.prepare(Checkpoint(base, save_adapter(base, tmp_path / "adapter")))
    assert (served.dtype, Checkpoint(served.model).config().dtype) == ("float32", torch.float32)
