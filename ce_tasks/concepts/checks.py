"""What a file of concepts supports, and what would mislead in it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ce_tasks.concepts.records import Concept, plain
from ce_tasks.files.findings import Findings, shared
from ce_tasks.files.records import refuse_partial_splits


def check(path: Path, rows: Sequence[Concept]) -> Findings:
    refuse_partial_splits(path, [(row.key(), row.split) for row in rows])
    test = [row for row in rows if row.split != "dev"]
    unexplained = sum(not row.explanation for row in rows)
    findings = Findings(
        {
            "conceptenrich, and its _yesno, _defined and _gen forms": "two test concepts" * (len(test) < 2),
            "auc_old": "old_instances for two test concepts" * (sum(bool(row.old_instances) for row in test) < 2),
            "auc_hard": "hard_negatives" * (not any(row.hard_negatives for row in test)),
            "split=dev": "two dev concepts" * (len(rows) - len(test) < 2),
            "trainers.enrich --objective mem, or --explanations self": None,
            "trainers.enrich with given or shuffled explanations": f"an explanation in {unexplained} more rows"
            * bool(unexplained),
        },
        {
            "Duplicates": [
                *shared("word", ((plain(row.concept), row.new_definition) for row in rows)),
                *shared("new definition", ((plain(row.new_definition), row.concept) for row in rows)),
                *shared("instance", ((plain(thing), row.concept) for row in rows for thing in row.instances)),
            ],
            "Instances in the training text, which a model could learn by heart": [
                line for row in rows for line in leaks(row)
            ],
        },
    )
    findings.count(len(test), "test concepts")
    return findings


def leaks(row: Concept) -> Iterator[str]:
    """As whole words, in scripts that have them."""
    for column in ("old_definition", "new_definition", "explanation"):
        text = " ".join(getattr(row, column).casefold().split())
        for thing in (*row.instances, *row.old_instances, *row.hard_negatives):
            name = plain(thing)
            if name in text and re.search(rf"(?<![0-9a-zß-ӿ]){re.escape(name)}(e?s)?(?![0-9a-zß-ӿ])", text):
                yield f"{row.concept!r}: {thing!r} is in its {column}"
