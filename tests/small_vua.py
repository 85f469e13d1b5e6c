"""A model-written stand-in for the VUA corpus."""

import hashlib
import random
from dataclasses import replace
from functools import cache

from ce_tasks.metaphor import benchmark, corpus


def pin_small_vua(folder, monkeypatch):
    """A corpus in VUA's format, in which a verb is a metaphor if the word after next is abstract."""
    chance = random.Random(0)
    subjects, verbs = ["They", "We", "Some people", "The café owners"], ["grasp", "carry", "break", "weigh", "build"]
    objects = {True: ["idea", "rule", "hope"], False: ["stone", "cup", "rope"]}

    def pin(old, text, encoding="utf-8"):
        path = folder / "data" / old.repository / old.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return replace(old, sha256=hashlib.sha256(path.read_bytes()).hexdigest())

    for part, texts, encoding in (("train", range(40), "cp1252"), ("test", range(40, 48), "utf-8")):
        rows, labels = ['"txt_id","sentence_id","sentence_txt"'], {"verb": [], "allpos": []}
        for text in (f"{['a1e', 'kb7', 'b17', 'faj'][number % 4]}-fragment{number}" for number in texts):
            rows.append(f'"{text}","0",""')
            for number in range(1, 61 if part == "train" else 6):
                subject, metaphor = chance.choice(subjects), chance.random() < 0.3
                verb = chance.choice(verbs + ["lift"] * (part == "test"))
                words = f"{subject} {'M_' * metaphor}{verb} the {chance.choice(objects[metaphor])} , as they 'M_ve said"
                rows.append(f'"{text}","{number}","{words}"')
                at = len(subject.split()) + 1
                labels["verb"].append(f"{text}_{number}_{at},{int(metaphor)}")
                labels["allpos"] += [labels["verb"][-1], f"{text}_{number}_{at + 2},0"]
        monkeypatch.setitem(corpus.TEXTS, part, pin(corpus.TEXTS[part], "\r\n".join(rows), encoding))
        for subset, lines in labels.items():
            monkeypatch.setitem(corpus.LABELS, (part, subset), pin(corpus.LABELS[part, subset], "\n".join(lines)))
    monkeypatch.setattr(benchmark, "_lookup", cache(benchmark._lookup.__wrapped__))  # Not the real corpus's counts.
    monkeypatch.setenv("CE_DATA_DIR", str(folder / "data"))
    return folder / "data"
