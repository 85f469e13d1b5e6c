"""The leaderboard's folder. No file in it is replaced unless we wrote it, and nobody has changed it since."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ce_tasks.errors import InputError, refuse
from ce_tasks.files.atomic import write_atomically
from ce_tasks.leaderboard.runs import MANIFEST, read_folder

_RECORD = "leaderboard.json"
_MARKS = {
    "index.html": b'<meta name="generator" content="lm-eval-concepts">',
    "leaderboard.csv": b"task,model,metric,value,low,high,best_rank,worst_rank,seeds,trained_on_concepts,",
    "leaderboard.md": b"A rank is the range of places that paired tests leave open",
    "leaderboard.tex": b"A rank is the range of places that paired tests leave open",
}
"""What tells a file of ours where no checksum was recorded."""


def results_folder(output: Path, apart: bool = False) -> Path:
    """Where `ce-eval run` keeps its results: in the output, or beside one that was ever built to be published."""
    resolved = output.resolve()
    beside = resolved.with_name(f"{resolved.name}-runs") if resolved.name else output
    return beside if apart or ((beside / MANIFEST).exists() and not (output / MANIFEST).exists()) else output


def require_ours(output: Path) -> None:
    recorded = _checksums(output)
    problems = []
    for name, mark in _MARKS.items():
        if not (output / name).exists():
            continue
        content = (output / name).read_bytes()
        if mark not in content:
            problems.append(f"{name} is not a leaderboard's")
        elif name in recorded and _checksum(content) not in recorded[name]:
            problems.append(f"{name} was edited after it was written")
    refuse(f"{output} has files that would be lost. Move them, or choose another --output", problems)


def require_no_third_party_samples(output: Path) -> None:
    """They would be published with the page."""
    if samples := {*output.rglob("samples_*.jsonl")}:
        others = samples - {run.samples for run in read_folder(output, []) if run.bundled}
        if others:
            raise InputError(
                f"{min(others)} may hold third-party text, and would be published with the page. "
                "With --no_third_party_text, choose an --output that has no samples"
            )


def write(output: Path, data: Mapping[str, Any], texts: Mapping[str, str]) -> None:
    """Until all are written, the record admits each file's old content too, so a killed run blocks no later one."""
    contents = {name: text.encode() for name, text in texts.items()}
    new = {name: [_checksum(content)] for name, content in contents.items()}
    old = {name: [_checksum((output / name).read_bytes())] for name in contents if (output / name).exists()}
    steps = [
        (_RECORD, _record(data, {name: new[name] + old.get(name, []) for name in new})),
        *contents.items(),
        (_RECORD, _record(data, new)),
    ]
    for name, content in steps:
        with write_atomically(output / name) as draft:
            draft.write_bytes(content)


def _record(data: Mapping[str, Any], checksums: Mapping[str, list[str]]) -> bytes:
    return (json.dumps({**data, "files": checksums}, ensure_ascii=False) + "\n").encode()


def _checksums(output: Path) -> dict[str, list[str]]:
    file = output / _RECORD
    if not file.exists():
        return {}
    try:
        record = json.loads(file.read_bytes())
    except ValueError:
        record = None
    if not isinstance(record, dict) or not {"format", "columns", "papers"} <= record.keys():
        raise InputError(f"{file} is not a leaderboard's. Move it, or choose another --output")
    return dict(record.get("files", {}))


def _checksum(content: bytes) -> str:
    """git may change a file's line ends."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]
