"""`ce-eval leaderboard`: writes the page and the tables."""

import base64
import hashlib
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment

from ce_tasks.files.writing import delimited_text
from ce_tasks.harness.benchmark import all_benchmarks
from ce_tasks.leaderboard import outputs, tables
from ce_tasks.leaderboard.board import build

FORMAT = 1
_PAGE = Path(__file__).parent / "page"


def publish(results: Path, output: Path, third_party_text: bool = True) -> None:
    outputs.require_safe_to_replace(output)
    if not third_party_text:
        outputs.require_no_third_party_samples(output)
    board, items = build(outputs.find_results_folder(results), third_party_text)
    papers = [table._asdict() for table in tables.make_published_tables(board)]
    data = {"format": FORMAT, **asdict(board), "papers": papers}
    texts = {
        "leaderboard.csv": delimited_text(tables.list_scores(board)),
        "leaderboard.md": tables.render_markdown(board),
        "leaderboard.tex": tables.render_latex(board),
        "index.html": _render_page(data | {"remarks": tables.list_remarks(board)}, items, third_party_text),
    }
    outputs.write_files(output, data, texts)
    tables.print_tables(board)
    print(f"The page is {output / 'index.html'}", file=sys.stderr)


def _read_page_file(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _render_page(data: dict[str, Any], items: list[str], third_party_text: bool) -> str:
    template, style = _read_page_file("page.html"), _read_page_file("page.css")
    script = "\n".join(_read_page_file(name) for name in ("parts.js", "items.js", "page.js"))
    # The page's content security policy lets only the script with this hash run.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    shown = {column["family"] for column in data["columns"]}
    terms = [benchmark.terms for name, benchmark in all_benchmarks().items() if name in shown]
    return environment.from_string(template).render(
        data=data,
        items=items,
        style=style,
        script=script,
        digest=digest,
        terms=terms,
        third_party_text=third_party_text,
    )
