"""Runs what is not done yet, and lists the results for the leaderboard."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ce_tasks.errors import InputError, refuse
from ce_tasks.files.atomic import lock_output, write_atomically
from ce_tasks.leaderboard.outputs import require_ours, results_folder
from ce_tasks.leaderboard.publishing import publish
from ce_tasks.leaderboard.runs import FORMAT, MANIFEST, RUNS, read_manifest
from lm_eval_concepts.commands.run.planning import Work, plan_work
from lm_eval_concepts.commands.run.worker import finished


def run(config: Path, output: Path, third_party_text: bool = True) -> bool:
    """Whether every model finished. The leaderboard has all that did."""
    require_ours(output)
    plan = plan_work(config)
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
    with lock_output(output, folder / ".lock"):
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
        with lock_output(output, output / RUNS / ".lock"):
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


def _list(plan: Sequence[Work], manifest: Path) -> None:
    runs = [
        {"folder": key, "name": work.model.name, "training": work.model.training} for work in plan for key in work.jobs
    ]
    with write_atomically(manifest) as draft:
        draft.write_text(json.dumps({"format": FORMAT, "runs": runs}))


def _evaluate(work: Work, folder: Path) -> bool:
    order = {
        "back_end": work.model.back_end,
        "arguments": work.model.arguments,
        "chat": work.model.chat,
        "jobs": {str(folder / key): job.model_dump() for key, job in work.jobs.items()},
    }
    command = [sys.executable, "-P", "-m", "lm_eval_concepts.commands.run.worker"]
    status = subprocess.run(command, input=json.dumps(order, default=str).encode(), stdout=2).returncode
    if status < 0:
        print(f"{work.model.label} was killed by signal {-status}. It may have run out of memory", file=sys.stderr)
    return status == 0
