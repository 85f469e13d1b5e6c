"""Reads the results files in a folder that lm_eval or `ce-eval run` wrote."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from ce_tasks.errors import InputError, describe, require_format
from ce_tasks.files.atomic import is_draft
from ce_tasks.files.limits import MAX_FILE_BYTES
from ce_tasks.harness.benchmark import Benchmark, Statistic, all_benchmarks
from ce_tasks.hashing import fingerprint
from ce_tasks.leaderboard.migrations import upgrade_metadata
from ce_tasks.leaderboard.models import Model, plain
from ce_tasks.stats.intervals import Estimate

MANIFEST = "ce_run.json"
"""Lists the folders under RUNS that belong to the latest `ce-eval run`."""
RUNS = "runs"
FORMAT = 1

_NAME = re.compile(r".*_(\d{4}-\d\d-\d\dT[\d.-]+)\.json|results.*\.json")


class _Count(BaseModel):
    original: int
    effective: int


class _Task(BaseModel):
    metadata: dict[str, Any] = {}
    num_fewshot: int | None = None
    output_type: str = ""


class _Results(BaseModel):
    results: dict[str, dict[str, Any]]
    configs: dict[str, _Task]
    config: dict[str, Any]
    counts: dict[str, _Count] = Field(alias="n-samples")
    date: float
    chat_template: str | None = None
    system_instruction_sha: str | None = None


@dataclass(frozen=True)
class Run:
    """One model on one task."""

    task: str
    benchmark: Benchmark
    written: bool
    model: Model
    setting: Mapping[str, str]
    """All that two runs must share to stand in one column, but for which documents --samples picked."""
    documents: int
    limited: bool
    """Whether the split has more."""
    picked: bool
    """Whether they may be other than the first ones."""
    bundled: bool
    scores: Mapping[str, Estimate]
    date: float
    file: Path
    samples: Path

    @property
    def metrics(self) -> Mapping[str, Statistic]:
        return self.benchmark.metrics(self.written)

    @property
    def column(self) -> str:
        return fingerprint(self.task, self.setting)


def read_folder(folder: Path, notes: list[str]) -> list[Run]:
    """Oldest first. What is left out is named in `notes`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    runs = []
    for file, listed in _files(folder):
        name = plain(file.relative_to(folder))
        try:
            own, foreign = read_file(file, listed)
        except InputError as error:
            notes.append(f"{name} is damaged and was skipped: {error}")
            continue
        runs += own
        if foreign:
            notes.append(
                f"{name} also has tasks that are not ours, which are left out: {plain(', '.join(foreign[:5]))}"
            )
    return sorted(runs, key=lambda run: run.date)


def read_file(file: Path, listed: Mapping[str, Any]) -> tuple[list[Run], list[str]]:
    """Its runs of our tasks, and the names of its other tasks."""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("it is too large")
        found = _Results.model_validate(json.loads(file.read_bytes()))
        model = Model.of(found.config, found.chat_template is not None, found.date, listed)
        for task, config in found.configs.items():
            config.metadata = upgrade_metadata(task, config.metadata)
        named = {task: str(config.metadata.get("benchmark")) for task, config in found.configs.items()}
        ours = {task: all_benchmarks()[name] for task, name in named.items() if name in all_benchmarks()}
        runs = [_run(file, found, model, task, benchmark) for task, benchmark in ours.items()]
    except ValidationError as error:
        raise InputError(plain(describe(error)[0])) from None
    except OSError as error:
        raise InputError(error.strerror) from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{type(error).__name__}, {plain(error)[:100]}") from None
    return runs, [task for task in named if task not in ours]


def _files(folder: Path) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """A folder that a manifest leaves out holds work on older weights or data."""
    manifests = {file.parent / RUNS: read_manifest(file) for file in folder.rglob(MANIFEST)}
    for file in sorted(folder.rglob("*.json")):
        if _NAME.fullmatch(file.name) and not any(map(_is_stray, file.relative_to(folder).parts)):
            if file.parent.parent not in manifests:
                yield file, {}
            else:
                yield from ((file, one) for one in manifests[file.parent.parent] if one["folder"] == file.parent.name)


def _is_stray(name: str) -> bool:
    """Unfinished work, and the copies that Jupyter and macOS make. lm-eval saves ./model under `.__model`."""
    return is_draft(name) or name == ".ipynb_checkpoints" or bool(re.match(r"\._(?!_)", name))


def read_manifest(file: Path) -> list[dict[str, Any]]:
    try:
        manifest = json.loads(file.read_bytes())
        version, runs = (
            manifest["format"],
            [{key: one[key] for key in ("folder", "name", "training")} for one in manifest["runs"]],
        )
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{file} is damaged or not ours. Once it is moved away, `ce-eval run` writes it again"
        ) from None
    require_format(file, version, FORMAT)
    return runs


def _run(file: Path, found: _Results, model: Model, task: str, benchmark: Benchmark) -> Run:
    metadata, count, shots = found.configs[task].metadata, found.counts[task], found.configs[task].num_fewshot or 0
    written = found.configs[task].output_type == "generate_until"
    metrics = benchmark.metrics(written)
    numbers = {
        key.removesuffix(",none"): one for key, one in found.results[task].items() if isinstance(one, int | float)
    }
    scores = {name: Estimate(value, numbers.get(f"{name}_stderr")) for name, value in numbers.items()}
    if not any(f"{name},none" in found.results[task] for name in metrics):
        raise ValueError(f"{task} has no scores")
    if not all(0 <= (scores[name].value or 0) <= 1 for name in scores.keys() & metrics):
        raise ValueError(f"{task} has a score outside 0 to 1")
    seeded = shots and benchmark.draws_examples(metadata)
    limited = count.effective < count.original
    setting = {
        "version": metadata["version"],
        "data": metadata["data_sha256"][:12],
        benchmark.documents: f"{count.effective} of {count.original}" if limited else count.original,
        "shots": shots,
        **{name: metadata.get(name) for name in benchmark.options.compared()},
        "few-shot seed": found.config.get("fewshot_seed") if seeded else None,
        "system instruction": found.system_instruction_sha and found.system_instruction_sha[:8],
        "generation settings": fingerprint(found.config["gen_kwargs"])[:8]
        if written and found.config.get("gen_kwargs")
        else None,
    }
    stamp = _NAME.sub(r"\1", file.name)
    return Run(
        task=plain(task),
        benchmark=benchmark,
        written=written,
        model=model,
        setting={name: plain(value) for name, value in setting.items() if value is not None},
        documents=min(count.effective, count.original),
        limited=limited,
        picked=limited and found.config.get("limit") is None,
        bundled=not metadata["third_party_text"],
        scores=scores,
        date=found.date,
        file=file,
        samples=file.with_name(f"samples_{task}_{stamp}.jsonl"),
    )
