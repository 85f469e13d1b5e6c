"""Runs what is not done yet, and lists the results for the leaderboard."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ce_tasks.errors import InputError, refuse
from ce_tasks.files.atomic import lock_output, write_atomically
from ce_tasks.leaderboard.outputs import find_results_folder, require_safe_to_replace
from ce_tasks.leaderboard.publishing import publish
from ce_tasks.leaderboard.runs import FORMAT, MANIFEST, RUNS, read_manifest
from lm_eval_concepts.commands.run.planning import Work, plan_work
from lm_eval_concepts.commands.run.worker import finished

_STDERR = 2
"""The file descriptor. A worker prints there, so that standard output has only the tables."""


def run(config: Path, output: Path, third_party_text: bool = True) -> bool:
    """Whether every model finished. The leaderboard has all that did."""
    require_safe_to_replace(output)
    plan = plan_work(config)
    results = find_results_folder(output) if third_party_text else _move_results_out(output)
    if (results / MANIFEST).exists():
        _require_our_manifest(results / MANIFEST)
    folder = results / RUNS
    remaining = [_drop_finished_jobs(work, folder) for work in plan]
    _require_api_keys(config, remaining)
    with lock_output(output, folder / ".lock"):
        _write_manifest(plan, results / MANIFEST)
        failed = _evaluate_all(remaining, folder)
        try:
            publish(results, output, third_party_text)
        finally:
            if failed:
                print(
                    f"These failed, for the reasons above, and are tried again next time: {', '.join(failed)}",
                    file=sys.stderr,
                )
    return not failed


def _drop_finished_jobs(work: Work, folder: Path) -> Work:
    return Work(work.model, {key: job for key, job in work.jobs.items() if not finished(folder / key)})


def _require_api_keys(config: Path, remaining: Sequence[Work]) -> None:
    variables = [work.model.arguments.get("key_variable") for work in remaining if work.jobs]
    unset = [variable for variable in variables if variable and not os.environ.get(variable)]
    refuse(config, [f"the environment variable {variable} holds no API key" for variable in unset])


def _move_results_out(output: Path) -> Path:
    """The samples hold every item's text, so they leave a folder that is to be published."""
    results = find_results_folder(output, outside=True)
    if (output / MANIFEST).exists():
        _require_our_manifest(output / MANIFEST)
        with lock_output(output, output / RUNS / ".lock"):
            if (results / RUNS).exists():
                raise InputError(f"Both {output} and {results} hold results. Remove the {RUNS} folder of one")
        results.mkdir(exist_ok=True)
        for name in (RUNS, MANIFEST):
            (output / name).rename(results / name)
    return results


def _require_our_manifest(file: Path) -> None:
    """A damaged one of ours is written again. Another program's file of that name is not replaced."""
    opening = b'{"format": '
    starts_like_ours = opening.startswith(file.read_bytes()[: len(opening)])  # Ours may be cut at any byte.
    if not starts_like_ours:
        read_manifest(file)  # It raises an error unless the file is a manifest after all.


def _write_manifest(plan: Sequence[Work], manifest: Path) -> None:
    runs = []
    for work in plan:
        model = {"name": work.model.name, "training": work.model.training, "weights": work.hash_weights()}
        runs += [{"folder": key, **model} for key in work.jobs]
    with write_atomically(manifest) as draft:
        draft.write_text(json.dumps({"format": FORMAT, "runs": runs}))


def _evaluate_all(remaining: Sequence[Work], folder: Path) -> list[str]:
    """Returns the labels of the models that failed."""
    failed = []
    for number, work in enumerate(remaining, 1):
        tasks = ", ".join(job.task for job in work.jobs.values()) or "already done"
        print(f"[{number}/{len(remaining)}] {work.model.label} on {work.model.back_end}: {tasks}", file=sys.stderr)
        if work.jobs and not _evaluate(work, folder):
            failed.append(work.model.label)
    return failed


def _evaluate(work: Work, folder: Path) -> bool:
    """Run one model's jobs in a process of their own, and say whether all succeeded."""
    order = {
        "back_end": work.model.back_end,
        "arguments": work.model.arguments,
        "chat": work.model.chat,
        "jobs": {str(folder / key): job.model_dump() for key, job in work.jobs.items()},
    }
    command = [sys.executable, "-P", "-m", "lm_eval_concepts.commands.run.worker"]
    status = subprocess.run(command, input=json.dumps(order, default=str).encode(), stdout=_STDERR).returncode
    if status < 0:
        print(f"{work.model.label} was killed by signal {-status}. It may have run out of memory", file=sys.stderr)
    return status == 0
