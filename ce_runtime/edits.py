"""Finds what a caller has added to a model in memory, as knowledge editors do.

Such code may go by a token's place in the batch, or keep a state, so the model must be run just as `hf` runs it.
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from ce_runtime.torch_internals import forward_hooks

_KNOWN_PACKAGES = {
    *("torch", "transformers", "transformers_modules", "kernels", "peft", "accelerate", "bitsandbytes", "ce_runtime")
}
"""transformers_modules holds the code that comes with a model under trust_remote_code."""


def foreign_code(model: Any) -> str | None:
    """A description of the first hook, module or method that is not from a library we know, or None."""
    checked_classes = set()
    for name, module in model.named_modules():
        place = name or "top module"
        if not all(map(_is_known, forward_hooks(module))):
            return f"its {place} has a hook"
        if "forward" in vars(module) and not _is_known(module.forward):
            return f"its {place} has a forward method of its own"
        kind = type(module)
        if kind not in checked_classes and not (_is_known_package(kind.__module__) and _is_known(kind.forward)):
            return f"its {place} is a {kind.__name__} with unknown code"
        checked_classes.add(kind)
    return None


def _is_known(function: Any) -> bool:
    """By where the code was written, since a wrapper copies the names of what it wraps."""
    for layer in _layers(function):
        written_in = getattr(layer, "__globals__", {}).get("__name__", type(layer).__module__)
        if not _is_known_package(written_in):
            return False
    return True


def _layers(function: Any) -> Iterator[Any]:
    """The function, and those that it wraps."""
    if isinstance(function, partial):
        yield from _layers(function.func)
    else:
        yield function
    if hasattr(function, "__wrapped__"):
        yield from _layers(function.__wrapped__)


def _is_known_package(module_name: str) -> bool:
    package = module_name.split(".")[0]
    if package in _KNOWN_PACKAGES:
        return True
    # transformers may fetch GPU kernels from the hub, each of which is a package of its own.
    list_hub_kernels: Any = getattr(sys.modules.get("kernels"), "get_loaded_kernels", list)
    return any(package == kernel.module.__name__ for kernel in list_hub_kernels())
