"""What the report has a model write: answers, sentences to show, and text around a word to measure harm on."""

import re
from collections.abc import Sequence

from ce_runtime.language_model import LanguageModel
from ce_tasks.concepts import words
from ce_tasks.concepts.define import scoring as define
from ce_tasks.concepts.usage import scoring as usage
from ce_tasks.harness.benchmark import Doc
from ce_tasks.harness.thinking import opens_thinking, without_thinking

_OPENINGS = ("I remember the {}", "She asked about the {}", "There was no {}")
_OPENINGS_UNSPACED = ("我还记得那个{}", "她问起了{}", "那里没有{}")
_SHOWN_OPENING = "Everyone knows that the {}"
_SHOWN_OPENING_UNSPACED = "大家都知道，{}"
_SENTENCE_TOKENS = 24
_TOKENS_AFTER_WORD = 10
_SEED = 0
"""Not the run's, so that runs from one model are measured on the same text."""


def answer_questions(lm: LanguageModel, docs: Sequence[Doc], defined: bool) -> list[str]:
    """The greedy answers to conceptenrich_define."""
    prompts = [define.question(doc, lm.layout, defined) for doc in docs]
    tokens = [text.tokens for text in lm.encode([prompt] for prompt in prompts)]
    written = _decode(lm, tokens, lm.sample(tokens, define.count_answer_tokens(lm.layout), _SEED, top_k=1))
    if not lm.layout.chat_template:
        written = [text.split(define.STOP)[0] for text in written]
    return [without_thinking(text, opens_thinking(prompt)).text for prompt, text in zip(prompts, written, strict=True)]


def write_sentences(lm: LanguageModel, docs: Sequence[Doc]) -> list[str]:
    """A sentence on each word, written greedily."""
    openings = []
    for doc in docs:
        word = words.strip_article(doc["concept"])
        openings.append((_SHOWN_OPENING_UNSPACED if words.is_unspaced(word) else _SHOWN_OPENING).format(word))
    written = _go_on(lm, openings, _SENTENCE_TOKENS, top_k=1)
    return [opening + _cut_sentence(text) for opening, text in zip(openings, written, strict=True)]


def write_around_words(frozen: LanguageModel, docs: Sequence[Doc]) -> list[Doc]:
    """Each document with `continuations` as `old_uses` would give them, but by the frozen model.

    It ends a sentence that names the word. Then, after that context of its own, it goes on from the word again.
    """
    owners, mentioned, openings = [], [], []
    for index, doc in enumerate(docs):
        word = words.strip_article(doc["concept"])
        for template in _OPENINGS_UNSPACED if words.is_unspaced(word) else _OPENINGS:
            owners.append(index)
            mentioned.append(word)
            openings.append(template.format(word))
    endings = [_cut_sentence(text) for text in _go_on(frozen, openings, _SENTENCE_TOKENS)]
    second_openings = [
        _mention_again(opening + ending, word)
        for opening, ending, word in zip(openings, endings, mentioned, strict=True)
    ]
    second_endings = _go_on(frozen, second_openings, _TOKENS_AFTER_WORD)

    occurrences: list[list[words.Occurrence]] = [[] for _ in docs]
    for texts, afters in ((openings, endings), (second_openings, second_endings)):
        for owner, word, text, after in zip(owners, mentioned, texts, afters, strict=True):
            makes_another_word = after[:1].isalnum() and not words.is_unspaced(word)
            if not makes_another_word:
                occurrences[owner].append(words.Occurrence(text.removesuffix(word), word, after))
    return [doc | {"continuations": usage.cut_continuations(own)} for doc, own in zip(docs, occurrences, strict=True)]


def _mention_again(sentence: str, word: str) -> str:
    if words.is_unspaced(word):
        return f"{sentence.rstrip('。')}。这个{word}"
    return f"{sentence.rstrip('.')}. The {word}"


def _go_on(lm: LanguageModel, openings: Sequence[str], length: int, top_k: int = 50) -> list[str]:
    prompts = lm.openings(openings, usage.REQUEST)
    return _decode(lm, prompts, lm.sample(prompts, length, _SEED, top_k))


def _decode(lm: LanguageModel, prompts: Sequence[list[int]], continuations: Sequence[list[int]]) -> list[str]:
    """Each is decoded after its prompt, since some tokenizers drop the space that a text begins with."""
    wholes = lm.tokenizer.batch_decode([[*prompt, *own] for prompt, own in zip(prompts, continuations, strict=True)])
    return [whole[len(start) :] for start, whole in zip(lm.tokenizer.batch_decode(prompts), wholes, strict=True)]


def _cut_sentence(text: str) -> str:
    return re.split(r"(?<=[.!?])\s|(?<=[。！？])|\n", text, maxsplit=1)[0].rstrip()
