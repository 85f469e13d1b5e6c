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
    uses_hownet = terms == "hownet" or inventory == "hownet"
    known = glossary.inventory(hownet.inventory().sememes if uses_hownet else None)
    answers = [outputs.get(item.id, "") for item in items]
    groups = breakdowns.groups(items, glossary.pool())
    scores = [
        metrics.score(answer, item.golds, known, item_groups, format).fractions
        for answer, item, item_groups in zip(answers, items, groups, strict=True)
    ]
    summary = metrics.summarise(scores, chain(*groups))
    # Saved text does not say what limit it had, so only unfinished thinking shows that it was cut.
    were_cut = [without_thinking(answer).unfinished for answer in answers]
    if any(were_cut):
        share_cut = ratio([(was_cut, 1) for was_cut in were_cut])
        summary["hit_token_limit"] = share_cut.value
        summary["hit_token_limit_stderr"] = share_cut.stderr
    return summary | {"terms": len(items), "missing": missing}
