"""Results folders as stock lm-eval writes them, from scripted models."""

import random

import lm_eval
from conftest import Scripted
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager

from ce_tasks.sememe import kdml
from ce_tasks.sememe.formats import FORMATS


def knowing(skill, seed=0):
    """Its answers get better with `skill`, from 0 to 1."""
    chance = random.Random(seed)

    def answer(request):
        doc, written = request.doc, request.request_type == "generate_until"
        if "target" in doc:
            tree = doc["target"] if chance.random() < skill else chance.choice(doc["examples"])["tree"]
            return FORMATS[doc["format"]].write(kdml.parse(tree)[0])
        item = (doc.get("items") or doc["targets"])[request.idx // (1 if written else 2)]
        score = chance.gauss(2 * skill * (1 if item.get("metaphor", item.get("label") == "positive") else -1), 1)
        return ("Yes" if score > 0 else "No") if written else 0.0 if request.idx % 2 else score

    return Scripted(answer)


def save(folder, model, arguments, tasks, metadata=None, log_samples=True, back_end="hf", include_path=None, **flags):
    """Returns the results file."""
    arguments = arguments if isinstance(arguments, dict) else {"pretrained": arguments}
    before = set(folder.rglob("results_*.json"))
    tracker = EvaluationTracker(str(folder))
    manager = TaskManager(include_path=include_path, include_defaults=False, metadata=metadata)
    results = lm_eval.simple_evaluate(
        model, arguments, tasks, task_manager=manager, evaluation_tracker=tracker, **flags
    )
    results["config"]["model"] = back_end
    samples = results.pop("samples")
    tracker.save_results_aggregated(results, samples)
    for task in tasks * log_samples:
        tracker.save_results_samples(task, samples[task])
    [file] = set(folder.rglob("results_*.json")) - before
    return file
