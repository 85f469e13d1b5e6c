"""Registers with lm-eval at the moment it is imported, since 0.4 discovers no plugins.

lm_eval_concepts.pth runs this in every Python process, so it imports only what is already loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_STEPS = {
    "lm_eval.tasks": "add_tasks",
    "lm_eval.models": "add_models",
    "lm_eval.utils": "shorten_table",
    "lm_eval._cli": "shorten_errors",
}
"""The function of `registration` that each module is handed to."""


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _STEPS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None or not hasattr(spec.loader, "exec_module"):
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            try:
                from ce_tasks import registration

                getattr(registration, _STEPS[name])(module)
            except Exception as error:  # No fault of ours may break lm-eval for its other users.
                print(f"lm-eval-concepts could not hook into {name}: {error!r}", file=sys.stderr)

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def install() -> None:
    """Watch for lm-eval's import, unless CE_NO_HOOK is set. A virtual environment runs its .pth files twice."""
    if not os.environ.get("CE_NO_HOOK") and not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
