"""The board as tables of plain text, and those in Markdown, LaTeX and the terminal."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ce_tasks.harness.benchmark import all_benchmarks
from ce_tasks.leaderboard.records import Board, Column, Row, Score

LEGEND = (
    "Scores are in points, ± half of the 95% interval. A rank is the range of places that paired tests leave open, "
    "with Holm's correction within each metric of a task."
)
CAUTION = "Measured on other data, which was not published, so not comparable with the scores above."
LOWER_IS_BETTER = "↓ Lower is better. A perplexity is given as it is, and not in points."
TRAINED = "† Trained on the definitions of the benchmark's concepts."
GAP_CLOSED = (
    "Gap closed is the percentage of the way from the model that a row was taught from (0) to that model with the "
    "definition in the prompt (100), by the first metric."
)

_LEFT_ALIGNED = ("Model", "Setup")
_MARKDOWN_MARKUP = re.compile(
    r"[\\`*\[\]<>|&~$#!@]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # An underscore is markup unless it is between letters or digits.
    r"|:(?=/)"  # It would make a link of a URL.
)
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
    "↓": r"$\downarrow$",
    "–": "--",
}
_FIT_TO_PAGE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
"""Shrinks a table that is wider than the page."""


class Table(NamedTuple):
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]


def make_result_tables(board: Board) -> Iterator[Table]:
    """A table for each column."""
    for column in board.columns:
        first_metric = column.metrics[0]
        titles = [f"{metric} ↓" if metric in column.lower_is_better else metric for metric in column.metrics]
        if column.has_gaps:
            titles.insert(1, "Gap closed")
        header = ["Model", f"Rank by {first_metric}", *titles, "Setup"]
        rows = []
        for row in column.rows:
            scores = [_format_score(score, metric not in column.perplexities) for metric, score in row.scores.items()]
            if column.has_gaps:
                scores.insert(1, _format_score(row.gap_closed) if row.gap_closed else "")
            rows.append([_format_name(board, row), _format_rank(row.scores[first_metric]), *scores, row.setup])
        yield Table(column.title, ", ".join(_list_settings(column)) + ".", header, rows)


def make_published_tables(board: Board) -> list[Table]:
    """The papers' own figures, which are never put in one table with ours."""
    on_board = {column.family for column in board.columns}
    papers = [benchmark.published for name, benchmark in all_benchmarks().items() if name in on_board]
    return [Table(paper.title, CAUTION, paper.header, paper.rows) for paper in papers if paper]


def list_remarks(board: Board) -> list[str]:
    return [*_list_legends(board), *board.notes]


def list_scores(board: Board) -> list[dict[str, Any]]:
    """The rows of the CSV file: one for each score. A share is from 0 to 1, and not in points."""
    records = []
    for column in board.columns:
        for row in column.rows:
            gap = {"gap_closed": row.gap_closed} if row.gap_closed else {}
            for metric, score in (row.scores | gap).items():
                records.append(
                    {
                        "task": column.title,
                        "model": row.model,
                        "metric": metric,
                        **_make_score_fields(score, *_find_bounds(column, metric)),
                        "seeds": row.seeds,
                        "trained_on_concepts": row.model in board.trained,
                        "setup": row.setup,
                        "setting": _list_settings(column),
                        "answered": row.answered,
                    }
                )
    return records


def render_markdown(board: Board) -> str:
    blocks = [
        "# Leaderboard",
        "\n".join(f"- {_escape_markdown(remark)}" for remark in list_remarks(board)),
        *(_render_markdown_table(table, heading="##") for table in make_result_tables(board)),
        "## The papers' figures",
        *(_render_markdown_table(table, heading="###") for table in make_published_tables(board)),
    ]
    return "\n\n".join(blocks) + "\n"


def render_latex(board: Board) -> str:
    legend = " ".join(_list_legends(board))
    comments = [r"Needs \usepackage{booktabs,graphicx}.", *board.notes]
    blocks = [
        "\n".join(f"% {comment}" for comment in comments),
        *(_render_latex_table(table, legend) for table in make_result_tables(board)),
        *(_render_latex_table(table) for table in make_published_tables(board)),
    ]
    return "\n\n".join(blocks) + "\n"


def print_tables(board: Board) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    for table in make_result_tables(board):
        shown = RichTable(title=Text(table.title, "bold"), title_justify="left", box=SIMPLE_HEAD, collapse_padding=True)
        for name in table.header:
            shown.add_column(Text(name), justify="left" if name in _LEFT_ALIGNED else "right", overflow="fold")
        for cells in table.rows:
            shown.add_row(*map(Text, cells))
        console.print(shown)
    for remark in list_remarks(board):
        console.print(Text(remark), soft_wrap=True)


def _render_markdown_table(table: Table, heading: str) -> str:
    def render_row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_escape_markdown, cells))} |"

    alignments = "|".join("---" if name in _LEFT_ALIGNED else "--:" for name in table.header)
    lines = [
        f"{heading} {_escape_markdown(table.title)}",
        "",
        _escape_markdown(table.caption),
        "",
        render_row(table.header),
        f"|{alignments}|",
        *map(render_row, table.rows),
    ]
    return "\n".join(lines)


def _render_latex_table(table: Table, legend: str = "") -> str:
    def render_row(cells: Sequence[str]) -> str:
        return " & ".join(map(_escape_latex, cells)) + r" \\"

    alignments = "".join("l" if name in _LEFT_ALIGNED else "r" for name in table.header)
    caption = _escape_latex(f"{table.title}. {table.caption} {legend}".strip())
    lines = [
        r"\begin{table*}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        _FIT_TO_PAGE,
        r"\begin{tabular}{" + alignments + "}",
        r"\toprule",
        render_row(table.header),
        r"\midrule",
        *map(render_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\caption{" + caption + "}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_MARKUP.sub(r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in text)


def _list_legends(board: Board) -> list[str]:
    legends = [LEGEND]
    if any(column.lower_is_better for column in board.columns):
        legends.append(LOWER_IS_BETTER)
    if any(column.has_gaps for column in board.columns):
        legends.append(GAP_CLOSED)
    if board.trained:
        legends.append(TRAINED)
    return legends


def _list_settings(column: Column) -> list[str]:
    return [f"{name} {value}" for name, value in column.setting.items()]


def _find_bounds(column: Column, metric: str) -> tuple[float, float]:
    """The lowest and the highest value that it can have."""
    if metric == "gap_closed":
        return -math.inf, math.inf
    return (1.0, math.inf) if metric in column.perplexities else (0.0, 1.0)


def _make_score_fields(score: Score | None, lowest: float, highest: float) -> dict[str, float | None]:
    fields: dict[str, float | None] = dict.fromkeys(["value", "low", "high", "best_rank", "worst_rank"])
    if score is None:
        return fields
    fields["value"] = score.value
    if score.margin is not None:
        fields["low"] = max(lowest, score.value - score.margin)
        fields["high"] = min(highest, score.value + score.margin)
    if score.rank:
        fields["best_rank"], fields["worst_rank"] = score.rank
    return fields


def _format_name(board: Board, row: Row) -> str:
    name = row.model
    if row.model in board.trained:
        name += " †"
    if row.seeds > 1:
        name += f" ({row.seeds} seeds)"
    return name


def _format_score(score: Score | None, in_points: bool = True) -> str:
    if score is None:
        return "N/A"
    scale = 100 if in_points else 1
    if score.margin is None:
        return f"{scale * score.value:.1f}"
    return f"{scale * score.value:.1f} ± {scale * score.margin:.1f}"


def _format_rank(score: Score | None) -> str:
    if score is None or not score.rank:
        return "N/A"
    best, worst = score.rank
    return str(best) if best == worst else f"{best}–{worst}"
