"""All that leans on lm-eval's insides. docs/architecture.md gives the reason for each."""

import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, wraps
from importlib.metadata import version
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from ce_tasks.errors import InputError, UnsupportedVersion
from ce_tasks.hashing import fingerprint

_LOADING_MODULES = ("lm_eval.tasks", "lm_eval.api.task", "lm_eval.config", "lm_eval._cli", "lm_eval.__main__")
"""These make tasks, and may do so outside an evaluation."""


@dataclass(frozen=True)
class Evaluation:
    """What lm-eval's evaluator knows, and does not tell a task."""

    model: Any = None
    """None outside an evaluation, and while it is being built."""
    model_arguments: Mapping[str, Any] | None = None
    """None if the caller built the model and did not say how."""
    metadata: Mapping[str, Any] | None = None
    """--metadata with the model's arguments mixed in. None if the caller gave it to a TaskManager alone."""
    cache: Any = None
    """The dictionary of --use_cache."""
    tasks: tuple[Any, ...] = ()
    """All tasks of the run, once they are loaded."""
    seed: int = 0
    """The first of --seed."""
    requested_device: object = None

    @property
    def device(self) -> object:
        """Where the model is, if it is in this process, and else what --device or the model's arguments ask for."""
        if transformers_model_of(self.model) is not None:
            return self.model.device
        return (self.model_arguments or {}).get("device") or self.requested_device


def current_evaluation() -> Evaluation:
    """Read from the evaluator's frames on the stack. A variable that is not there is an error, never a default."""
    frames: dict[str, Mapping[str, Any]] = {}
    frame = inspect.currentframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("lm_eval.") and not module.startswith(_LOADING_MODULES):
            # A variable may be there and have no value yet, as `lm` while a back end is being built.
            frames.setdefault(frame.f_code.co_name, dict.fromkeys(frame.f_code.co_varnames) | dict(frame.f_locals))
        frame = frame.f_back
    if not frames:
        return Evaluation()

    from lm_eval.api.model import CachingLM
    from lm_eval.utils import simple_parse_args_string

    try:
        model = (frames.get("evaluate") or frames["simple_evaluate"])["lm"]
        tasks = tuple(frames["evaluate"]["eval_tasks"].values()) if "evaluate" in frames else ()
        outer = frames.get("simple_evaluate", {"model_args": None, "metadata": None, "random_seed": 0, "device": None})
        arguments, metadata, seed = outer["model_args"], outer["metadata"], outer["random_seed"] or 0
        device = outer["device"]
    except KeyError as error:
        raise _unsupported(f"its evaluator has no {error}") from None
    if isinstance(arguments, str):
        arguments = simple_parse_args_string(arguments)
    if isinstance(model, CachingLM):
        return Evaluation(model.lm, arguments, metadata, model.dbdict, tasks, seed, device)
    return Evaluation(model, arguments, metadata, None, tasks, seed, device)


def with_standard_errors(metrics: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Each key of a task's results, with its metric and whether it is that metric's "value" or "stderr".

    lm-eval has no place for a standard error that is not its own. It shows one that is a metric of this name and
    follows the value.
    """
    _require_standard_errors_shown()
    return {key: (name, part) for name in metrics for key, part in ((name, "value"), (f"{name}_stderr", "stderr"))}


@cache
def _require_standard_errors_shown() -> None:
    from lm_eval import evaluator_utils

    task = SimpleNamespace(task_name="trial", aggregation=lambda: {"a": lambda _: 0.5, "a_stderr": lambda _: 0.25})
    try:
        found, _ = evaluator_utils._compute_task_aggregations(task, {("a", "none"): [0], ("a_stderr", "none"): [0]}, 0)
    except (AttributeError, TypeError, ValueError) as error:
        raise _unsupported(f"a trial of its standard errors failed ({error})") from None
    if found.get("a_stderr,none") != 0.25:
        raise _unsupported("it would not show our standard errors")


def with_grammar(settings: Mapping[str, Any], grammar: str) -> dict[str, Any]:
    """A request's settings under a grammar, in the form that a vLLM server takes.

    lm-eval batches requests whose settings differ only inside a dictionary, and gives all of them the first one's. A
    stop string that no answer has keeps grammars apart.
    """
    _require_batches_by_stop_string()
    stops = [*settings["until"], fingerprint(grammar)[:16]]
    return {**settings, "structured_outputs": {"grammar": grammar}, "until": stops}


@cache
def _require_batches_by_stop_string() -> None:
    from lm_eval.models.utils import Collator

    requests = [("prompt", {"until": [stop]}) for stop in "ab"]
    collator = Collator(requests, sort_fn=lambda _: 0, group_by="gen_kwargs", group_fn=lambda request: request[1])
    if len(list(collator.get_batched(n=2))) != 2:
        raise _unsupported("it would decode requests under one another's grammar")


def transformers_model_of(back_end: Any) -> Any:
    """The model that `hf` or a back end built on it runs, or None for any other back end."""
    model = getattr(back_end, "model", None) if _descends_from(back_end, "HFLM") else None
    return model if hasattr(model, "generation_config") and hasattr(model, "modules") else None


def is_completions_server(back_end: Any) -> bool:
    """Whether it is `local-completions` itself. The back ends for OpenAI's own API descend from that."""
    return type(back_end).__name__ == "LocalCompletionsAPI"


def template_arguments(back_end: Any) -> dict[str, Any] | None:
    """The variables with which a stock back end applies its tokenizer's chat template. None if it does otherwise."""
    owner = getattr(getattr(back_end, "apply_chat_template", None), "__qualname__", "").partition(".")[0]
    if owner == "TemplateAPI":
        return {} if back_end.tokenizer_backend == "huggingface" and back_end.tokenized_requests else None
    if owner not in ("HFLM", "VLLM"):
        return None
    arguments = dict(back_end.chat_template_args)
    if back_end.enable_thinking is not None:
        arguments["enable_thinking"] = back_end.enable_thinking
    if getattr(back_end, "hf_chat_template", None):
        arguments["chat_template"] = back_end.hf_chat_template
    return arguments


def _descends_from(back_end: Any, name: str) -> bool:
    """By name, since the class's module would import torch."""
    return any(kind.__name__ == name for kind in type(back_end).__mro__)


def require_methods(back_end: type, *names: str) -> None:
    """Our back ends override private methods of lm-eval's. One that was renamed would silently not be ours."""
    for name in names:
        if not hasattr(back_end, name):
            raise _unsupported(f"its {back_end.__name__} has no {name}")


def _unsupported(finding: str) -> UnsupportedVersion:
    return UnsupportedVersion("lm-eval", version("lm_eval"), finding)


def include_folder(manager: ModuleType, folder: Path) -> None:
    """Put a folder on every TaskManager's path, ahead of the user's, whose tasks then win a clash of names."""
    stock = manager.TaskManager.__init__
    signature = inspect.signature(stock)
    if "include_path" not in signature.parameters:
        raise _unsupported("its TaskManager takes no include_path")

    @wraps(stock)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(self, *args, **kwargs)
        given = bound.arguments.get("include_path")
        theirs = given if isinstance(given, list | tuple) else [given]
        bound.arguments["include_path"] = list(dict.fromkeys(Path(one).resolve() for one in [folder, *theirs] if one))
        stock(*bound.args, **bound.kwargs)
        self.include_path = given

    manager.TaskManager.__init__ = init


def find_includes_in(folder: Path) -> None:
    """Let any task's YAML include a file of the folder by its name. lm-eval looks only beside the including file."""
    from lm_eval.tasks import _yaml_loader

    stock = _yaml_loader.load_yaml
    names = {file.name for file in folder.iterdir()}

    @wraps(stock)
    def load_yaml(path: Any, *args: Any, **arguments: Any) -> Any:
        is_include = arguments.get("_seen") is not None
        if is_include and Path(path).name in names and not Path(path).exists():
            path = folder / Path(path).name
        return stock(path, *args, **arguments)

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
        return stock({**result_dict, "results": shown} if shown else result_dict, *args, **kwargs)

    utils.make_table = make_table  # type: ignore[attr-defined]


def shorten_errors(command_line: ModuleType, own_names: Callable[[], list[str]]) -> None:
    """End the `lm_eval` command with a message where the user can put it right. Stock tasks keep their tracebacks."""

    def shortened(stock: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(stock)
        def step(*args: Any, **kwargs: Any) -> Any:
            try:
                return stock(*args, **kwargs)
            except Exception as error:
                debugging = "DEBUG" in (os.environ.get("LMEVAL_LOG_LEVEL", "").upper(), *sys.argv)
                if debugging or not (message := _message_for_user(error, own_names())):
                    raise
                print(f"lm_eval: {message}", file=sys.stderr)
                raise SystemExit(2) from None

        return step

    for name in ("parse_args", "execute"):
        setattr(command_line.HarnessCLI, name, shortened(getattr(command_line.HarnessCLI, name)))


def _message_for_user(error: Exception, own_names: list[str]) -> str | None:
    if isinstance(error, InputError):
        return str(error)
    named = [word for argument in sys.argv[1:] for word in re.split("[,= ]", argument)]
    nearest = {name: near[0] for name in named if (near := get_close_matches(name, own_names, 1, cutoff=0.85))}
    functions = {frame.name for frame in traceback.extract_tb(error.__traceback__)}
    # Whatever fails once the evaluation has begun may be a fault of ours, but for a setting that transformers refuses.
    if not nearest or ("evaluate" in functions and "_validate_model_kwargs" not in functions):
        return None
    hints = [f"For {name}, did you mean {near}?" for name, near in nearest.items() if name != near]
    lines = [line[:300] for line in str(error).strip().splitlines()[:4]]
    return "\n  ".join([f"{type(error).__name__}:", *lines, *hints, "LMEVAL_LOG_LEVEL=DEBUG shows the traceback."])
