"""The VUA corpus as the ETS shared tasks divide it, with a dev split of whole training texts."""

import csv
import io
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ce_tasks.files.downloads import Pinned
from ce_tasks.hashing import fair_order, fingerprint

Subset = Literal["verb", "allpos"]
Split = Literal["train", "dev", "test"]

SUBSETS: tuple[Subset, ...] = ("verb", "allpos")
GENRES = ("academic", "conversation", "fiction", "news")
DEV_TEXTS = 15

_TERMS = (
    "The VU Amsterdam Metaphor Corpus (Steen et al. 2010), in the splits of the ETS shared tasks. "
    "It is for non-commercial use under the BNC licence: http://purl.ox.ac.uk/ota/2541"
)


def _pinned(path: str, sha256: str) -> Pinned:
    commit = "97d27d09f577c6c698ff3cf64c12452a9ea2a62e"
    return Pinned("BCAsker/part-ii-metaphor-detector", commit, f"data/VUA/{path}", sha256, _TERMS)


TEXTS = {
    "train": _pinned("vuamc_corpus_train.csv", "666b8908e8ba86a1d8b6923e00b614078f08feb6513704144d7a62cdee27a524"),
    "test": Pinned(
        "YU-NLPLab/DeepMet",
        "732ebd6c53f2b9b78ee97ca93e3333ebb89425b2",
        "corpora/VUA/vuamc_corpus_test.csv",
        "e4fac34d8a0ef8028ce400cba87df9e44c87226214f773a179b3c9e424e1ef05",
        _TERMS,
    ),
}
LABELS = {
    (part, subset): _pinned(f"naacl_flp_{part}_gold_labels/{name}_tokens.csv", sha256)
    for part, subset, name, sha256 in [
        ("train", "verb", "verb", "4c0c8f37fa7eff662c5718f789dcbdaad9c36117f4fc23b2d0fa63cdba66d614"),
        ("train", "allpos", "all_pos", "5f1c71ffb86d0c031905b4ffd2aad515f7d438972234ba3031095d432a1b4f17"),
        ("test", "verb", "verb", "b7d8d2d604d34e4ce0c4eadb1d0fbed807fb159ef1810ad35aef578035db8b8c"),
        ("test", "allpos", "all_pos", "c8db35749a902e272a1b9a949a6bea8ef9ffa241a9ed5ade7a34da7a6cfb5759"),
    ]
}
_ENCODINGS = {"train": "cp1252", "test": "utf-8"}

# The files name no genres. These are the corpus's registers, by the BNC document that a text comes from.
_ACADEMIC = {"a6u", "acj", "alp", "amm", "as6", "b17", "b1g", "clp", "clw", "crs", "ea7", "ecv", "ew1", "fef"}
_FICTION = {"ab9", "ac2", "bmw", "bpa", "c8t", "cb5", "ccw", "cdb", "cty", "faj", "fet", "fpb", "g0l"}


class Target(NamedTuple):
    position: int
    """Among the sentence's words, from 0."""
    metaphor: bool


@dataclass(frozen=True)
class Sentence:
    text: str
    """The name of the text that it is from."""
    number: str
    words: tuple[str, ...]
    targets: tuple[Target, ...]


def genre(text: str) -> str:
    """`text` is a text's name, which starts with that of its BNC document."""
    if text.startswith("k"):
        return "conversation"
    if text[:3] in _ACADEMIC:
        return "academic"
    if text[:3] in _FICTION:
        return "fiction"
    return "news"


def sentences(subset: Subset, split: Split) -> list[Sentence]:
    """The sentences that have targets. `train` leaves out the dev texts."""
    part = "test" if split == "test" else "train"
    targets = _read_targets(part, subset)
    _, *rows = csv.reader(io.StringIO(TEXTS[part].read().decode(_ENCODINGS[part])))
    texts = {text for text, _, _ in rows}
    if split != "test":
        dev_texts = set(fair_order(texts, name=str, group=genre)[:DEV_TEXTS])
        texts = dev_texts if split == "dev" else texts - dev_texts
    chosen = []
    for text, number, marked in rows:
        if text in texts and (text, number) in targets:
            words = marked.replace("M_", "").split()  # M_ marks the gold label, sometimes in the middle of a word.
            chosen.append(Sentence(text, number, tuple(words), tuple(sorted(targets[text, number]))))
    return chosen


def _read_targets(part: str, subset: Subset) -> dict[tuple[str, str], list[Target]]:
    """By the text's name and the sentence's number."""
    targets = defaultdict(list)
    for name, label in csv.reader(LABELS[part, subset].read().decode().splitlines()):
        text, number, position = name.split("_")
        targets[text, number].append(Target(int(position) - 1, metaphor=label == "1"))
    return targets


def labelled(subset: Subset) -> list[Sentence]:
    """`train` without a stretch that was evidently never annotated: 3 of its 667 sentences have a metaphor."""
    return [
        sentence
        for sentence in sentences(subset, "train")
        if sentence.text != "b1g-fragment02" or not 766 <= int(sentence.number) <= 1484
    ]


def training(subset: Subset, scored: Split) -> list[Sentence]:
    """The shared task's whole training set, less the dev texts if they are what is scored."""
    if scored == "test":
        return sentences(subset, "train") + sentences(subset, "dev")
    return sentences(subset, "train")


def training_hash() -> str:
    return fingerprint(TEXTS["train"].sha256, [LABELS["train", subset].sha256 for subset in SUBSETS], DEV_TEXTS)
