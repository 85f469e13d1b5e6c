"""Chat templates of each kind that real models have."""

import json
from datetime import datetime

import pytest
from conftest import evaluate
from lm_eval.models.huggingface import HFLM
from tiny import save_tiny
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer

from ce_adapters.hf import FastHF
from ce_runtime.language_model import LanguageModel
from ce_runtime.loading import Checkpoint
from ce_tasks.errors import InputError
from ce_tasks.harness.chat import ChatTemplate
from ce_tasks.harness.prompting import Layout
from lm_eval_concepts.commands.run.candidates import make_candidate
from lm_eval_concepts.commands.run.config import ModelEntry
from lm_eval_concepts.commands.run.planning import plan_work


def template(prompt="", reply="", content="{{ m.content }}", start="", turns="messages"):
    """`prompt` follows the model's name in the generation prompt, and `reply` in a finished turn."""
    return (
        f"{start}{{% for m in {turns} %}}[{{{{ m.role }}}}]{{% if m.role == 'assistant' %}}{reply}{{% endif %}}"
        f"{content}[end]{{% endfor %}}{{% if add_generation_prompt %}}[assistant]{prompt}{{% endif %}}"
    )


NEW_LINE = "{{ '\\n' }}"
PARTS = "{% for part in m.content %}{{ part.text }}{% endfor %}"
SWITCH = "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
KINDS = {
    "plain": (template(), ""),
    "always thinks": (template("<think>" + NEW_LINE), "<think>\n\n</think>\n\n"),
    "thinks in other tags": (template("[THINK]"), "[THINK][/THINK]"),
    "thinks in unknown tags": (template("<ponder>"), ""),
    "has a switch": (template(SWITCH), "<think></think>"),
    "writes empty thinking": (template("", "<think></think>"), "<think></think>"),
    "names a channel": (template("", "<|channel|>final<|message|>"), "<|channel|>final<|message|>"),
    "opens another channel": (template("<|channel|>analysis<|message|>", "[final]"), "[final]"),
    "closes a channel": (template("<|channel>thought<channel|>"), "<|channel>thought<channel|>"),
    "leaves a space": (template("", " "), " "),
    "reads only parts": (template(content=PARTS), ""),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny("llama", tmp_path_factory.mktemp("llama"), max_position_embeddings=2048)


@pytest.fixture
def tokenizer(folder):
    def load(text):
        loaded = AutoTokenizer.from_pretrained(folder)
        loaded.chat_template = text
        return loaded

    return load


def first_request(model, task="conceptenrich_yesno", **flags):
    samples = evaluate(model, task, limit=1, apply_chat_template=True, predict_only=True, **flags)[1]
    return samples[0]["arguments"][0]


@pytest.mark.parametrize("kind", KINDS)
def test_an_answer_is_scored_and_trained_where_the_template_puts_it(folder, tokenizer, kind):
    text, before_answer = KINDS[kind]
    back_end = FastHF(folder, tokenizer=tokenizer(text))
    context, answer = first_request(back_end)
    assert context.startswith("[user]Is ") and context.endswith(f"Yes or No.[end][assistant]{before_answer}")
    assert answer == "Yes"
    trainer = LanguageModel.of(back_end.model, tokenizer(text), chat=True)
    assert trainer.layout.begin("A cloud", "Go on.") == f"[user]Go on.[end][assistant]{before_answer}A cloud"
    [encoded] = trainer.encode([(context, answer)])
    assert (encoded.tokens[: encoded.part_ends[0]], encoded.tokens[encoded.part_ends[0] :]) == back_end._encode_pair(
        context, answer
    )


def test_stock_hf_gets_the_same_prompt_and_a_written_answer_has_room_to_think(folder, tokenizer):
    switched = tokenizer(template(SWITCH))
    assert first_request(HFLM(folder, tokenizer=switched, device="cpu"))[0].endswith("<think></think>")
    layout = Layout(chat_template=ChatTemplate.of_tokenizer(switched), may_think=True)
    assert layout.ask("Well?", "") == "[user]Well?[end][assistant]<think>"
    model = FastHF(folder, tokenizer=switched, max_length=200)
    assert first_request(model, "conceptenrich_gen")[1]["max_gen_toks"] == 100


def test_the_users_end_token_closes_thinking_in_unknown_tags(folder, tokenizer):
    model = FastHF(folder, tokenizer=tokenizer(template("<ponder>")), think_end_token="<done>")
    assert first_request(model)[0].endswith("[assistant]<ponder><done>")


@pytest.mark.parametrize("text", [template(start=NO_SYSTEM), template(turns="messages if m.role != 'system'")])
def test_a_system_instruction_joins_the_first_turn_if_the_template_has_no_place_for_it(folder, tokenizer, text):
    context, _ = first_request(FastHF(folder, tokenizer=tokenizer(text)), system_instruction="Be brief.")
    assert context.startswith("[user]Be brief.\n\nIs ")


def test_the_date_is_the_same_on_any_day(folder, tokenizer):
    context, _ = first_request(
        HFLM(folder, device="cpu", tokenizer=tokenizer(template(start="{{ strftime_now('%Y-%m-%d') }}")))
    )
    assert context.startswith("2024-07-26[user]") and datetime.now().year != 2024


@pytest.mark.parametrize(
    ("text", "arguments", "task", "message"),
    [
        (None, {}, "conceptenrich", "has no chat template"),
        (template(content=""), {}, "conceptenrich_gen", "leaves out the user's message"),
        (template(start="{{ raise_exception('Give an image') }}"), {}, "conceptenrich", "Give an image"),
        (template(turns="messages if m.role == 'user'"), {}, "conceptenrich", "does not show where an answer goes"),
        (template(turns="messages[-1:]"), {}, "vua_verb_gen", "leaves out earlier turns"),
        (template(), {"enable_thinking": True, "think_end_token": "x"}, "conceptenrich", "Leave out enable_thinking"),
    ],
)
def test_what_cannot_be_done_is_refused_in_words(folder, tokenizer, small_vua, text, arguments, task, message):
    with pytest.raises(InputError, match=message):
        first_request(FastHF(folder, tokenizer=tokenizer(text), **arguments), task, num_fewshot=2)


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_training_and_evaluation_read_one_bos(folder, tokenizer, start):
    adding = tokenizer(template(start=start))
    adding.bos_token = "<|endoftext|>"
    adding.backend_tokenizer.post_processor = TemplateProcessing(
        "<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    stock = HFLM(folder, tokenizer=adding, device="cpu")
    pair = first_request(stock, "conceptenrich")
    [trained] = LanguageModel.of(stock.model, adding, chat=True).encode([pair])
    assert trained.tokens == stock.tok_encode("".join(pair)) and trained.tokens.count(0) == 1


def test_a_tokenizer_that_ends_every_text_spoils_no_score(folder, tmp_path):
    ending = AutoTokenizer.from_pretrained(folder)
    ending.backend_tokenizer.post_processor = TemplateProcessing(
        "$A <|endoftext|>", special_tokens=[("<|endoftext|>", 0)]
    )
    ending.save_pretrained(save_tiny("llama", tmp_path, max_position_embeddings=2048))
    assert Checkpoint(str(tmp_path)).tokenizer().encode("a cloud") == Checkpoint(folder).tokenizer().encode("a cloud")
    scores = [evaluate(FastHF(name), "conceptenrich", limit=2)[0] for name in (str(tmp_path), folder)]
    assert scores[0] == scores[1]
    with pytest.raises(InputError, match="ends every text"):
        evaluate(HFLM(str(tmp_path), device="cpu"), "conceptenrich", limit=1)


@pytest.mark.parametrize(
    ("text", "entry", "chat"),
    [
        (template().replace("[end]", "<|endoftext|>"), {}, True),
        (template().replace("[end]", "<|endoftext|>"), {"chat": False}, False),
        (template(), {}, False),  # A base model, which would not stop at the end of a turn.
        (None, {}, False),
    ],
)
def test_a_run_uses_the_template_of_a_model_that_is_tuned_for_chat(tokenizer, tmp_path, text, entry, chat):
    model = save_tiny("llama", tmp_path / "model")
    (tmp_path / "model/chat_template.jinja").unlink()
    tokenizer(text).save_pretrained(model)
    assert make_candidate(ModelEntry(model=[model], **entry), model, tmp_path).chat == chat


@pytest.mark.parametrize(
    ("taught_in_chat", "entry", "chat"),
    [([False], {}, False), ([False], {"chat": True}, True), ([False, True], {}, True), ([], {}, True)],
)
def test_an_untrained_model_is_asked_as_its_taught_ones_are(tmp_path, taught_in_chat, entry, chat):
    base, other = (save_tiny("llama", tmp_path / name) for name in ("base", "other"))
    models = [{"model": other}, {"model": base, **entry}]
    for choice in taught_in_chat:
        taught = save_tiny("llama", tmp_path / f"taught-{choice}")
        record = {"settings": {"seed": 1, "apply_chat_template": choice, "model_name_or_path": base}}
        (tmp_path / taught / "enrich_run.json").write_text(json.dumps(record))
        models.append({"model": taught})
    config = tmp_path / "models.yaml"
    config.write_text(json.dumps({"tasks": ["conceptenrich"], "models": models, "baselines": False}))
    assert [work.model.chat for work in plan_work(config)] == [True, chat, *taught_in_chat]
