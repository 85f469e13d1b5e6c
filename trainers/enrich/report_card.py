"""A report as Markdown that also reads well in a terminal."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len

from ce_tasks.leaderboard.models import make_printable
from ce_tasks.stats.comparison import gap_closed
from trainers.enrich.measures import MEASURES, Change, Shows, compare, divide_by_concept
from trainers.enrich.report import Report
from trainers.enrich.verdict import format_difference, state_verdict

REPORT_CARD = "report.md"

_CONCEPT_COLUMNS = {
    "auc": "New sense",
    "usage_auc": "Usage",
    "define_acc": "States it",
    "newterm_acc": "NewTerm",
    "auc_old": "Old sense",
    "usage_auc_old": "Old usage",
    "usage_ppl_after_word": "After the word",
    "own_ppl_after_word": "After the word, own text",
}


class _ConceptRow(NamedTuple):
    word: str
    changes: dict[str, Change]

    def rank(self) -> tuple[float, float]:
        """The mean of its scores after training and, for ties, what the text after the word lost."""
        scores = [change.after for change in self.changes.values() if not change.measure.is_perplexity]
        gains = [change.gain for change in self.changes.values() if change.measure.is_perplexity]
        return statistics.fmean(scores or [0.0]), sum(gains)


def render_report_card(report: Report, most_concepts: int | None = None) -> str:
    """The verdict stands last, where a terminal shows it."""
    changes = _compare(report)
    return "\n\n".join(
        [
            "## Each concept, worst first",
            _render_concepts(report, most_concepts),
            "## In the model's words",
            _render_writing(report),
            "## All concepts",
            _render_measures(report, changes),
            state_verdict(changes),
        ]
    )


def render_summary(record: Mapping[str, Any], report: Report | None) -> str:
    """With none of the concepts' text. Without a report, as in a run of 0.3.0, the record's figures alone."""
    if report and "after" in report:
        changes = _compare(report)
        return f"{_render_measures(report, changes)}\n\n{state_verdict(changes)}"
    rows = []
    for measure in MEASURES:
        values = [record[moment].get(measure.name) for moment in ("before", "after")]
        if None not in values:
            rows.append([measure.label, *(f"{value:.3f}" for value in values)])
    return _render_table([record["measured_on"], "Before", "After"], rows)


def _compare(report: Report) -> list[Change]:
    return compare(report["before"]["observations"], report["after"]["observations"])


def _render_measures(report: Report, changes: Sequence[Change]) -> str:
    rows = []
    for change in changes:
        digits = 1 if change.measure.is_perplexity else 3
        values = [f"{value:,.{digits}f}" for value in (change.before, change.after)]
        rows.append([change.measure.label, *values, *_format_change(change), *_format_gap(report, change)])
    header = [report["title"], "Before", "After", "Change", "95% interval", "Untrained, defined", "Gap closed"]
    return _render_table(header, rows)


def _format_change(change: Change) -> tuple[str, str]:
    (value, margin, _), is_perplexity = change.difference, change.measure.is_perplexity
    if not margin:  # Clusters that all agree do not show certainty.
        return format_difference(value, is_perplexity), "N/A"
    low, high = (format_difference(min(end, 100), is_perplexity) for end in (value - margin, value + margin))
    return format_difference(value, is_perplexity), f"{low} to {high}"


def _format_gap(report: Report, change: Change) -> tuple[str, str]:
    """The untrained model's score with the definitions in its prompts, and the share of the way to that."""
    measure = change.measure
    if measure.shows is not Shows.LEARNING:
        return "", ""
    before, after = (measure.estimate(one["observations"]) for one in (report["before"], report["after"]))
    defined = measure.estimate(report["defined"])
    closed = gap_closed([after], [before], [defined])
    if closed is None:
        return f"{defined.value:.3f}", "N/A"
    margin = f" ± {closed.margin:.0%}" if closed.margin else ""
    return f"{defined.value:.3f}", f"{closed.value:.0%}{margin}"


def _render_concepts(report: Report, most: int | None) -> str:
    words = report["words"]
    before, after = (divide_by_concept(one["observations"], [*words]) for one in (report["before"], report["after"]))
    concepts = []
    for key, word in words.items():
        changes = {change.measure.name: change for change in compare(before[key], after[key])}
        concepts.append(_ConceptRow(word, {name: changes[name] for name in _CONCEPT_COLUMNS if name in changes}))
    concepts.sort(key=_ConceptRow.rank)
    names = [name for name in _CONCEPT_COLUMNS if any(name in concept.changes for concept in concepts)]
    rows = [[row.word, *(_format_cell(row.changes.get(name)) for name in names)] for row in concepts[:most]]
    table = _render_table(["Concept", *(_CONCEPT_COLUMNS[name] for name in names)], rows)
    if left_out := len(concepts) - len(rows):
        return f"{table}\n\nThe other {left_out} are in {REPORT_CARD}."
    return table


def _format_cell(change: Change | None) -> str:
    if change is None:
        return ""
    if change.measure.is_perplexity:
        return f"{math.expm1(change.difference.value):+,.0%}"
    if change.measure.name == "define_acc":
        return " to ".join("yes" if right else "no" for right in (change.before, change.after))
    return f"{change.before:.2f} to {change.after:.2f}"


def _render_writing(report: Report) -> str:
    before, after = report["before"], report["after"]
    lines = []
    for index, word in enumerate([*report["words"].values()][: len(before["answers"])]):
        lines += [
            f"- {_escape(word)}",
            f"  - Its meaning, before: {_escape(before['answers'][index])}",
            f"  - Its meaning, after: {_escape(after['answers'][index])}",
            f"  - A sentence, before: {_escape(before['sentences'][index])}",
            f"  - A sentence, after: {_escape(after['sentences'][index])}",
        ]
    return "\n".join(lines)


def _render_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    lines = [[_escape(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def render_line(cells: Sequence[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        padded = [cells[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], cells[1:], strict=True))]
        return f"| {' | '.join(padded)} |"

    rule = ["-" * (widths[0] + 2), *(f"{'-' * (width + 1)}:" for width in widths[1:])]
    return "\n".join([render_line(lines[0]), f"|{'|'.join(rule)}|", *map(render_line, lines[1:])])


def _escape(text: str) -> str:
    """A model's text may hold anything, and must neither end a cell nor open a tag."""
    return make_printable(text).replace("|", r"\|").replace("<", r"\<")
