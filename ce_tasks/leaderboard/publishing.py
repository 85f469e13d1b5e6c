"""`ce-eval leaderboard`: writes the page and the tables."""

import base64
import hashlib
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment

from ce_tasks.cache import whole
from ce_tasks.errors import InputError
from ce_tasks.files.writing import write_rows
from ce_tasks.leaderboard import tables
from ce_tasks.leaderboard.board import build

FORMAT = 1
_PAGE = Path(__file__).parent / "page"
_OURS = b'<meta name="generator" content="lm-eval-concepts">'


def require_ours(output: Path) -> None:
    """A web site's own index.html is not ours to replace."""
    if (index := output / "index.html").exists() and _OURS not in index.read_bytes():
        raise InputError(f"{index} is not a leaderboard. Choose another --output")


def publish(results: Path, output: Path, third_party_text: bool = True) -> None:
    require_ours(output)
    board, items = build(results, third_party_text)
    data = {"format": FORMAT, **asdict(board), "papers": [table._asdict() for table in tables.published(board)]}
    texts = {
        "leaderboard.md": tables.markdown(board),
        "leaderboard.tex": tables.latex(board),
        "leaderboard.json": json.dumps(data, ensure_ascii=False) + "\n",
        "index.html": _page(data | {"remarks": tables.remarks(board)}, items, third_party_text),
    }
    write_rows(output / "leaderboard.csv", tables.records(board))
    for name, text in texts.items():
        with whole(output / name) as draft:
            draft.write_text(text, encoding="utf-8")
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
    return environment.from_string(template).render(
        data=data, items=items, style=style, script=script, digest=digest, third_party_text=third_party_text
    )
