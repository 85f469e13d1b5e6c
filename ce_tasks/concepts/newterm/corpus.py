"""NewTerm's questions on cause and effect (COMA), and the dictionary entries that they ask about."""

import json
import re
from typing import Literal

from ce_tasks.concepts.records import Concept
from ce_tasks.files.downloads import Pinned
from ce_tasks.harness.benchmark import Doc
from ce_tasks.hashing import fair_order

Split = Literal["dev", "test"]

TERMS = "NewTerm is by Deng et al. 2024, under CC BY 4.0."
KINDS = {
    "new words not deduced": "new_word",
    "new phrases not deduced": "new_phrase",
    "frequently word not deduced": "new_sense",
}
"""NewTerm's name for each kind of term, and ours."""


def _pinned(year: int, sha256: str) -> Pinned:
    commit = "1acc3f0bc38ba9524b8a4cb38df83386bb5a75d9"
    return Pinned("hexuandeng/NewTerm", commit, f"benchmark_{year}/COMA_clean.jsonl", sha256, TERMS)


QUESTIONS: dict[Split, Pinned] = {
    "dev": _pinned(2022, "b335f7c61a95498a036cbdefb1c0fa13be4df58a8be15a6f586f66b2303b6b15"),
    "test": _pinned(2023, "ff9cede696b95d3f06198ad7c936c2e43603f6567b4903bb31c17c22700d5910"),
}

_QUOTED_MEANING = re.compile(r": “(.+)”")
_PART_OF_SPEECH = re.compile(r"^(?:noun|verb|adjective|adverb|idiom|phrase), ")


def read_questions(split: Split) -> list[Doc]:
    """In a fair order over the kinds of term."""
    rows = map(json.loads, QUESTIONS[split].read().splitlines())
    docs = [
        {
            "id": f"{split}-{number}",
            "concept": row["term"].strip(),
            "new_definition": strip_labels(row["meaning"]),
            "kind": KINDS[row["type"]],
            "sentence": row["question"],
            "asks_for": row["split"],
            "choices": row["choices"],
            "target": row["gold"],
        }
        for number, row in enumerate(rows, 1)
    ]
    return fair_order(docs, name=lambda doc: doc["id"], group=lambda doc: doc["kind"])


def read_entries() -> list[Concept]:
    """The term and meaning of each entry that a question asks about. They are all that the trainer may see."""
    entries: dict[str, Concept] = {}
    for split in QUESTIONS:
        for doc in read_questions(split):
            entry = Concept(concept=doc["concept"], new_definition=doc["new_definition"], split=split)
            entries.setdefault(entry.key(), entry)
    return list(entries.values())


def strip_labels(meaning: str) -> str:
    """The meaning without a dictionary's labels around it, as in `n., sense 2: “A shot into the top of the net.”`."""
    if quoted := _QUOTED_MEANING.search(meaning):
        meaning = quoted[1]
    return _PART_OF_SPEECH.sub("", meaning).strip(" …")
