"""Adapters as users bring them, in every command. The reference is the model that was saved, as peft ran it."""

import json
from pathlib import Path

import peft
import pytest
import torch
from conftest import evaluate
from tiny import SHAPES, save_adapter, save_tiny
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from ce_adapters import vllm_settings
from ce_adapters.hf import FastHF
from ce_runtime.loading import Checkpoint
from ce_tasks.concepts.records import read_concepts
from ce_tasks.errors import InputError
from lm_eval_concepts.commands.run.candidates import make_candidate
from lm_eval_concepts.commands.run.config import ModelEntry
from trainers.enrich.__main__ import parse
from trainers.enrich.run import enrich
from trainers.probe.features import Block, FrozenModel

TOKENS = torch.arange(5, 25)[None]
STILL = "--learning_rate 1e-12"


def lora(*targets, **settings):
    return peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["q_proj", *targets], init_lora_weights=False, **settings
    )


KINDS = {
    "tied input": (True, None, lora("embed_tokens")),
    "tied output": (True, None, lora("lm_head")),
    "whole output, tied": (True, None, lora(modules_to_save=["lm_head"])),
    "added tokens, padded": (False, 1024, lora(modules_to_save=["embed_tokens", "lm_head"])),
    "added tokens, tied": (True, 1001, lora(trainable_token_indices=[7, 1000])),
    "dora": (False, None, lora(use_dora=True)),
    "ia3": (False, None, peft.IA3Config(task_type="CAUSAL_LM")),
}


def save(model, config, tokenizer, folder):
    """Returns the adapted model's logits."""
    torch.manual_seed(1)
    adapted = peft.get_peft_model(model, config)
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return adapted.eval()(TOKENS).logits


@pytest.fixture
def teach(jsonl, tmp_path):
    concepts = jsonl([concept.model_dump() | {"split": None} for concept in read_concepts()[:3]])

    def run(model, out, flags):
        common = f"--model_name_or_path {model} --output_dir {tmp_path / out} --concepts {concepts} --use_cpu"
        return enrich(parse(f"{common} {flags}".split()))

    return run


def logits_of(back_end):
    return back_end.model(TOKENS.to(back_end.device)).logits.cpu()


def assert_runs_as(folder, expected, **arguments):
    torch.testing.assert_close(logits_of(FastHF(str(folder), **arguments)), expected, atol=2e-4, rtol=1e-4)


def probed(model, adapter=None):
    frozen = FrozenModel(str(model), adapter and str(adapter), "main", "float32", torch.device("cpu"))
    return frozen.features({("she", "grasped", "it"): [1]}, [Block("end", 2)])[Block("end", 2)]


def assert_works_everywhere(base, adapter, expected, teach, tmp_path):
    assert_runs_as(base, expected, peft=str(adapter))
    assert_runs_as(adapter, expected)
    merged = vllm_settings.merged(Checkpoint.find(str(adapter)))
    assert_runs_as(merged, expected)
    torch.testing.assert_close(probed(base, adapter), probed(merged), atol=0.05, rtol=0.02)
    for out, flags in (("further", "--use_peft"), ("whole", ""), ("merged", "--use_peft --merge")):
        teach(adapter, out, f"{flags} {STILL} --no_report")
        assert_runs_as(tmp_path / out, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_scored_merged_probed_and_trained_further_as_peft_has_it(kind, teach, tmp_path):
    tied, rows, config = KINDS[kind]
    base = save_tiny("llama", tmp_path / "base", tie_word_embeddings=tied)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(base), AutoTokenizer.from_pretrained(base)
    if rows:
        tokenizer.add_special_tokens({"pad_token": "<pad>"})
        model.resize_token_embeddings(rows)
    expected = save(model, config, tokenizer, tmp_path / "adapter")
    assert_works_everywhere(base, tmp_path / "adapter", expected, teach, tmp_path)


@pytest.mark.parametrize(
    ("architecture", "kind"),
    [
        ("qwen3_5", AutoModelForCausalLM),
        ("qwen3_5", AutoModelForImageTextToText),
        ("llava", AutoModelForImageTextToText),
    ],
)
def test_a_text_and_vision_base_with_towers_of_equal_depth(architecture, kind, teach, tmp_path):
    text = SHAPES["llama"] | {"vocab_size": 1000, "num_hidden_layers": 2, "head_dim": 8, "initializer_range": 0.2}
    vision = {"hidden_size": 16, "intermediate_size": 16}
    if architecture == "llava":
        vision |= {"num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
    else:
        text["layer_types"] = ["full_attention"] * 2
        vision |= {"depth": 2, "num_heads": 2, "out_hidden_size": 32}
    tokenizer, base = AutoTokenizer.from_pretrained(save_tiny("llama", tmp_path / "words")), tmp_path / "base"
    config = AutoConfig.for_model(architecture, text_config=text, vision_config=vision)
    AutoModelForImageTextToText.from_config(config).save_pretrained(base)
    tokenizer.save_pretrained(base)
    expected = save(kind.from_pretrained(base), lora(), tokenizer, tmp_path / "adapter")
    assert_works_everywhere(base, tmp_path / "adapter", expected, teach, tmp_path)


def test_its_own_template_is_used_and_a_padded_vocabulary_is_not_cut(tmp_path):
    base = save_tiny("llama", tmp_path / "base", vocab_size=1024)
    adapter, tokenizer = save_adapter(base, tmp_path / "adapter"), AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = "TUNED" + tokenizer.chat_template
    tokenizer.save_pretrained(adapter)
    model = FastHF(base, peft=adapter)
    samples = evaluate(model, "conceptenrich_yesno", limit=1, apply_chat_template=True)[1]
    assert samples[0]["arguments"][0][0].startswith("TUNED") and logits_of(model).shape[-1] == 1024
    assert vllm_settings.prepare(Checkpoint(base, adapter)).tokenizer == adapter


def test_an_adapter_learns_further_and_keeps_its_shape(teach, tmp_path):
    adapter = save_adapter(save_tiny("llama", tmp_path / "base"), tmp_path / "adapter")
    record = teach(adapter, "further", "--use_peft --num_train_epochs 6")
    assert record["after"]["definition_perplexity"] < 0.9 * record["before"]["definition_perplexity"]
    assert record["settings"]["lora_r"] == json.loads((tmp_path / "further/adapter_config.json").read_text())["r"] == 24
    with pytest.raises(InputError, match="--lora_r cannot change it"):
        teach(adapter, "other", "--use_peft --lora_r 16")
    save_adapter(tmp_path / "base", adapter, seed=1)
    with pytest.raises(InputError, match="trained on other weights"):
        teach(adapter, "further", "--use_peft --num_train_epochs 6")


def test_what_cannot_be_done_is_refused_in_words(teach, tmp_path):
    base = save_tiny("llama", tmp_path / "base")
    prompt = save_adapter(
        base, tmp_path / "prompt", peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    )
    wider = save_adapter(save_tiny("llama", tmp_path / "wide", hidden_size=64), tmp_path / "wider")
    for attempt, message in [
        (lambda: teach(prompt, "out", "--use_peft"), "acts on the prompt"),
        (lambda: probed(base, prompt), "acts on the prompt"),
        (lambda: vllm_settings.prepare(Checkpoint(base, prompt)), "acts on the prompt"),
        (lambda: FastHF(prompt, peft=wider), "cannot go on top of it"),
        (lambda: FastHF(base, peft=wider), "does not fit the model"),
        (lambda: FastHF(Checkpoint(base).load(), peft=wider), "needs the base model's name"),
        (lambda: FastHF(base, bnb_4bit_quant_type="fp4"), "needs load_in_4bit"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


@pytest.mark.parametrize("architecture", ["gpt2", "qwen2"])
def test_qlora_is_measured_merged_and_scored_on_the_base_that_it_was_trained_on(teach, tmp_path, architecture):
    pytest.importorskip("bitsandbytes")
    base = save_tiny(architecture, tmp_path / "base")
    still = teach(base, "still", f"--use_peft --load_in_4bit --merge {STILL}")
    assert still["after"]["definition_perplexity"] == pytest.approx(still["before"]["definition_perplexity"], rel=1e-3)

    record = teach(base, "adapter", "--use_peft --load_in_4bit")
    candidate = make_candidate(ModelEntry(model=["adapter"]), "adapter", tmp_path)
    model = FastHF(**candidate.arguments)
    scores, _, result = evaluate(model, "conceptenrich", {"concepts": str(tmp_path / "rows.jsonl")})
    assert scores["auc"] == pytest.approx(record["after"]["auc"], abs=1e-6)
    assert model.fast and result["config"]["model_dtype"] == "4-bit"


def test_a_vocabulary_token_is_no_secret(tmp_path):
    base = save_tiny("llama", tmp_path / "base")
    arguments = {"think_end_token": "</think>", "max_num_batched_tokens": 64, "prefix_token_id": 0}
    assert arguments.items() <= make_candidate(ModelEntry(model=[base], args=arguments), base, Path()).arguments.items()
    for name in ("token", "hf_token", "auth_token", "api_key"):
        with pytest.raises(InputError, match="would be written to the results"):
            make_candidate(ModelEntry(model=[base], args={name: "x"}), base, Path())
