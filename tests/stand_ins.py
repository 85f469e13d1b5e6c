"""Small stand-ins for the sentence encoder and for NewTerm's files, and a user's concepts with every column."""

import hashlib
import json
from dataclasses import replace

from sklearn.feature_extraction.text import HashingVectorizer

from ce_tasks.concepts.newterm import corpus

WORDS = ["cloud", "engine", "mouse", "virus", "stream", "tablet", "window", "cookie"]
ROWS = [
    {
        "concept": word,
        "field": "computing",
        "old_definition": f"an oldsense{number} object",
        "new_definition": f"a newsense{number} program",
        "explanation": "Both are alike.",
        "instances": [f"thing {number}{letter}" for letter in "ab"],
        "old_instances": [f"relic {number}{letter}" for letter in "ab"],
        "uses": [f"After the update {number}{letter} we restarted the {word}." for letter in "ab"],
        "old_uses": [f"On the farm {number}{letter} she saw the {word}, and then went on her way." for letter in "ab"],
    }
    for number, word in enumerate(WORDS)
]


def use_word_counts_as_encoder(monkeypatch):
    """Returns a list that gets each text that is embedded."""
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return HashingVectorizer(n_features=2**12, alternate_sign=False).transform(texts).toarray()

    monkeypatch.setattr("ce_runtime.encoder.embed", embed)
    return embedded


def pin_small_newterm(folder, monkeypatch):
    """Each year has six terms, and two questions on each."""
    monkeypatch.setenv("CE_DATA_DIR", str(folder))
    for split, pinned in corpus.QUESTIONS.items():
        rows = [
            {
                "term": f"{split}word{number // 2}",
                "meaning": f"n., sense 2: “A meaning {number // 2} that is cut…”",
                "type": [*corpus.KINDS][number // 2 % 3],
                "question": f"On day {number} they saw a {split}word{number // 2}.",
                "split": ["cause", "effect"][number % 2],
                "choices": [f"outcome {number}{letter} came." for letter in "abcd"],
                "gold": number % 4,
            }
            for number in range(12)
        ]
        content = "".join(json.dumps(row) + "\n" for row in rows).encode()
        file = folder / pinned.repository / pinned.path
        file.parent.mkdir(parents=True)
        file.write_bytes(content)
        monkeypatch.setitem(corpus.QUESTIONS, split, replace(pinned, sha256=hashlib.sha256(content).hexdigest()))
