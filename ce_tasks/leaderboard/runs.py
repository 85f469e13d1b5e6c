"""Reads the results files in a folder that lm_eval or `ce-eval run` wrote."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from ce_tasks.errors import InputError, describe, require_format
from ce_tasks.files.atomic import is_draft
from ce_tasks.files.limits import MAX_FILE_BYTES
from ce_tasks.harness.benchmark import Benchmark, Statistic, all_benchmarks
from ce_tasks.harness.options import DEFINED
from ce_tasks.hashing import fingerprint
from ce_tasks.leaderboard.migrations import upgrade_metadata
from ce_tasks.leaderboard.models import Model, make_printable
from ce_tasks.stats.intervals import Estimate

MANIFEST = "ce_run.json"
"""Lists the folders under RUNS that belong to the latest `ce-eval run`."""
RUNS = "runs"
FORMAT = 1
NAMED_SET = "set"
"""The setting that says which of the package's sets a column is on, unless it is the usual one."""

_RESULTS_NAME = re.compile(r".*_(\d{4}-\d\d-\d\dT[\d.-]+)\.json|results.*\.json")


class _DocumentCount(BaseModel):
    original: int
    effective: int

    @property
    def limited(self) -> bool:
        return self.effective < self.original


class _TaskConfig(BaseModel):
    metadata: dict[str, Any] = {}
    num_fewshot: int | None = None
    output_type: str = ""

    @property
    def written(self) -> bool:
        return self.output_type == "generate_until"


class _Results(BaseModel):
    """The parts of lm-eval's results file that we read."""

    results: dict[str, dict[str, Any]]
    configs: dict[str, _TaskConfig]
    config: dict[str, Any]
    counts: dict[str, _DocumentCount] = Field(alias="n-samples")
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
    """What two runs must share to be compared. The documents that --samples picked are checked apart."""
    documents: int
    limited: bool
    """Whether the split has more documents than were run."""
    picked: bool
    """Whether --samples chose them, so that they may not be the first ones."""
    bundled: bool
    """Whether the data is the package's own, with no third-party text."""
    scores: Mapping[str, Estimate]
    date: float
    file: Path
    samples: Path

    @property
    def metrics(self) -> Mapping[str, Statistic]:
        return self.benchmark.metrics(self.written)

    @property
    def column(self) -> str:
        """A hash of the task and the setting."""
        return fingerprint(self.task, self.setting)


class ResultsFile(NamedTuple):
    runs: list[Run]
    other_tasks: list[str]
    """The names of its tasks that are not ours."""


def read_folder(folder: Path, notes: list[str]) -> list[Run]:
    """Every run under the folder, the oldest first. What is left out is named in `notes`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    runs = []
    for file, manifest_entry in _find_results_files(folder):
        name = make_printable(file.relative_to(folder))
        try:
            content = read_file(file, manifest_entry)
        except InputError as error:
            notes.append(f"{name} is damaged and was skipped: {error}")
            continue
        runs += content.runs
        if content.other_tasks:
            tasks = make_printable(", ".join(content.other_tasks[:5]))
            notes.append(f"{name} also has tasks that are not ours, which are left out: {tasks}")
    return sorted(runs, key=lambda run: run.date)


def read_file(file: Path, manifest_entry: Mapping[str, Any]) -> ResultsFile:
    """However the file is damaged, the error is an InputError."""
    try:
        return _parse_file(file, manifest_entry)
    except ValidationError as error:
        raise InputError(make_printable(describe(error)[0])) from None
    except OSError as error:
        raise InputError(error.strerror) from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{type(error).__name__}, {make_printable(error)[:100]}") from None


def read_manifest(file: Path) -> list[dict[str, Any]]:
    try:
        manifest = json.loads(file.read_bytes())
        version = manifest["format"]
        entries = [
            {"folder": run["folder"], "name": run["name"], "training": run["training"], "weights": run.get("weights")}
            for run in manifest["runs"]
        ]
    except ValueError, KeyError, TypeError:
        raise InputError(
            f"{file} is damaged or not ours. Once it is moved away, `ce-eval run` writes it again"
        ) from None
    require_format(file, version, FORMAT)
    return entries


def _find_results_files(folder: Path) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """Each file with its manifest entry, which is empty outside a folder of `ce-eval run`."""
    manifests = {file.parent / RUNS: read_manifest(file) for file in folder.rglob(MANIFEST)}
    for file in sorted(folder.rglob("*.json")):
        if not _RESULTS_NAME.fullmatch(file.name) or any(map(_is_stray, file.relative_to(folder).parts)):
            continue
        manifest = manifests.get(file.parent.parent)
        if manifest is None:
            yield file, {}
            continue
        # A folder that the manifest leaves out holds work on older weights or data, and is skipped.
        for entry in manifest:
            if entry["folder"] == file.parent.name:
                yield file, entry


def _is_stray(name: str) -> bool:
    """Whether it is unfinished work, or a copy that Jupyter or macOS made."""
    is_from_macos = name.startswith("._") and not name.startswith(".__")  # lm-eval saves ./model as `.__model`.
    return is_draft(name) or name == ".ipynb_checkpoints" or is_from_macos


def _parse_file(file: Path, manifest_entry: Mapping[str, Any]) -> ResultsFile:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("it is too large")
    results = _Results.model_validate(json.loads(file.read_bytes()))
    model = Model.from_results(results.config, results.chat_template is not None, results.date, manifest_entry)
    runs, other_tasks = [], []
    for task, config in results.configs.items():
        config.metadata = upgrade_metadata(task, config.metadata)
        if benchmark := all_benchmarks().get(str(config.metadata.get("benchmark"))):
            runs.append(_make_run(file, results, model, task, benchmark))
        else:
            other_tasks.append(task)
    return ResultsFile(runs, other_tasks)


def _make_run(file: Path, results: _Results, model: Model, task: str, benchmark: Benchmark) -> Run:
    config, count = results.configs[task], results.counts[task]
    scores = _read_scores(task, results.results[task], benchmark, config.written)
    timestamp = _RESULTS_NAME.sub(r"\1", file.name)
    return Run(
        task=make_printable(task),
        benchmark=benchmark,
        written=config.written,
        model=model.with_definitions() if config.metadata.get(DEFINED) else model,
        setting=_describe_setting(results, task, benchmark),
        documents=min(count.effective, count.original),
        limited=count.limited,
        picked=count.limited and results.config.get("limit") is None,
        bundled=not config.metadata["third_party_text"],
        scores=scores,
        date=results.date,
        file=file,
        samples=file.with_name(f"samples_{task}_{timestamp}.jsonl"),
    )


def _read_scores(task: str, reported: Mapping[str, Any], benchmark: Benchmark, written: bool) -> dict[str, Estimate]:
    """lm-eval's keys are "<metric>,<filter>", and our tasks have only the filter "none"."""
    metrics = benchmark.metrics(written)
    numbers = {key.removesuffix(",none"): value for key, value in reported.items() if isinstance(value, int | float)}
    if not any(f"{name},none" in reported for name in metrics):
        raise ValueError(f"{task} has no scores")
    if not all(0 <= numbers[name] <= 1 for name in metrics.keys() - benchmark.perplexities if name in numbers):
        raise ValueError(f"{task} has a score outside 0 to 1")
    return {name: Estimate(value, numbers.get(f"{name}_stderr")) for name, value in numbers.items()}


def _describe_setting(results: _Results, task: str, benchmark: Benchmark) -> dict[str, str]:
    config, count = results.configs[task], results.counts[task]
    shots = config.num_fewshot or 0
    setting = {
        "version": config.metadata["version"],
        "data": config.metadata["data_sha256"][:12],
        benchmark.documents: f"{count.effective} of {count.original}" if count.limited else count.original,
        "shots": shots,
    }
    for option in benchmark.options.FILES:
        if config.metadata.get(option) in benchmark.options.NAMED_DATA:
            setting[NAMED_SET] = config.metadata[option]
    for option in benchmark.options.compared():
        setting[option] = config.metadata.get(option)
    if shots and benchmark.draws_examples(config.metadata):
        setting["few-shot seed"] = results.config.get("fewshot_seed")
    if results.system_instruction_sha is not None:
        setting["system instruction"] = results.system_instruction_sha[:8]
    if config.written and results.config.get("gen_kwargs"):
        setting["generation settings"] = fingerprint(results.config["gen_kwargs"])[:8]
    return {name: make_printable(value) for name, value in setting.items() if value is not None}
