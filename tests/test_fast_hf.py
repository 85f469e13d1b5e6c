import json
import logging
import os
import random
import shutil
import subprocess
import sys
from functools import cache

import peft
import pytest
import torch
from conftest import GPT2, SMOLLM2, answers, evaluate, free_port
from hypothesis import given, settings
from hypothesis import strategies as st
from lm_eval.api.instance import Instance
from lm_eval.api.model import CachingLM
from lm_eval.models.huggingface import HFLM
from safetensors.torch import load_file, save_file
from tiny import save_adapter, save_tiny
from transformers import GenerationConfig

from ce_adapters.hf import FastHF
from ce_runtime.engine.decoding import draft_by_lookup
from ce_runtime.engine.scoring import Request, score
from ce_runtime.language_model import LanguageModel, make_trainable
from ce_runtime.loading import Checkpoint
from ce_tasks.errors import InputError

STORY = "A stream is a small river. A stream is also a flow of video. A cloud is a mass of drops in the sky. "
PAIRS = [
    *((STORY[:end], choice) for end in (9, 26, 27) for choice in (" Yes", " No", " a remote computer", " a remote")),
    ("", "A stream"),
    ("A stream is ", "water"),
    ("<|endoftext|>A stream", " is"),
    (STORY, " Yes"),
    (STORY, " Yes"),
    (STORY * 5, " a remote computer"),
    ("云是", "远程计算机"),
]
PROMPTS = [STORY[:end] for end in (1, 11, 26, 26, 38, 70)] + [STORY * 5, "The sky", "云是"]

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def requests(kind, arguments):
    return [Instance(kind, {}, one, 0) for one in arguments]


def writing(prompts=PROMPTS, **settings):
    return requests(
        "generate_until", [(one, {"until": ["ed", "\n\n"], "max_gen_toks": 12} | settings) for one in prompts]
    )


def both(folder, **arguments):
    return (
        kind(folder, **{"device": "cpu", "dtype": "float32", "max_length": 96} | arguments) for kind in (HFLM, FastHF)
    )


def assert_same(stock, ce_hf):
    expected, got = (model.loglikelihood(requests("loglikelihood", PAIRS)) for model in (stock, ce_hf))
    assert [value for value, _ in got] == pytest.approx([value for value, _ in expected], abs=1e-4)
    assert [greedy for _, greedy in got] == [greedy for _, greedy in expected]
    rolling = requests("loglikelihood_rolling", [(STORY * 5,), ("Sky",)])
    assert ce_hf.loglikelihood_rolling(rolling) == pytest.approx(
        stock.loglikelihood_rolling(rolling), rel=1e-6, abs=1e-4
    )
    mixed = writing() + writing(PROMPTS[:3], until=[], max_gen_toks=30)
    assert ce_hf.generate_until(mixed) == stock.generate_until(mixed)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return cache(lambda architecture: save_tiny(architecture, tmp_path_factory.mktemp(architecture)))


@pytest.fixture
def notes(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lm_eval"), "propagate", True)
    return lambda: [record.message for record in caplog.records if "takes the stock" in record.message]


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen2", "gemma", "granite"])
@pytest.mark.parametrize(("step", "pads"), [(320, False), (7, False), (16, True)])
def test_it_equals_hf_at_any_step_size(tiny, notes, architecture, step, pads, monkeypatch):
    monkeypatch.setattr("ce_runtime.engine.attention._BLOCK", 10)
    monkeypatch.setattr("ce_runtime.engine.head._VOCABULARY_SLICE", 300)
    stock, ce_hf = both(tiny(architecture))
    ce_hf.network.step_tokens, ce_hf.network.cache_tokens, ce_hf.network.pads = step, 25 * step, pads
    assert_same(stock, ce_hf)
    assert ce_hf.network.tokens_run and not notes()
    assert (ce_hf.network.head is None) == (architecture == "granite")  # It scales its logits.


@needs_gpu
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen2"])
def test_it_equals_hf_on_cuda(tiny, architecture):
    assert_same(*both(tiny(architecture), device="cuda"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("precision", [{"dtype": "bfloat16"}, {"mixed_precision_dtype": "bfloat16"}])
def test_half_precision_takes_the_fast_path(tiny, device, precision):
    stock, ce_hf = both(tiny("llama"), device=device, **precision)
    expected, got = (
        [one for one, _ in model.loglikelihood(requests("loglikelihood", PAIRS))] for model in (stock, ce_hf)
    )
    assert ce_hf.fast and got == pytest.approx(expected, rel=0.03)
    assert all(ce_hf.generate_until(writing(until=[])))


def test_two_processes_give_one_processs_scores(tiny, tmp_path):
    """lm-eval shares the work out only where it counts several GPUs, so each process pretends to have some."""
    (tmp_path / "run.py").write_text(
        "import torch, lm_eval.__main__ as cli\ntorch.cuda.device_count = lambda: 3\ncli.cli_evaluate()"
    )
    launch = f"-m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {free_port()}"
    flags = f"--model ce-hf --model_args pretrained={tiny('llama')} --tasks conceptenrich --limit 5 --output_path out"
    on_cpu = os.environ | {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, *f"{launch} run.py {flags}".split()], cwd=tmp_path, env=on_cpu, capture_output=True
    )
    assert done.returncode == 0 and b"Using 3 devices with data parallelism" in done.stderr, done.stderr[-2000:]
    [file] = tmp_path.rglob("results_*.json")
    alone = evaluate(HFLM(tiny("llama"), device="cpu"), "conceptenrich", limit=5)[0]
    assert json.loads(file.read_text())["results"]["conceptenrich"]["auc,none"] == pytest.approx(alone["auc"])


@pytest.mark.parametrize(
    ("architecture", "reason"),
    [
        ("mistral", "sliding window of 8"),
        ("gemma3_text", "sliding window of 48"),
        ("gemma2", "SDPA"),
        ("bloom", "SDPA"),
        ("mamba", "SDPA"),
        ("lfm2", "not all of its layers"),
        ("t5", "encoder-decoder"),
    ],
)
def test_what_cannot_be_shortened_takes_the_stock_path_with_one_line(tiny, notes, architecture, reason):
    stock, ce_hf = both(tiny(architecture))
    assert_same(stock, ce_hf)
    assert len(notes()) == 1 and reason in notes()[0]
    assert bool(ce_hf.network.tokens_run) == ("window" in reason)


def test_the_trial_finds_what_the_config_does_not_say(tiny, notes, monkeypatch):
    monkeypatch.setattr("ce_runtime.engine.network.foreign_code", lambda model: None)

    def recurrent_model():
        model = Checkpoint(tiny("llama")).load()
        model.model.layers[0].mlp.register_forward_hook(lambda module, inputs, output: output.cumsum(1))
        return model

    assert_same(HFLM(recurrent_model(), max_length=96), FastHF(recurrent_model(), max_length=96))
    assert "a trial gave other logits" in notes()[0]


@pytest.mark.parametrize(("architecture", "uses_engine"), [("gpt2", True), ("bloom", False)])
def test_the_trainers_loglikelihoods_equal_hf(tiny, monkeypatch, architecture, uses_engine):
    pairs = [(STORY[:end], choice) for end in (8, 26) for choice in (" Yes", " a remote computer", " a remote")]
    pairs += [(STORY.strip(), " Yes"), ("云是", "远程计算机")]
    stock = HFLM(tiny(architecture), device="cpu", dtype="float32")
    expected = [logprob for logprob, _ in stock.loglikelihood(requests("loglikelihood", pairs))]

    engine_calls = []

    def recording_score(*arguments):
        engine_calls.append(arguments)
        return score(*arguments)

    monkeypatch.setattr("ce_runtime.engine.scoring.score", recording_score)
    model = Checkpoint(tiny(architecture)).load()
    make_trainable(model)
    logprobs, token_count = LanguageModel.of(model, stock.tokenizer).loglikelihoods(pairs)
    assert logprobs == pytest.approx(expected, abs=1e-4)
    assert token_count == sum(len(stock._encode_pair(*pair)[1]) for pair in pairs)
    assert bool(engine_calls) == uses_engine


def test_one_call_can_use_both_decoders(tiny):
    stock, ce_hf = both(tiny("gpt2"))
    beams = writing(PROMPTS[:3], num_beams=2)
    assert ce_hf.generate_until(beams + writing()) == stock.generate_until(beams + writing())
    engine_tokens = ce_hf.network.tokens_run
    ce_hf.generate_until(beams)
    assert ce_hf.network.tokens_run == engine_tokens > 0


@pytest.mark.parametrize("name", [GPT2, SMOLLM2])
def test_real_models_on_our_tasks(small_vua, name):
    stock, ce_hf = both(name, max_length=None)
    chat = name == SMOLLM2
    for task, arguments in [
        ("conceptenrich", {"limit": 1}),
        ("vua_allpos", {"limit": 2, "num_fewshot": 1}),
        ("sememe_quintuple", {"limit": 2, "num_fewshot": 1, "gen_kwargs": {"max_gen_toks": 32}}),
    ]:
        expected, got = (answers(model, task, apply_chat_template=chat, **arguments) for model in (stock, ce_hf))
        assert got == [one if isinstance(one, str) else (pytest.approx(one[0], abs=1e-4), one[1]) for one in expected]
    assert ce_hf.fast


@pytest.mark.parametrize(
    ("architecture", "config", "fast"),
    [
        ("gpt2", None, True),
        ("qwen2", None, True),
        ("llama", peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4), False),
    ],
)
def test_adapters(tiny, tmp_path, architecture, config, fast):
    stock, ce_hf = both(tiny(architecture), peft=save_adapter(tiny(architecture), tmp_path, config))
    assert_same(stock, ce_hf)
    assert ce_hf.fast == fast


def test_an_adapter_that_does_not_apply_is_refused(tiny, tmp_path):
    file = f"{save_adapter(tiny('llama'), tmp_path)}/adapter_model.safetensors"
    save_file({name.replace("model.layers", "layers"): value.clone() for name, value in load_file(file).items()}, file)
    with pytest.raises(InputError, match="does not fit the model"):
        FastHF(tiny("llama"), device="cpu", peft=str(tmp_path))


@pytest.mark.parametrize(
    ("model_settings", "request_settings", "fast"),
    [
        ({"repetition_penalty": 1.3, "do_sample": True, "top_k": 5}, {}, True),
        ({}, {"repetition_penalty": 1.5}, True),
        ({"max_new_tokens": 20}, {}, True),
        ({"eos_token_id": list(range(0, 1000, 9))}, {}, True),
        ({"no_repeat_ngram_size": 1}, {}, False),
        ({}, {"num_beams": 2}, False),
        ({}, {"do_sample": True, "temperature": 1.0}, False),
    ],
)
def test_generation_settings(tiny, tmp_path, model_settings, request_settings, fast):
    folder = shutil.copytree(tiny("gpt2"), tmp_path / "model")
    GenerationConfig(**{"eos_token_id": 0} | model_settings).save_pretrained(folder)
    texts = []
    for model in both(str(folder)):
        torch.manual_seed(0)
        texts.append(model.generate_until(writing(until=[], **request_settings)))
    assert texts[0] == texts[1] and bool(model.network.tokens_run) == fast


def test_each_distinct_prefix_is_run_once(tiny):
    stock, ce_hf = both(tiny("llama"))

    @settings(max_examples=40)
    @given(st.lists(st.lists(st.integers(1, 3), min_size=2, max_size=9), min_size=1, max_size=12), st.integers(1, 12))
    def check(sequences, step):
        ce_hf.network.tokens_run, ce_hf.network.step_tokens = 0, step
        got = score(ce_hf.network, [Request(one[:-1], one[len(one) // 2 :]) for one in sequences])
        assert ce_hf.network.tokens_run == len({tuple(one[:end]) for one in sequences for end in range(1, len(one))})
        for one, (value, _) in zip(sequences, got, strict=True):
            plain = stock.model(torch.tensor([one])).logits[0].log_softmax(-1).tolist()
            assert value == pytest.approx(
                sum(plain[at - 1][one[at]] for at in range(len(one) // 2, len(one))), abs=1e-4
            )

    check()


def test_generation_reads_a_shared_prefix_once(tiny):
    ce_hf = FastHF(tiny("llama"), device="cpu")
    ce_hf.generate_until(writing([f"{STORY * 3}{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"], max_gen_toks=1))
    assert 0 < ce_hf.network.tokens_run < len(ce_hf.tok_encode(STORY * 3)) + 2 * 26


def test_a_guess_copies_from_the_longest_match_and_follows_a_loop():
    assert draft_by_lookup([1, 2, 3, 4, 5, 9, 3, 7, 1, 2, 3], 9)[:2] == [4, 5]
    assert draft_by_lookup([1, 2] * 9, 5) == [1, 2, 1, 2, 1]
    assert draft_by_lookup([1, 2, 3], 9) == draft_by_lookup([1, 1], 0) == []


def test_it_backs_off_when_memory_runs_out(tiny, monkeypatch):
    monkeypatch.setattr("ce_runtime.engine.network.foreign_code", lambda model: None)
    stock, ce_hf = both(tiny("llama"))

    def scarce(module, inputs):
        if inputs[0].numel() > 40:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    ce_hf.model.get_input_embeddings().register_forward_pre_hook(scarce)
    assert ce_hf.generate_until(writing()) == stock.generate_until(writing())
    ce_hf.network.step_tokens = 320
    assert_same(stock, ce_hf)
    assert ce_hf.network.step_tokens < 50


def test_answers_keep_their_order_across_shares(tiny):
    stock, ce_hf = both(tiny("gpt2"))
    ce_hf.requests_at_once = 3
    shuffled = requests("loglikelihood", random.Random(0).sample(PAIRS, len(PAIRS)))
    assert [one for one, _ in ce_hf.loglikelihood(shuffled)] == pytest.approx(
        [one for one, _ in stock.loglikelihood(shuffled)], abs=1e-4
    )


@pytest.mark.parametrize("writer", ["ce-hf", "hf"])
def test_a_cache_serves_only_the_model_that_wrote_it(tmp_path, writer):
    folder = save_tiny("gpt2", tmp_path / "model")

    def run(back_end=writer, file="cache", batch_size=1, **arguments):
        arguments |= {"pretrained": folder}
        common = {"limit": 2, "device": "cpu", "use_cache": str(tmp_path / file), "batch_size": batch_size}
        return evaluate(back_end, "conceptenrich", model_args=arguments, **common)[0]

    assert run() == run(batch_size=4)
    CachingLM(HFLM(folder, device="cpu"), str(tmp_path / "unsigned_rank0.db")).generate_until(writing())
    others = [{"peft": save_adapter(folder, tmp_path / "adapter")}, {"dtype": "bfloat16"}, {"file": "unsigned"}]
    for other in [*others, {"back_end": "hf" if writer == "ce-hf" else "ce-hf"}]:
        with pytest.raises(InputError, match="holds the answers of another model"):
            run(**other)
    save_tiny("gpt2", folder, initializer_range=0.1)
    with pytest.raises(InputError, match="holds the answers of another model"):
        run()


def test_a_cache_knows_a_stock_model_that_the_caller_built_by_its_weights(tmp_path, tiny):
    def run(model):
        return evaluate(model, "conceptenrich", limit=1, use_cache=str(tmp_path / "cache"))[0]

    model = HFLM(tiny("gpt2"), device="cpu")
    assert run(model) == run(HFLM(tiny("gpt2"), device="cpu", batch_size=4))
    next(model.model.parameters()).data[0] += 1
    with pytest.raises(InputError, match="holds the answers of another model"):
        run(model)
