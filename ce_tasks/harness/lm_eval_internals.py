"""All that leans on lm-eval's insides. docs/architecture.md gives the reason for each."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from ce_tasks.errors import InputError


@dataclass(frozen=True)
class Evaluation:
    """What lm-eval's evaluator knows, and does not tell a task."""

    model: Any = None
    """None outside an evaluation."""
    model_arguments: Mapping[str, Any] | None = None
    """None if the caller built the model and did not say how."""
    metadata: Mapping[str, Any] | None = None
    """--metadata with the model's arguments mixed in. None if the caller gave it to a TaskManager alone."""
    cache: Any = None
    """The dictionary of --use_cache."""
    tasks: tuple[Any, ...] = ()
    """All tasks of the run, once they are loaded."""


def current_evaluation() -> Evaluation:
    """Read from the evaluator's frames on the stack. A variable that is not there is an error, never a default."""
    frames: dict[str, Mapping[str, Any]] = {}
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__") == "lm_eval.evaluator":
            frames.setdefault(frame.f_code.co_name, frame.f_locals)
        frame = frame.f_back
    if not frames:
        return Evaluation()

    from lm_eval.api.model import CachingLM
    from lm_eval.utils import simple_parse_args_string

    try:
        model = (frames.get("evaluate") or frames["simple_evaluate"])["lm"]
        tasks = tuple(frames["evaluate"]["eval_tasks"].values()) if "evaluate" in frames else ()
        outer = frames.get("simple_evaluate", {"model_args": None, "metadata": None})
        arguments, metadata = outer["model_args"], outer["metadata"]
    except KeyError as error:
        raise InputError(
            f"lm-eval-concepts cannot run on this version of lm-eval, whose evaluator has no {error}"
        ) from None
    if isinstance(arguments, str):
        arguments = simple_parse_args_string(arguments)
    if isinstance(model, CachingLM):
        return Evaluation(model.lm, arguments, metadata, model.dbdict, tasks)
    return Evaluation(model, arguments, metadata, None, tasks)


def include_folder(manager: ModuleType, folder: Path) -> None:
    """Put a folder on every TaskManager's path, ahead of the user's, whose tasks then win a clash of names."""
    stock = manager.TaskManager.__init__

    @wraps(stock)
    def init(self: Any, verbosity: str | None = None, include_path: Any = None, *args: Any, **kwargs: Any) -> None:
        theirs = include_path if isinstance(include_path, list | tuple) else [include_path]
        paths = [Path(path).resolve() for path in [folder, *theirs] if path]
        stock(self, verbosity, list(dict.fromkeys(paths)), *args, **kwargs)
        self.include_path = include_path

    manager.TaskManager.__init__ = init


def find_includes_in(folder: Path) -> None:
    """Let any task's YAML include a file of the folder by its name. lm-eval looks only beside the including file."""
    from lm_eval.tasks import _yaml_loader

    stock = _yaml_loader.load_yaml
    names = {file.name for file in folder.iterdir()}

    @wraps(stock)
    def load_yaml(path: Any, **arguments: Any) -> Any:
        is_include = arguments.get("_seen") is not None
        if is_include and Path(path).name in names and not Path(path).exists():
            path = folder / Path(path).name
        return stock(path, **arguments)

    _yaml_loader.load_yaml = load_yaml


def print_headline_metrics(utils: ModuleType) -> None:
    """Have lm-eval's table leave out what a task records as `not_printed`. The results themselves keep it all."""
    stock = utils.make_table

    @wraps(stock)
    def make_table(result_dict: Any, *args: Any, **kwargs: Any) -> Any:
        shown = dict(result_dict.get("results", {}))
        for task, config in result_dict.get("configs", {}).items():
            if task in shown and (hidden := (config.get("metadata") or {}).get("not_printed")):
                hidden = {*hidden, *(f"{name}_stderr" for name in hidden)}
                shown[task] = {key: value for key, value in shown[task].items() if key.split(",")[0] not in hidden}
        return stock({**result_dict, "results": shown}, *args, **kwargs)

    utils.make_table = make_table  # type: ignore[attr-defined]


def shorten_errors(command_line: ModuleType, own_names: Callable[[], list[str]]) -> None:
    """End the `lm_eval` command with a message where the user can put it right. Stock tasks keep their tracebacks."""
    stock = command_line.HarnessCLI.execute

    @wraps(stock)
    def execute(self: Any, args: Any) -> None:
        try:
            stock(self, args)
        except Exception as error:
            debugging = "DEBUG" in (getattr(args, "verbosity", None), os.environ.get("LMEVAL_LOG_LEVEL", "").upper())
            if debugging or not (message := _message_for_user(error, args, own_names())):
                raise
            print(f"lm_eval: {message}", file=sys.stderr)
            raise SystemExit(2) from None

    command_line.HarnessCLI.execute = execute


def _message_for_user(error: Exception, args: Any, own_names: list[str]) -> str | None:
    if isinstance(error, InputError):
        return str(error)
    tasks = [name for listed in getattr(args, "tasks", None) or () for name in listed.split(",")]
    named = [*tasks, str(getattr(args, "model", ""))]
    nearest = {name: near[0] for name in named if (near := get_close_matches(name, own_names, 1, cutoff=0.8))}
    functions = {frame.name for frame in traceback.extract_tb(error.__traceback__)}
    if not nearest or "evaluate" in functions:  # Whatever fails once the evaluation has begun may be a fault of ours.
        return None
    hints = [f"For {name}, did you mean {near}?" for name, near in nearest.items() if name != near]
    lines = [line[:300] for line in str(error).strip().splitlines()[:4]]
    return "\n  ".join([f"{type(error).__name__}:", *lines, *hints, "LMEVAL_LOG_LEVEL=DEBUG shows the traceback."])
