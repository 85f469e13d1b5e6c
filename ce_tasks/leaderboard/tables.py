"""The board as tables of plain text, and those in Markdown, LaTeX and the terminal."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ce_tasks.harness.benchmark import all_benchmarks
from ce_tasks.leaderboard.board import Board, Row, Score

LEGEND = (
    "Scores are in points, ± half of the 95% interval. A rank is the range of places that paired tests leave open, "
    "with Holm's correction within each metric of a task."
)
CAUTION = "Measured on other data, which was not published, so not comparable with the scores above."
TRAINED = "† Trained on the definitions of the benchmark's concepts."

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After \\ these two would be read as its arguments.
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "–": "--",
}
_FITTED = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
"""Shrinks a table that is wider than the page."""


class Table(NamedTuple):
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]


def ours(board: Board) -> Iterator[Table]:
    for column in board.columns:
        setting = ", ".join(f"{name} {value}" for name, value in column.setting.items())
        rows = [
            [_name(board, row), _rank(row.scores[column.metrics[0]]), *map(_cell, row.scores.values()), row.setup]
            for row in column.rows
        ]
        yield Table(
            column.title, f"{setting}.", ["Model", f"Rank by {column.metrics[0]}", *column.metrics, "Setup"], rows
        )


def published(board: Board) -> list[Table]:
    """The papers' own figures, which are never put in one table with ours."""
    shown = {column.family for column in board.columns}
    figures = (benchmark.published for name, benchmark in all_benchmarks().items() if name in shown)
    return [Table(one.title, CAUTION, one.header, one.rows) for one in figures if one]


def remarks(board: Board) -> list[str]:
    return [LEGEND, *[TRAINED] * bool(board.trained), *board.notes]


def records(board: Board) -> list[dict[str, Any]]:
    """A row for each score, from 0 to 1."""
    return [
        {
            "task": column.title,
            "model": row.model,
            "metric": metric,
            "value": score and score.value,
            "low": None if not score or score.margin is None else max(0.0, score.value - score.margin),
            "high": None if not score or score.margin is None else min(1.0, score.value + score.margin),
            "best_rank": score and score.rank and score.rank[0],
            "worst_rank": score and score.rank and score.rank[1],
            "seeds": row.seeds,
            "trained_on_concepts": row.model in board.trained,
            "setup": row.setup,
            "setting": [f"{name} {value}" for name, value in column.setting.items()],
            "answered": row.answered,
        }
        for column in board.columns
        for row in column.rows
        for metric, score in row.scores.items()
    ]


def markdown(board: Board) -> str:
    def text(raw: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=/)", r"\\\g<0>", raw)

    def table(own: Table, level: str) -> str:
        lines = [f"| {' | '.join(map(text, cells))} |" for cells in (own.header, *own.rows)]
        lines.insert(1, "|" + "".join({"l": "---|", "r": "--:|"}[side] for side in _sides(own.header)))
        return "\n".join([f"{level} {text(own.title)}", "", text(own.caption), "", *lines])

    parts = ["# Leaderboard", "\n".join(f"- {text(line)}" for line in remarks(board))]
    parts += [table(one, "##") for one in ours(board)]
    return "\n\n".join([*parts, "## The papers' figures", *(table(one, "###") for one in published(board))]) + "\n"


def latex(board: Board) -> str:
    def text(raw: str) -> str:
        return "".join(_LATEX.get(char, char) for char in raw)

    def table(own: Table, legend: str = "") -> str:
        header, *rows = (" & ".join(map(text, cells)) + r" \\" for cells in (own.header, *own.rows))
        caption = text(f"{own.title}. {own.caption} {legend}".strip())
        opening = [r"\begin{table*}", r"\centering\small\setlength{\tabcolsep}{4pt}", _FITTED]
        opening += [rf"\begin{{tabular}}{{{_sides(own.header)}}}", r"\toprule"]
        closing = [r"\bottomrule", r"\end{tabular}}", rf"\caption{{{caption}}}", r"\end{table*}"]
        return "\n".join([*opening, header, r"\midrule", *rows, *closing])

    legend = " ".join([LEGEND, *[TRAINED] * bool(board.trained)])
    head = "\n".join([r"% Needs \usepackage{booktabs,graphicx}.", *(f"% {note}" for note in board.notes)])
    return "\n\n".join([head, *(table(one, legend) for one in ours(board)), *map(table, published(board))]) + "\n"


def show(board: Board) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    for own in ours(board):
        table = RichTable(title=Text(own.title, "bold"), title_justify="left", box=SIMPLE_HEAD, collapse_padding=True)
        for name, side in zip(own.header, _sides(own.header), strict=True):
            table.add_column(Text(name), justify="left" if side == "l" else "right", overflow="fold")
        for cells in own.rows:
            table.add_row(*map(Text, cells))
        console.print(table)
    for line in remarks(board):
        console.print(Text(line), soft_wrap=True)


def _sides(header: Sequence[str]) -> str:
    return "".join("l" if name in ("Model", "Setup") else "r" for name in header)


def _name(board: Board, row: Row) -> str:
    return row.model + " †" * (row.model in board.trained) + f" ({row.seeds} seeds)" * (row.seeds > 1)


def _cell(score: Score | None) -> str:
    if score is None:
        return "N/A"
    return f"{100 * score.value:.1f}" + ("" if score.margin is None else f" ± {100 * score.margin:.1f}")


def _rank(score: Score | None) -> str:
    return "–".join(map(str, dict.fromkeys(score.rank))) if score and score.rank else "N/A"
