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
    outputs.require_ours(output)
    if not third_party_text:
        outputs.require_no_third_party_samples(output)
    board, items = build(outputs.results_folder(results), third_party_text)
    data = {"format": FORMAT, **asdict(board), "papers": [table._asdict() for table in tables.published(board)]}
    texts = {
        "leaderboard.csv": delimited_text(tables.records(board)),
        "leaderboard.md": tables.markdown(board),
        "leaderboard.tex": tables.latex(board),
        "index.html": _page(data | {"remarks": tables.remarks(board)}, items, third_party_text),
    }
    outputs.write(output, data, texts)
    tables.show(board)
    print(f"The page is {output / 'index.html'}", file=sys.stderr)


def _page(data: dict[str, Any], items: list[str], third_party_text: bool) -> str:
    template, style, *scripts = (
        (_PAGE / name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "parts.js", "items.js", "page.js")
    )
    script = "\n".join(scripts)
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
