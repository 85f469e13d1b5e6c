"""conceptenrich_usage from concepts to observations, as the task and the trainer's report both run it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypedDict

from ce_tasks.concepts import metrics, words
from ce_tasks.concepts.articles import with_article
from ce_tasks.concepts.items import NegativeDealer
from ce_tasks.concepts.prompts import after_definition
from ce_tasks.concepts.records import Concept, normalise_name
from ce_tasks.harness import yesno
from ce_tasks.harness.benchmark import Doc, Statistic
from ce_tasks.harness.prompting import Layout
from ce_tasks.stats.intervals import auc, perplexity

STATISTICS: dict[str, Statistic] = {"auc": auc, "auc_old": auc, "ppl_after_word": perplexity}
WORDS_AFTER = 5
REQUEST = "Write a line of prose."
"""What the user says, for a chat model."""

_NEUTRAL_OPENING = "They talked about the"
_NEUTRAL_OPENING_UNSPACED = "他们谈到了"
_LAST_ARTICLE = re.compile(r"(?<!\S)(?:an?|An)$|^A$")
_COLUMNS: dict[Literal["new", "old"], str] = {"new": "uses", "old": "old_uses"}


class Item(TypedDict):
    text: str
    """A sentence up to where the word is scored."""
    sense: Literal["new", "old"]
    label: Literal["positive", "negative"]


class Continuation(TypedDict):
    text: str
    """A sentence up to the end of its word."""
    after: str
    """The words that follow."""


def make_docs(concepts: Sequence[Concept]) -> list[Doc]:
    """A document for each concept that has sentences. Each sentence is also one other concept's negative."""
    concepts = [concept for concept in concepts if concept.uses or concept.old_uses]
    items: dict[str, list[Item]] = defaultdict(list)
    for sense, column in _COLUMNS.items():
        contexts = {row.key(): tuple(_cut_context(found) for found in _find_all(row, column)) for row in concepts}
        negatives = NegativeDealer(contexts, _bar_contexts(concepts, contexts)).deal()
        for key in contexts:
            items[key] += [Item(text=text, sense=sense, label="positive") for text in contexts[key]]
            items[key] += [Item(text=text, sense=sense, label="negative") for text in negatives[key]]
    return [
        row.as_doc() | {"items": items[row.key()], "continuations": cut_continuations(_find_all(row, "old_uses"))}
        for row in concepts
    ]


def cut_continuations(occurrences: Sequence[words.Occurrence]) -> list[Continuation]:
    cut = [(found.before + found.written, words.take_words(found.after, WORDS_AFTER)) for found in occurrences]
    return [Continuation(text=text, after=after) for text, after in cut if after]


def _find_all(concept: Concept, column: str) -> list[words.Occurrence]:
    occurrences = (words.find_word(concept.concept, sentence) for sentence in getattr(concept, column))
    return [found for found in occurrences if found]  # Reading the file has made sure that each has the word.


def _cut_context(found: words.Occurrence) -> str:
    """Without a quote or a bracket that opens just before the word, which is scored after a plain space."""
    return re.sub(r"[\"'“‘「(（\[]+$", "", found.before).rstrip()


def _bar_contexts(concepts: Sequence[Concept], contexts: dict[str, tuple[str, ...]]) -> dict[str, set[str]]:
    """A word's negatives are neither its own sentences, in any sense, nor those from which it could be copied."""
    names = {key: {normalise_name(text) for text in texts} for key, texts in contexts.items()}
    own: dict[str, set[str]] = defaultdict(set)
    for row in concepts:
        own[normalise_name(row.concept)] |= names[row.key()]
    everything = set().union(*names.values())
    barred = {}
    for row in concepts:
        # Looking for the stem first is far faster than the pattern of all the word's forms.
        stem = re.split(r"[\s-]", words.strip_article(row.concept).casefold())[0][:-1]
        naming = {text for text in everything if stem in text and words.count_word(row.concept, text)}
        barred[row.key()] = own[normalise_name(row.concept)] | naming
    return barred


def item_requests(doc: Doc, layout: Layout, defined: bool) -> Iterator[tuple[Any, str]]:
    """For each item, the word after its context and then after the neutral opening.

    The word has its dictionary form, however the sentence has it, so that no ending tells positives from negatives.
    """
    word = words.strip_article(doc["concept"])
    neutral, continuation = _NEUTRAL_OPENING, f" {word}"
    if words.is_unspaced(word):
        neutral, continuation = _NEUTRAL_OPENING_UNSPACED, word
    for item in doc["items"]:
        definition = doc[f"{item['sense']}_definition"] if defined else ""
        for opening in (_match_article(item["text"], word), neutral):
            yield layout.begin(after_definition(doc["concept"], definition, opening), REQUEST), continuation


def _match_article(context: str, word: str) -> str:
    """A closing "a" or "an" is made to fit the word that is scored, or it would give the sentence's own word away."""
    article = with_article(word).split()[0]
    if article not in ("a", "an"):
        return context
    return _LAST_ARTICLE.sub(lambda found: article.capitalize() if found[0].istitle() else article, context)


def continuation_requests(doc: Doc, layout: Layout, defined: bool) -> Iterator[tuple[Any, str]]:
    definition = doc["old_definition"] if defined else ""
    for sentence in doc["continuations"]:
        yield layout.begin(after_definition(doc["concept"], definition, sentence["text"]), REQUEST), sentence["after"]


def requests(doc: Doc, layout: Layout, defined: bool) -> Iterator[tuple[Any, str]]:
    yield from item_requests(doc, layout, defined)
    yield from continuation_requests(doc, layout, defined)


def observe(doc: Doc, loglikelihoods: Sequence[float]) -> dict[str, Any]:
    """`loglikelihoods` answer `requests`, or only `item_requests`."""
    count = 2 * len(doc["items"])
    of_items, of_continuations = loglikelihoods[:count], loglikelihoods[count:]
    contrasts, answered = metrics.contrasts(doc["items"], of_items), yesno.are_numbers(of_items)
    seen = {"auc": contrasts["auc"], "auc_old": contrasts["auc_old"], "answered": (sum(answered), len(answered))}
    if of_continuations:
        return seen | {"ppl_after_word": observe_continuations(doc, of_continuations)}
    return seen


def observe_continuations(doc: Doc, loglikelihoods: Sequence[float]) -> tuple[float | None, int]:
    """The loss and the number of words. Words, unlike tokens, are the same for every model."""
    loss = -sum(loglikelihoods)
    count = sum(len(words.split_words(sentence["after"])) for sentence in doc["continuations"])
    return loss if math.isfinite(loss) else None, count
