"""Checks everything, runs what is not done yet, and lists the results for the leaderboard."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lm_eval.tasks import TaskManager

from ce_adapters.runner.candidates import Candidate, candidate
from ce_adapters.runner.config import Config, ModelEntry, TaskEntry, read_config
from ce_adapters.runner.worker import finished
from ce_tasks.cache import exclusively, whole
from ce_tasks.errors import InputError, refuse
from ce_tasks.hashing import fingerprint
from ce_tasks.leaderboard.families import family
from ce_tasks.leaderboard.publishing import publish, require_ours
from ce_tasks.leaderboard.runs import FORMAT, MANIFEST, RUNS
from ce_tasks.options import FILES, ConceptOptions, SememeOptions


@dataclass(frozen=True)
class Work:
    model: Candidate
    jobs: dict[str, TaskEntry]
    """By the name of the folder for their results, which is made from all that decides them."""


def run(config: Path, output: Path, third_party_text: bool = True) -> bool:
    """Whether every model finished. The leaderboard has all that did."""
    require_ours(output)
    plan = _plan(config)
    folder = output / RUNS
    left = [
        Work(work.model, {key: job for key, job in work.jobs.items() if not finished(folder / key)}) for work in plan
    ]
    keys = (work.model.arguments.get("key_variable") for work in left if work.jobs)
    refuse(
        config, [f"the environment variable {key} holds no API key" for key in keys if key and not os.environ.get(key)]
    )
    with exclusively(output, folder / ".lock"):
        _list(plan, output / MANIFEST)
        failed = []
        for number, work in enumerate(left, 1):
            tasks = ", ".join(job.task for job in work.jobs.values()) or "already done"
            print(f"[{number}/{len(left)}] {work.model.label} on {work.model.back_end}: {tasks}", file=sys.stderr)
            if work.jobs and not _evaluate(work, folder):
                failed.append(work.model.label)
        try:
            publish(output, output, third_party_text)
        finally:
            if failed:
                print(
                    f"These failed, for the reasons above, and are tried again next time: {', '.join(failed)}",
                    file=sys.stderr,
                )
    return not failed


def _plan(path: Path) -> list[Work]:
    config, home = read_config(path), path.absolute().parent
    tasks = [_located(config.settled(task), home) for task in config.tasks]
    problems = list(_problems(config, tasks))
    refuse(path, problems)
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
            problems += [f"{name}: {model.back_end} can answer none of its tasks"] * (not chosen[-1][1])
    refuse(path, problems)
    if config.baselines:
        everything = [task for _, own in chosen for task in own]
        others = [one for one in chosen if one[0].back_end != "ce-baseline"]
        chosen = [(candidate(ModelEntry(model=["ce-baseline"]), "ce-baseline", home), everything), *others]
    recorded = cache(_recorded)
    return [
        Work(
            model,
            {fingerprint(model.identity, model.chat, recorded(task.model_dump_json()))[:16]: task for task in own},
        )
        for model, own in chosen
    ]


def _located(task: TaskEntry, home: Path) -> TaskEntry:
    files = {name: str(home / Path(str(task.options[name])).expanduser()) for name in FILES if task.options.get(name)}
    return task.model_copy(update={"options": task.options | files})


def _problems(config: Config, tasks: Sequence[TaskEntry]) -> Iterator[str]:
    known = [name for name in TaskManager(include_defaults=False).all_tasks if family(name)]
    options = {*ConceptOptions.model_fields, *SememeOptions.model_fields}
    for task in tasks:
        if task.task not in known:
            yield f"{task.task!r} is not a task. They are {', '.join(known)}"
    for name in sorted({name for task in tasks for name in task.options} - options):
        yield f"{name!r} is not an option. They are {', '.join(sorted(options))}"
    for entry in config.models:
        for name in sorted({*(entry.tasks or ())} - {task.task for task in tasks}):
            yield f"{entry.model[0]}: {name!r} is not among the file's tasks"
    names = [entry.name for entry in config.models if entry.name]
    for name in sorted({name for name in names if names.count(name) > 1}):
        yield f"two entries are named {name!r}. For the seeds of one recipe, give one entry a list as its `model`"


def _recorded(job: str) -> Any:
    """Loading the task checks its options and data. A file counts by its content."""
    task = TaskEntry.model_validate_json(job)
    own = TaskManager(include_defaults=False, metadata=task.options).load([task.task])["tasks"][task.task]
    metadata = {name: value for name, value in own.config.metadata.items() if name not in FILES}
    shots = own.config.num_fewshot
    shots = shots or 0 if task.num_fewshot is None or shots == 0 else task.num_fewshot
    return task.task, metadata, shots, min(task.limit or len(own.docs), len(own.docs)), own.written and task.gen_kwargs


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
