"""The routes by which lm-eval hands a task its settings: the task's YAML, and --metadata."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from lm_eval.api.task import ConfigurableTask

from ce_tasks.errors import InputError, refuse, suggestion
from ce_tasks.harness.lm_eval_internals import Evaluation
from ce_tasks.harness.options import Options, refuse_unused
from ce_tasks.harness.prompting import WINDOW_ARGUMENTS
from ce_tasks.harness.provenance import NEUTRAL_ARGUMENTS

_OUR_KEYS = ("class", "fixed_options", "written_form", "dataset_kwargs")
STOCK_KEYS = ("task", "task_alias", "output_type", "num_fewshot", "generation_kwargs", "metadata", "repeats")
"""The keys of lm-eval's YAML that have an effect on our tasks."""


def refuse_idle_keys(config: Mapping[str, Any]) -> None:
    """Of a task's YAML."""
    known = [*_OUR_KEYS, *STOCK_KEYS]
    if config.get("output_type") != "generate_until":
        known.remove("generation_kwargs")
    problems = [f"{key} has no effect on this task.{suggestion(key, known)}" for key in config if key not in known]
    for key in ("dataset_kwargs", "generation_kwargs"):
        if not isinstance(config.get(key), dict | None):
            problems.append(f"{key} must have lines of the form `name: value`")
    if config.get("output_type") not in ("loglikelihood", "generate_until"):
        problems.append("output_type is loglikelihood or generate_until")
    refuse(f"The YAML of {config['task']}", problems)


@dataclass(frozen=True)
class Metadata:
    """What lm-eval gives a task as one dictionary: its YAML's metadata, --metadata and the model's arguments."""

    values: Mapping[str, Any]
    options: type[Options]

    def for_tasks(self, evaluation: Evaluation) -> dict[str, Any]:
        """Without the model's arguments."""
        parameters = _constructor_parameters(type(evaluation.model))
        arguments = evaluation.model_arguments or {}

        def is_the_models(key: str, value: Any) -> bool:
            if key in self.options.model_fields:
                return key in parameters and key in arguments and arguments[key] == value
            if key in arguments or key in WINDOW_ARGUMENTS:
                return True
            # Whoever built the TaskManager may have mixed in arguments that the evaluator was not told of.
            return evaluation.metadata is None and key in {*NEUTRAL_ARGUMENTS, *parameters}

        return {key: value for key, value in self.values.items() if not is_the_models(key, value)}

    def refuse_unused(self, evaluation: Evaluation, our_tasks: Sequence[Any]) -> None:
        """A key may be meant for any task of the run."""
        for_run = evaluation.metadata or {}
        if "version" in for_run:
            raise InputError("--metadata cannot choose a version. A release has one version of each task")
        if lost := sorted(for_run.keys() & self.options.model_fields.keys() - self.values.keys()):
            raise InputError(f"lm-eval ignores `metadata` beside a `task_manager`. Give {lost[0]} to the TaskManager")
        given = self.for_tasks(evaluation).keys() - {"version", "config_source"}
        if any(_reads_metadata(task) for task in evaluation.tasks if task not in our_tasks):
            known = [name for task in our_tasks for name in task.metadata.options.model_fields]
            given = {name for name in given if get_close_matches(name, known, cutoff=0.8)}
        # A key of this task's own YAML never reached the others.
        refuse_unused("--metadata", given, [task for task in our_tasks if given <= task.metadata.values.keys()])


def _constructor_parameters(kind: type) -> set[str]:
    """The named arguments of a class and its bases."""
    constructors = (vars(base)["__init__"] for base in kind.__mro__[:-1] if "__init__" in vars(base))
    return {name for constructor in constructors for name in inspect.signature(constructor).parameters}


def _reads_metadata(task: Any) -> bool:
    """Whether a task that is not ours is handed --metadata."""
    return type(task) is not ConfigurableTask or task.config.custom_dataset is not None
