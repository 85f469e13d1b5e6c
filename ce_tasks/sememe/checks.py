"""What a file of terms or predictions supports, and what would mislead in it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ce_tasks.errors import InputError
from ce_tasks.files.findings import Findings, shared
from ce_tasks.files.records import refuse_partial_splits
from ce_tasks.sememe import hownet
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.records import Draft, Glossary, Prediction, Term, lacking_language


def check(path: Path, rows: Sequence[Draft]) -> Findings:
    refuse_partial_splits(path, [(row.id, row.split) for row in rows if row.tree])
    terms = [Term.model_construct(**dict(row)) for row in rows if row.tree]
    pool = Glossary("", terms).pool()
    test = [term for term in terms if term.split in ("test", None)]
    bare = len(rows) - len(terms)
    treeless = f"a tree in {bare} more rows" * bool(bare)
    unscored = treeless or "test terms" * (not test)
    poolless = treeless or "pool terms" * (len(pool) < 1 + (rows[0].split is None))
    findings = Findings(
        {
            "sememe_quintuple, sememe_kdml, sememe_list, sememe_json": unscored or poolless,
            "sememe_quintuple_zh": unscored
            or poolless
            or "term_zh and definition_zh" * bool(lacking_language(rows, "zh")),
            "sememe_quintuple_mixed": unscored
            or poolless
            or "term_zh and definition_zh" * bool(lacking_language(rows, "mixed")),
            "constrained": unscored or poolless or "a split column" * (rows[0].split is None),
            "trainers.tdgm": poolless,
            "ce-eval score": unscored,
            "ce-eval generate": "rows without a tree" * (not bare),
        }
    )
    used = {term.id for term in pool}
    findings.problems = {
        "Duplicates": [
            *shared("term", ((name, row.id) for row in rows for name in sorted(row.names))),
            *shared("definition", ((" ".join(row.definition.casefold().split()), row.id) for row in rows)),
        ],
        "Pool rows that are left out, since a test or dev row has their term": [
            repr(term.id) for term in terms if term.split == "pool" and term.id not in used
        ],
        "Sememes that are not HowNet's": _unknown(terms) if terms else [],
    }
    findings.count(len(test), "test terms")
    findings.count(len(pool), "pool terms")
    return findings


def check_predictions(path: Path, rows: Sequence[Prediction]) -> Findings:
    readable = {name: sum(bool(own.read(row.output, str).tree.nodes) for row in rows) for name, own in FORMATS.items()}
    findings = Findings(
        {f"ce-eval score --format {name}": "answers in that format" * (not count) for name, count in readable.items()}
    )
    findings.problems["Empty answers, which count as wrong"] = [repr(row.id) for row in rows if not row.output]
    findings.count(len(rows), "predictions")
    return findings


def _unknown(terms: Sequence[Term]) -> list[str]:
    try:
        known = hownet.inventory()
    except InputError as error:
        return [f"not checked: {error}"]
    users = defaultdict(list)
    for term in terms:
        for sememe in dict.fromkeys(sememe for gold in term.golds for sememe in gold.sememes()):
            if sememe not in known.sememes:
                users[sememe].append(term.id)
    return [
        f"{sememe!r} in {names[0]!r}"
        + f" and {len(names) - 1} more" * (len(names) > 1)
        + f", perhaps for {known.repair(sememe)!r}" * (known.repair(sememe) != sememe)
        for sememe, names in users.items()
    ]
