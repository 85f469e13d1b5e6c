"""Our kernels, and the guards around the insides of torch and transformers."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch.utils import collect_env
from transformers import AttentionInterface, AttentionMaskInterface, GenerationConfig, TrainingArguments
from transformers.activations import NewGELUActivation
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.pytorch_utils import Conv1D

from ce_runtime import kernels, packing, torch_internals, transformers_internals
from ce_runtime.engine import attention
from ce_runtime.engine.network import Network
from ce_runtime.loading import Checkpoint
from ce_tasks.errors import UnsupportedVersion

ONEDNN_OPERATOR = "mkldnn::_linear_pointwise"
# Not `onednn_works`, or a fault there would skip the tests that should find it.
HAS_ONEDNN = torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available()
needs_onednn = pytest.mark.skipif(not HAS_ONEDNN, reason="needs an x86 CPU with oneDNN")


@pytest.fixture(autouse=True)
def forget_the_onednn_trial():
    torch_internals.onednn_works.cache_clear()
    yield
    torch_internals.onednn_works.cache_clear()


@pytest.fixture
def model():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        torch.nn.Linear(12, 20), NewGELUActivation(), Conv1D(7, 20), torch.nn.Linear(7, 9, bias=False)
    )
    for weight in layers.parameters():  # Conv1D starts with tiny weights and no bias, which would hide errors.
        torch.nn.init.normal_(weight, std=0.4)
    names = list(layers.state_dict())
    kernels.speed_up(layers)
    assert list(layers.state_dict()) == names
    return layers


def reference_gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def reference_outputs(model, inputs):
    """The model's formula in float64, with none of its modules called."""
    first, first_bias, second, second_bias, third = (weight.double() for weight in model.parameters())
    hidden = reference_gelu(inputs.double() @ first.T + first_bias)
    return (hidden @ second + second_bias) @ third.T


def assert_matches_reference(model, inputs):
    trained = [inputs, *(weight for weight in model.parameters() if weight.requires_grad)]
    outputs, expected = model(inputs), reference_outputs(model, inputs)
    with torch.no_grad():
        inference_outputs = model(inputs)
    for got in (outputs, inference_outputs):
        torch.testing.assert_close(got.double(), expected, atol=1e-5, rtol=1e-5)
    gradients = torch.autograd.grad(outputs.sin().sum(), trained)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected.sin().sum(), trained), atol=2e-4, rtol=1e-4)


def operators_run_by(work):
    with torch.autograd.profiler.profile() as profile:
        work()
    return [event.name for event in profile.function_events]


@pytest.mark.parametrize("shape", [(1, 12), (8, 12), (3, 5, 12), (300, 12)])
@pytest.mark.parametrize("frozen", [False, True])
def test_outputs_and_gradients_match_float64(model, shape, frozen):
    model[2].requires_grad_(not frozen)
    assert_matches_reference(model, torch.randn(shape, requires_grad=True))


def test_an_empty_input_gives_an_empty_output(model):
    assert model[0](torch.empty(0, 12)).shape == (0, 20)


@needs_onednn
def test_onednn_computes_every_product(model):
    inputs = torch.randn(5, 12, requires_grad=True)
    assert torch_internals.onednn_works(torch.float32)
    with torch.no_grad():
        inference = operators_run_by(lambda: model(inputs))
    training = operators_run_by(lambda: model(inputs).sum().backward())
    assert inference.count(ONEDNN_OPERATOR) == 3
    assert training.count(ONEDNN_OPERATOR) == 9  # Each layer's output, input gradient and weight gradient.
    assert not {"aten::mm", "aten::addmm"} & {*inference, *training}


def test_our_gelu_runs_and_matches_float64(model):
    gelu, inputs = model[1], torch.linspace(-30, 30, 6001)
    with torch.no_grad():
        inference = operators_run_by(lambda: gelu(inputs))
        torch.testing.assert_close(gelu(inputs).double(), reference_gelu(inputs.double()), atol=1e-6, rtol=1e-6)
    training = operators_run_by(lambda: gelu(inputs))
    assert "aten::sigmoid_" in inference and "aten::gelu" in training
    assert "aten::tanh" not in inference + training


def with_another_signature(rows, weight):
    raise AssertionError("It cannot be called with our arguments")


def without_the_bias(rows, weight, *_):
    return rows @ weight.T


@needs_onednn
@pytest.mark.parametrize(
    ("operators", "cause"),
    [
        ({}, "has no attribute '_linear_pointwise'"),
        ({"_linear_pointwise": with_another_signature}, "positional arguments"),
        ({"_linear_pointwise": without_the_bias}, "it gives another result"),
    ],
)
def test_a_broken_operator_gives_one_warning_and_right_results(model, monkeypatch, caplog, operators, cause):
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    assert_matches_reference(model, torch.randn(5, 12, requires_grad=True))
    [warning] = [record for record in caplog.records if record.name == torch_internals.__name__]
    assert warning.levelname == "WARNING"
    assert "oneDNN operator cannot be used" in warning.message and cause in warning.message


def test_the_environment_report_is_made_once_and_may_be_missing(monkeypatch):
    reports = []
    monkeypatch.setattr(collect_env, "get_pretty_env_info", lambda: reports.append("made"))
    torch_internals.report_environment_once()
    collect_env.get_pretty_env_info()
    collect_env.get_pretty_env_info()
    assert reports == ["made"]
    monkeypatch.delattr(collect_env, "get_pretty_env_info")
    torch_internals.report_environment_once()
    assert not hasattr(collect_env, "get_pretty_env_info")


def test_the_attention_function_is_restored_even_after_an_error(tiny_gpt2):
    config = Checkpoint(tiny_gpt2).load(attn_implementation="eager").config
    assert transformers_internals.attention_of(config) == "eager"
    with pytest.raises(KeyboardInterrupt), transformers_internals.using_attention(config, "sdpa"):
        assert transformers_internals.attention_of(config) == "sdpa"
        raise KeyboardInterrupt
    assert transformers_internals.attention_of(config) == "eager"


def test_an_unknown_attention_function_rules_out_packing():
    model = SimpleNamespace(config=SimpleNamespace())
    assert transformers_internals.attention_of(model.config) is None
    assert not packing.packs_exactly(model)


def test_the_engine_is_refused_if_switching_attention_has_no_effect(tiny_gpt2, monkeypatch):
    network = Network(Checkpoint(tiny_gpt2).load(), torch.device("cpu"))
    assert network.obstacle() is None
    switch = transformers_internals.using_attention
    monkeypatch.setattr("ce_runtime.engine.network.using_attention", lambda _, name: switch(SimpleNamespace(), name))
    assert Network(network.model, network.device).obstacle() == "a trial gave other logits"


def test_only_packed_attention_gets_a_mask():
    assert transformers_internals.stock_sdpa() is sdpa_attention_forward
    assert {packing.ATTENTION, attention.NAME} <= set(AttentionInterface())
    masks = AttentionMaskInterface()
    assert masks[packing.ATTENTION] is masks["sdpa"] and attention.NAME not in masks


def test_without_known_defaults_every_generation_setting_counts_as_changed(monkeypatch):
    config = GenerationConfig(num_beams=1, no_repeat_ngram_size=2)
    asked = {"num_beams", "no_repeat_ngram_size"}
    assert transformers_internals.changed_generation_settings(config) & asked == {"no_repeat_ngram_size"}
    monkeypatch.setattr(transformers_internals, "GenerationConfig", object)
    assert transformers_internals.changed_generation_settings(config) >= asked


def test_the_trainer_is_kept_to_one_gpu_or_refused(tmp_path):
    arguments = TrainingArguments(str(tmp_path), use_cpu=True)
    arguments._n_gpu = 4
    assert arguments.n_gpu == 4
    transformers_internals.forbid_data_parallel(arguments)
    assert arguments.n_gpu == 1
    with pytest.raises(UnsupportedVersion, match="cannot be kept to one GPU"):
        transformers_internals.forbid_data_parallel(SimpleNamespace(n_gpu=4))


def test_only_layers_that_would_be_repacked_are_changed():
    quantised, plain = SimpleNamespace(support_avx512bf16_for_cpu=True), SimpleNamespace()
    for layer in (quantised, plain):
        transformers_internals.keep_4bit_weights_trainable(layer)
    assert quantised.support_avx512bf16_for_cpu is False and not vars(plain)
