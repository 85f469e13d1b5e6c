"""Makes our tasks and back ends known to lm-eval."""

from importlib.metadata import distribution
from pathlib import Path
from types import ModuleType

from ce_tasks.harness import lm_eval_internals

_HERE = Path(__file__).parent
TASK_DIR = _HERE / "task_yaml" if (_HERE / "task_yaml").is_dir() else _HERE.parent / "task_yaml"
"""The task declarations: inside the package in a wheel, beside it in a checkout."""


def add_tasks(module: ModuleType) -> None:
    lm_eval_internals.include_folder(module, TASK_DIR)
    lm_eval_internals.find_includes_in(TASK_DIR)


def add_models(module: ModuleType) -> None:
    """Register the back ends of our entry points by name, without importing them."""
    from lm_eval.api.registry import model_registry

    for name, target in _back_ends().items():
        if name not in model_registry:
            model_registry.register(name, target=target)


def shorten_table(module: ModuleType) -> None:
    lm_eval_internals.print_headline_metrics(module)


def shorten_errors(module: ModuleType) -> None:
    lm_eval_internals.shorten_errors(module, lambda: [*(file.stem for file in TASK_DIR.glob("*.yaml")), *_back_ends()])


def _back_ends() -> dict[str, str]:
    entries = distribution("lm-eval-concepts").entry_points.select(group="lm_eval.models")
    return {entry.name: entry.value for entry in entries}
