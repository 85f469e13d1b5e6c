"""What a file of terms or predictions supports, and what would mislead in it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ce_tasks.errors import InputError
from ce_tasks.files.findings import Findings, describe_duplicates
from ce_tasks.files.records import refuse_partial_splits
from ce_tasks.sememe import hownet
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.records import Draft, Glossary, Prediction, Term, lacking_language


def check(path: Path, rows: Sequence[Draft]) -> Findings:
    refuse_partial_splits(path, [(row.id, row.split) for row in rows if row.tree])
    terms = [Term.model_construct(**dict(row)) for row in rows if row.tree]
    pool = Glossary("", terms).pool()
    test = [term for term in terms if term.split in ("test", None)]
    in_pool = {term.id for term in pool}
    problems = {
        "Duplicates": _find_duplicates(rows),
        "Pool rows that are left out, since a test or dev row has their term": [
            repr(term.id) for term in terms if term.split == "pool" and term.id not in in_pool
        ],
        "Sememes that are not HowNet's": _find_unknown_sememes(terms) if terms else [],
    }
    findings = Findings(_find_lacks(rows, test, pool), problems)
    findings.note_if_too_few(len(test), "test terms")
    findings.note_if_too_few(len(pool), "pool terms")
    return findings


def check_predictions(path: Path, rows: Sequence[Prediction]) -> Findings:
    findings = Findings()
    for name, format in FORMATS.items():
        has_a_tree = any(format.read(row.output).tree.nodes for row in rows)
        findings.uses[f"ce-eval score --format {name}"] = None if has_a_tree else "answers in that format"
    findings.problems["Empty answers, which count as wrong"] = [repr(row.id) for row in rows if not row.output]
    findings.note_if_too_few(len(rows), "predictions")
    return findings


def _find_lacks(rows: Sequence[Draft], test: Sequence[Term], pool: Sequence[Term]) -> dict[str, str | None]:
    """For each use, the first thing that it lacks."""
    has_splits = rows[0].split is not None
    smallest_pool = 1 if has_splits else 2  # Without splits the pool has the item itself, which is no example.
    without_tree = [row for row in rows if not row.tree]

    trees = f"a tree in {len(without_tree)} more rows" if without_tree else None
    test_terms = None if test else "test terms"
    pool_terms = "pool terms" if len(pool) < smallest_pool else None
    chinese = "term_zh and definition_zh" if lacking_language(rows, "zh") else None
    both_languages = "term_zh and definition_zh" if lacking_language(rows, "mixed") else None
    splits = None if has_splits else "a split column"

    for_any_task = trees or test_terms or pool_terms
    return {
        "sememe_quintuple, sememe_kdml, sememe_list, sememe_json": for_any_task,
        "sememe_quintuple_zh": for_any_task or chinese,
        "sememe_quintuple_mixed": for_any_task or both_languages,
        "constrained": for_any_task or splits,
        "trainers.tdgm": trees or pool_terms,
        "ce-eval score": trees or test_terms,
        "ce-eval generate": None if without_tree else "rows without a tree",
    }


def _find_duplicates(rows: Sequence[Draft]) -> list[str]:
    names = [(name, row.id) for row in rows for name in sorted(row.names)]
    definitions = [(" ".join(row.definition.casefold().split()), row.id) for row in rows]
    return describe_duplicates("term", names) + describe_duplicates("definition", definitions)


def _find_unknown_sememes(terms: Sequence[Term]) -> list[str]:
    try:
        inventory = hownet.inventory()
    except InputError as error:
        return [f"not checked: {error}"]
    ids_by_sememe = defaultdict(list)
    for term in terms:
        for sememe in dict.fromkeys(sememe for gold in term.golds for sememe in gold.sememes()):
            if sememe not in inventory.sememes:
                ids_by_sememe[sememe].append(term.id)
    lines = []
    for sememe, ids in ids_by_sememe.items():
        line = f"{sememe!r} in {ids[0]!r}"
        if len(ids) > 1:
            line += f" and {len(ids) - 1} more"
        if (repaired := inventory.repair(sememe)) != sememe:
            line += f", perhaps for {repaired!r}"
        lines.append(line)
    return lines
