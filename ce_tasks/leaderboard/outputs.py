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
"""Text that each file of ours contains, by which it is known even without a recorded checksum."""


def find_results_folder(output: Path, outside: bool = False) -> Path:
    """Where `ce-eval run` keeps its results: in the output folder, or beside it in <output>-runs.

    They are beside it if `outside` asks for that, or if an earlier run put them there.
    """
    resolved = output.resolve()
    beside = resolved.with_name(f"{resolved.name}-runs") if resolved.name else output
    if outside or ((beside / MANIFEST).exists() and not (output / MANIFEST).exists()):
        return beside
    return output


def require_safe_to_replace(output: Path) -> None:
    """Refuse a folder whose leaderboard files were written by another program, or edited."""
    recorded = _read_checksums(output)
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
    """Samples in the output folder would be published with the page."""
    samples = set(output.rglob("samples_*.jsonl"))
    if not samples:
        return
    of_bundled_data = {run.samples for run in read_folder(output, notes=[]) if run.bundled}
    if third_party := samples - of_bundled_data:
        raise InputError(
            f"{min(third_party)} may hold third-party text, and would be published with the page. "
            "With --no_third_party_text, choose an --output that has no samples"
        )


def write_files(output: Path, data: Mapping[str, Any], texts: Mapping[str, str]) -> None:
    """Write `texts` by file name, and `data` to the record, which also has their checksums.

    Until all are written, the record lists the old checksums too, so that a killed run blocks no later one.
    """
    contents = {name: text.encode() for name, text in texts.items()}
    new = {name: [_checksum(content)] for name, content in contents.items()}
    old = {name: [_checksum((output / name).read_bytes())] for name in contents if (output / name).exists()}
    _write_record(output, data, {name: new[name] + old.get(name, []) for name in new})
    for name, content in contents.items():
        with write_atomically(output / name) as draft:
            draft.write_bytes(content)
    _write_record(output, data, new)


def _write_record(output: Path, data: Mapping[str, Any], checksums: Mapping[str, list[str]]) -> None:
    content = (json.dumps({**data, "files": checksums}, ensure_ascii=False) + "\n").encode()
    with write_atomically(output / _RECORD) as draft:
        draft.write_bytes(content)


def _read_checksums(output: Path) -> dict[str, list[str]]:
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
    """It ignores the kind of line ending, which git may change."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]
