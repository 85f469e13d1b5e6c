"""conceptenrich_define from a prompt to observations, as the task and the trainer's report both run it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ce_tasks.concepts import words
from ce_tasks.concepts.prompts import after_definition
from ce_tasks.harness.benchmark import Doc, Statistic
from ce_tasks.harness.model_functions import model_function
from ce_tasks.harness.prompting import Layout
from ce_tasks.stats.intervals import ratio

STATISTICS: dict[str, Statistic] = {"acc": ratio, "looping": ratio}
STOP = "\n"
"""Where running text has left the answer. A chat ends by itself."""

_ANSWER_TOKENS = 32
_ANSWER_TOKENS_IN_CHAT = 64
"""A chat model repeats the question before it answers."""
_REPEATED_RUN = 3


class Verdict(NamedTuple):
    nearest: str | None
    """The definition that the answer lies nearest to. None if the answer has no word but the concept's."""
    right: bool
    loops: bool


def count_answer_tokens(layout: Layout) -> int:
    return _ANSWER_TOKENS_IN_CHAT if layout.chat_template else _ANSWER_TOKENS


def question(doc: Doc, layout: Layout, defined: bool) -> Any:
    """Without a chat template the answer is begun, since a base model might go on with more questions."""
    word, field = doc["concept"], doc["field"]
    asked, cue = f'What does the word "{word}" mean?', f'\nAnswer: "{word}" means'
    if field:
        asked, cue = f'In {field}, what does the word "{word}" mean?', f'\nAnswer: In {field}, "{word}" means'
    if layout.chat_template:
        asked += " Answer in one sentence."
    return layout.ask(after_definition(word, doc["new_definition"] if defined else "", asked), cue)


def list_definitions(docs: Sequence[Doc]) -> list[str]:
    """All that an answer is compared with, each once."""
    return sorted({doc[column] for doc in docs for column in ("old_definition", "new_definition")} - {""})


def judge(docs: Sequence[Doc], answers: Sequence[str], definitions: Sequence[str]) -> list[Verdict]:
    """Each answer is for the document in its place. Its word is taken out, or that alone would name the topic."""
    pairs = list(zip(docs, answers, strict=True))
    # Tokenizers raise on a lone surrogate, which an API may send.
    texts = [words.remove_word(doc["concept"], answer.encode(errors="replace").decode()) for doc, answer in pairs]
    vectors = model_function("embed")([*definitions, *texts])
    closest = (vectors[len(definitions) :] @ vectors[: len(definitions)].T).argmax(axis=1)
    verdicts = []
    for (doc, answer), text, index in zip(pairs, texts, closest, strict=True):
        nearest = definitions[index] if words.split_words(text) else None
        verdicts.append(Verdict(nearest, nearest == doc["new_definition"], repeats_a_run(answer)))
    return verdicts


def repeats_a_run(answer: str) -> bool:
    """Whether some run of three words occurs twice."""
    runs = words.list_runs(answer, _REPEATED_RUN)
    return len(set(runs)) < len(runs)


def observe(verdict: Verdict) -> dict[str, Any]:
    """`answered` ends with the nearest definition, so that the samples keep what the answer was taken for."""
    return {
        "acc": (int(verdict.right), 1),
        "looping": (int(verdict.loops), 1),
        "answered": (int(verdict.nearest is not None), 1, verdict.nearest),
    }
