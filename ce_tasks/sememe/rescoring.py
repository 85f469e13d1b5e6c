"""Scores saved answers exactly as the tasks would."""

import sys

from ce_tasks.errors import refuse
from ce_tasks.sememe import hownet, metrics
from ce_tasks.sememe.records import Glossary, Prediction
from ce_tasks.tables import read_records


def score_file(terms: str, predictions: str, split: str = "test", inventory: str = "file") -> dict[str, float | None]:
    """The metrics over a split. A term with no prediction stays in the count, as an empty answer."""
    glossary = {"bundled": Glossary.bundled, "hownet": hownet.glossary}.get(terms, lambda: Glossary.read(terms))()
    outputs = {prediction.id: prediction.output for prediction in read_records(predictions, Prediction)}
    ids = {term.id for term in glossary.terms}
    refuse(predictions, [f"{name!r} is not an id in {glossary.name}" for name in outputs if name not in ids])

    items = glossary.items(split)
    missing = sum(item.id not in outputs for item in items)
    if missing:
        print(f"{missing} of {len(items)} {split} terms have no prediction and count as wrong", file=sys.stderr)
    known = hownet.inventory() if "hownet" in (terms, inventory) else glossary.inventory()
    scores = [metrics.score(outputs.get(item.id, ""), item.golds, known, item.domain) for item in items]
    return metrics.summarise(scores, (item.domain for item in items)) | {"terms": len(items), "missing": missing}
