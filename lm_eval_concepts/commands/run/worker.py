"""One model's process. It reads its order as JSON from standard input."""

import json
import shutil
import sys
import traceback
from pathlib import Path
from typing import Any

import lm_eval
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from safetensors import SafetensorError

from ce_adapters.loading import load
from ce_runtime.torch_internals import report_environment_once
from ce_tasks.errors import InputError, exit_status
from ce_tasks.files.atomic import write_atomically
from ce_tasks.leaderboard.runs import read_file
from ce_tasks.leaderboard.samples import read_samples
from lm_eval_concepts.commands.run.config import TaskEntry


def finished(folder: Path) -> bool:
    """Whether it holds results with samples that give them."""
    try:
        runs = [run for file in folder.glob("results_*.json") for run in read_file(file, {})[0]]
        for run in runs:
            read_samples(run)
    except InputError:
        return False
    return bool(runs)


def evaluate(order: dict[str, Any]) -> int:
    """The number of tasks that failed. Each one's results are saved as soon as they are there."""
    try:
        model = load(order["back_end"], order["arguments"])
    except (TypeError, ValueError) as error:  # Such as for an argument that the back end does not take.
        raise InputError(f"{order['back_end']} cannot load the model: {error}") from None
    report_environment_once()
    failed = 0
    for folder, job in order["jobs"].items():
        try:
            _evaluate_task(model, order, TaskEntry(**job), Path(folder))
        except Exception as error:
            known = isinstance(error, InputError | OSError)
            print(f"ce-eval: {error}" if known else traceback.format_exc(), file=sys.stderr)
            failed += 1
    return failed


def _evaluate_task(model: Any, order: dict[str, Any], job: TaskEntry, folder: Path) -> None:
    with write_atomically(folder) as draft:
        tracker = EvaluationTracker(str(draft / "results.json"))
        results = lm_eval.simple_evaluate(
            model,
            order["arguments"],
            tasks=[job.task],
            task_manager=TaskManager(include_defaults=False, metadata=order["arguments"] | job.options),
            num_fewshot=job.num_fewshot,
            limit=job.limit,
            gen_kwargs=job.gen_kwargs or None,
            apply_chat_template=order["chat"],
            evaluation_tracker=tracker,
        )
        results["config"]["model"] = order["back_end"]
        samples = results.pop("samples")
        tracker.save_results_aggregated(results, samples)
        tracker.save_results_samples(job.task, samples[job.task])
        if not finished(draft):  # lm-eval only warns when it cannot write.
            raise InputError(f"The results of {job.task} could not be saved in {folder.parent}. Is the disk full?")
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(exit_status("ce-eval", lambda: min(evaluate(json.load(sys.stdin)), 1), SafetensorError))
