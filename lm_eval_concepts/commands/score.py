"""Scores saved answers exactly as the tasks would."""

import sys
from itertools import chain

from ce_tasks.errors import refuse
from ce_tasks.files.records import read_records
from ce_tasks.harness.thinking import without_thinking
from ce_tasks.sememe import breakdowns, hownet, metrics
from ce_tasks.sememe.records import Prediction
from ce_tasks.sememe.source import Source
from ce_tasks.stats.intervals import ratio


def score_file(
    terms: str,
    predictions: str,
    split: str = "test",
    inventory: str = "file",
    format: str = "quintuple",
    encoding: str | None = None,
) -> dict[str, float | None]:
    """The metrics over a split. A term with no prediction stays in the count, as an empty answer."""
    glossary = Source(terms=terms, encoding=encoding).glossary()
    outputs = {prediction.id: prediction.output for prediction in read_records(predictions, Prediction, encoding)}
    ids = {term.id for term in glossary.terms}
    refuse(predictions, [f"{name!r} is not an id in {glossary.name}" for name in outputs if name not in ids])

    items = glossary.items(split)
    missing = sum(item.id not in outputs for item in items)
    if missing:
        print(f"{missing} of {len(items)} {split} terms have no prediction and count as wrong", file=sys.stderr)
    known = glossary.inventory(hownet.inventory().sememes if "hownet" in (terms, inventory) else None)
    groups = breakdowns.groups(items, glossary.pool())
    scores = [
        metrics.score(outputs.get(item.id, ""), item.golds, known, own, format).fractions
        for item, own in zip(items, groups, strict=True)
    ]
    # Saved text does not say what limit it had, so only unfinished thinking shows that it was cut.
    cuts = [(without_thinking(outputs.get(item.id, "")).unfinished, 1) for item in items]
    summary = metrics.summarise(scores, chain(*groups))
    if any(cut for cut, _ in cuts):
        summary["hit_token_limit"], summary["hit_token_limit_stderr"], *_ = ratio(cuts)
    return summary | {"terms": len(items), "missing": missing}
