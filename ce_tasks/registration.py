"""Makes our tasks and back ends known to lm-eval."""

from functools import wraps
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
TASK_DIR = _HERE / "task_yaml" if (_HERE / "task_yaml").is_dir() else _HERE.parent / "task_yaml"
"""The task declarations: inside the package in a wheel, beside it in a checkout."""


def add_tasks() -> None:
    """Put our folder on every TaskManager's path, ahead of the user's, whose tasks then win a clash of names."""
    from lm_eval.tasks.manager import TaskManager

    stock = TaskManager.__init__

    @wraps(stock)
    def init(self: Any, verbosity: str | None = None, include_path: Any = None, *args: Any, **kwargs: Any) -> None:
        theirs = include_path if isinstance(include_path, list | tuple) else [include_path]
        paths = [Path(path).resolve() for path in [TASK_DIR, *theirs] if path]
        stock(self, verbosity, list(dict.fromkeys(paths)), *args, **kwargs)
        self.include_path = include_path

    TaskManager.__init__ = init


def add_models() -> None:
    """Register the back ends of our entry points by name, without importing them."""
    from lm_eval.api.registry import model_registry

    for entry in distribution("lm-eval-concepts").entry_points.select(group="lm_eval.models"):
        if entry.name not in model_registry:
            model_registry.register(entry.name, target=entry.value)
