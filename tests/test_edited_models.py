"""Models that a knowledge editor has changed in memory."""

from functools import wraps

import pytest
import torch
from conftest import answers
from lm_eval.models.huggingface import HFLM
from test_fast_hf import PAIRS, assert_same, requests, writing
from tiny import save_tiny

from ce_adapters.hf import FastHF
from ce_runtime.loading import Checkpoint


def push_late_position(output):
    """At a place in the batch that the engine's short trial never reaches."""
    output = output.clone()
    output[:, 6:7] += torch.linspace(-20, 20, output.shape[-1])
    return output


class Wrapper(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.calls = inner, 0

    def forward(self, states):
        self.calls += 1
        return push_late_position(self.inner(states))


def wrap(layer, patch):
    layer.mlp = Wrapper(layer.mlp)


def hook(layer, patch):
    layer.mlp.register_forward_hook(lambda module, inputs, output: push_late_position(output))


def pre_hook(layer, patch):
    layer.mlp.register_forward_pre_hook(lambda module, inputs: push_late_position(inputs[0]))


def replace_method(layer, patch):
    forward = layer.mlp.forward
    layer.mlp.forward = wraps(forward)(lambda states: push_late_position(forward(states)))


def patch_class(layer, patch):
    forward = type(layer.mlp).forward
    patch.setattr(type(layer.mlp), "forward", wraps(forward)(lambda *args: push_late_position(forward(*args))))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return Checkpoint(save_tiny("gpt2", tmp_path_factory.mktemp("gpt2")))


@pytest.mark.parametrize("edit", [wrap, hook, pre_hook, replace_method, patch_class])
def test_an_edit_gives_hfs_answers_even_if_it_comes_after_the_back_end_was_made(checkpoint, edit, monkeypatch):
    model = checkpoint.load()
    ce_hf = FastHF(model, max_length=96)
    unedited = ce_hf.loglikelihood(requests("loglikelihood", PAIRS))
    assert ce_hf.fast
    edit(model.transformer.h[0], monkeypatch)
    assert_same(HFLM(model, max_length=96), ce_hf)
    assert not ce_hf.fast and ce_hf.loglikelihood(requests("loglikelihood", PAIRS)) != unedited


def test_no_trial_runs_through_an_edit_that_keeps_a_state(checkpoint):
    model = checkpoint.load()
    wrap(model.transformer.h[0], None)
    FastHF(model)
    assert model.transformer.h[0].mlp.calls == 0


def describe(model, tokenizer):
    modules = [
        (
            name,
            id(module),
            module.training,
            sorted(vars(module)),
            len(module._forward_hooks | module._forward_pre_hooks),
        )
        for name, module in model.named_modules()
    ]
    weights = [(name, id(weight), weight.sum().item()) for name, weight in model.named_parameters()]
    settings = (model.config.to_dict(), model.config._attn_implementation, model.generation_config.to_dict())
    return modules, weights, settings, tokenizer.pad_token, tokenizer.padding_side


def test_the_callers_model_is_left_as_it_was(checkpoint):
    model, tokenizer = checkpoint.load().train(), checkpoint.tokenizer()
    model.lm_head.weight = torch.nn.Parameter(2 * model.lm_head.weight)  # An edit to one of two tied layers.
    model.generation_config.repetition_penalty = 1.5
    before = describe(model, tokenizer)
    ce_hf = FastHF(model, tokenizer=tokenizer)
    first = answers(ce_hf, "conceptenrich", limit=1)
    answers(ce_hf, "conceptenrich_gen", limit=1)
    ce_hf.generate_until(writing())
    assert ce_hf.fast and describe(model, tokenizer) == before
    assert answers(ce_hf, "conceptenrich", limit=1) == first  # So dropout was off.
