"""Checks everything, runs what is not done yet, and lists the results for the leaderboard."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from lm_eval.tasks import TaskManager

from ce_adapters.runner.candidates import Candidate, candidate
from ce_adapters.runner.config import Config, ModelEntry, TaskEntry, read_config
from ce_adapters.runner.worker import finished
from ce_tasks.cache import exclusively, whole
from ce_tasks.errors import InputError, refuse, suggestion
from ce_tasks.harness.options import refuse_unused
from ce_tasks.hashing import fingerprint
from ce_tasks.leaderboard.families import family
from ce_tasks.leaderboard.outputs import require_ours, results_folder
from ce_tasks.leaderboard.publishing import publish
from ce_tasks.leaderboard.runs import FORMAT, MANIFEST, RUNS, read_manifest


@dataclass(frozen=True)
class Work:
    model: Candidate
    jobs: dict[str, TaskEntry]
    """By the name of the folder for their results, which is made from all that decides them."""


def run(config: Path, output: Path, third_party_text: bool = True) -> bool:
    """Whether every model finished. The leaderboard has all that did."""
    require_ours(output)
    plan = _plan(config)
    results = results_folder(output) if third_party_text else _move_results_out(output)
    if (results / MANIFEST).exists():
        _require_manifest(results / MANIFEST)
    folder = results / RUNS
    left = [
        Work(work.model, {key: job for key, job in work.jobs.items() if not finished(folder / key)}) for work in plan
    ]
    keys = (work.model.arguments.get("key_variable") for work in left if work.jobs)
    refuse(
        config, [f"the environment variable {key} holds no API key" for key in keys if key and not os.environ.get(key)]
    )
    with exclusively(output, folder / ".lock"):
        _list(plan, results / MANIFEST)
        failed = []
        for number, work in enumerate(left, 1):
            tasks = ", ".join(job.task for job in work.jobs.values()) or "already done"
            print(f"[{number}/{len(left)}] {work.model.label} on {work.model.back_end}: {tasks}", file=sys.stderr)
            if work.jobs and not _evaluate(work, folder):
                failed.append(work.model.label)
        try:
            publish(results, output, third_party_text)
        finally:
            if failed:
                print(
                    f"These failed, for the reasons above, and are tried again next time: {', '.join(failed)}",
                    file=sys.stderr,
                )
    return not failed


def _move_results_out(output: Path) -> Path:
    """The samples hold every item's text, so they leave a folder that is to be published."""
    results = results_folder(output, apart=True)
    if (output / MANIFEST).exists():
        _require_manifest(output / MANIFEST)
        with exclusively(output, output / RUNS / ".lock"):
            if (results / RUNS).exists():
                raise InputError(f"Both {output} and {results} hold results. Remove the {RUNS} folder of one")
        results.mkdir(exist_ok=True)
        for name in (RUNS, MANIFEST):
            (output / name).rename(results / name)
    return results


def _require_manifest(file: Path) -> None:
    """A damaged one of ours is written again. Another program's file of that name is not replaced."""
    if not b'{"format": '.startswith(file.read_bytes()[:11]):
        read_manifest(file)


def _plan(path: Path) -> list[Work]:
    config, home = read_config(path), path.absolute().parent
    refuse(path, list(_problems(config)))
    loader = _TaskLoader(home)
    tasks = [loader.located(config.settled(task)) for task in config.tasks]
    problems = []
    chosen: list[tuple[Candidate, list[TaskEntry]]] = []
    for entry in config.models:
        for name in entry.model:
            try:
                model = candidate(entry, name, home)
            except InputError as error:
                problems.append(f"{name}: {error}")
                continue
            forms = (
                (task, model.task_for(task.task)) for task in tasks if entry.tasks is None or task.task in entry.tasks
            )
            chosen.append((model, [task.model_copy(update={"task": form}) for task, form in forms if form]))
            if not chosen[-1][1]:
                problems.append(f"{name}: {model.back_end} can answer none of its tasks")
    refuse(path, problems)
    _refuse_idle_settings(path, config, tasks, [model for model, _ in chosen], loader)
    if config.baselines:
        # The baseline reads no prompt, so it cannot decode under a grammar.
        columns = [
            task for _, own in chosen for task in own if not loader.load(task).config.metadata.get("constrained")
        ]
        listed = [model for model, _ in chosen if model.back_end == "ce-baseline"]
        baseline = listed[0] if listed else candidate(ModelEntry(model=["ce-baseline"]), "ce-baseline", home)
        chosen = [(baseline, columns), *(one for one in chosen if one[0] is not baseline)]
    return [
        Work(
            model,
            {fingerprint(model.identity, model.chat, loader.deciding(task))[:16]: loader.own(task) for task in own},
        )
        for model, own in chosen
    ]


class _TaskLoader:
    """Loading a task checks its options and its data. Each is loaded once."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._loaded: dict[str, Any] = {}

    def located(self, entry: TaskEntry) -> TaskEntry:
        """With its files' full paths."""
        kind = family(entry.task)
        names = [name for name in (kind.options.FILES if kind else ()) if entry.options.get(name)]
        files = {name: str(self._home / Path(str(entry.options[name])).expanduser()) for name in names}
        return entry.model_copy(update={"options": entry.options | files})

    def load(self, entry: TaskEntry) -> Any:
        key = entry.model_dump_json(include={"task", "options"})
        if key not in self._loaded:
            manager = TaskManager(include_defaults=False, metadata=entry.options)
            self._loaded[key] = manager.load([entry.task])["tasks"][entry.task]
        return self._loaded[key]

    def own(self, entry: TaskEntry) -> TaskEntry:
        """Without the options that are meant for the config's other tasks."""
        task = self.load(entry)
        taken = task.options.taken(task.written)
        return entry.model_copy(update={"options": {name: entry.options[name] for name in taken & {*entry.options}}})

    def deciding(self, entry: TaskEntry) -> Any:
        """All of the entry that decides its results. A file counts by its content."""
        task = self.load(entry)
        recorded = {name: task.config.metadata[name] for name in ("version", "data_sha256", *task.OPTIONS.compared())}
        shots = task.config.num_fewshot
        if shots != 0 and entry.num_fewshot is not None:
            shots = entry.num_fewshot
        documents = min(entry.limit or len(task.docs), len(task.docs))
        return entry.task, recorded, shots or 0, documents, entry.gen_kwargs if task.written else {}


def _refuse_idle_settings(
    path: Path, config: Config, settled: Sequence[TaskEntry], models: Sequence[Candidate], loader: _TaskLoader
) -> None:
    """A task's own setting must have an effect on it, and one for the whole file on some task."""

    def forms(entry: TaskEntry) -> list[Any]:
        names = {model.task_for(entry.task) or entry.task for model in models}
        return [loader.load(entry.model_copy(update={"task": name})) for name in sorted(names)]

    loaded = [forms(entry) for entry in settled]
    scopes: list[tuple[str, Config | TaskEntry, list[Any]]] = [(str(path), config, [*chain(*loaded)])]
    scopes += [(f"{path}, {entry.task}", entry, own) for entry, own in zip(config.tasks, loaded, strict=True)]
    for subject, given, tasks in scopes:
        refuse_unused(subject, given.options, tasks)
        if given.gen_kwargs and not any(task.written for task in tasks):
            raise InputError(f"{subject}: gen_kwargs has no effect, since no task asks for text")
        if given.num_fewshot and not any(task.takes_examples for task in tasks):
            raise InputError(f"{subject}: num_fewshot has no effect, since no task takes examples")


def _problems(config: Config) -> Iterator[str]:
    known = TaskManager(include_defaults=False).all_tasks
    tasks = [entry.task for entry in config.tasks]
    for task in tasks:
        if task not in known:
            yield f"{task!r} is not a task.{suggestion(task, known)} They are {', '.join(known)}"
    for entry in config.models:
        for name in sorted({*(entry.tasks or ())}.difference(tasks)):
            yield f"{entry.model[0]}: {name!r} is not among the file's tasks.{suggestion(name, tasks)}"
    names = [entry.name for entry in config.models if entry.name]
    for name in sorted({name for name in names if names.count(name) > 1}):
        yield f"two entries are named {name!r}. For the seeds of one recipe, give one entry a list as its `model`"


def _list(plan: Sequence[Work], manifest: Path) -> None:
    runs = [
        {"folder": key, "name": work.model.name, "training": work.model.training} for work in plan for key in work.jobs
    ]
    with whole(manifest) as draft:
        draft.write_text(json.dumps({"format": FORMAT, "runs": runs}))


def _evaluate(work: Work, folder: Path) -> bool:
    order = {
        "back_end": work.model.back_end,
        "arguments": work.model.arguments,
        "chat": work.model.chat,
        "jobs": {str(folder / key): job.model_dump() for key, job in work.jobs.items()},
    }
    command = [sys.executable, "-P", "-m", "ce_adapters.runner.worker"]
    status = subprocess.run(command, input=json.dumps(order, default=str).encode(), stdout=2).returncode
    if status < 0:
        print(f"{work.model.label} was killed by signal {-status}. It may have run out of memory", file=sys.stderr)
    return status == 0
