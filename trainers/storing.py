"""Stores a trained model as one safetensors file with JSON metadata (its `facts`), and caches it."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, Self

from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ce_tasks.errors import InputError, require_format
from ce_tasks.files.atomic import write_atomically


class Stored(Protocol):
    def save(self, path: Path) -> None: ...

    @classmethod
    def load(cls, path: Path) -> Self: ...


def write(path: Path, facts: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    with write_atomically(path) as draft:  # save_file's error for a full disk is no OSError.
        draft.write_bytes(save(tensors, {"facts": json.dumps(facts)}))


def read(path: Path, version: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {})["facts"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    require_format(path, facts["format"], version)
    return facts, tensors


def require_replaceable(path: Path) -> None:
    """Refuse to replace a file that `write` did not make."""
    try:
        with safe_open(path, "pt") as file:
            has_facts = "facts" in (file.metadata() or {})
    except OSError, SafetensorError:
        has_facts = False
    if not has_facts:
        raise InputError(f"{path} is damaged, or another program wrote it. Move it, or choose another --output_dir")


def cached[S: Stored](path: Path, kind: type[S], make: Callable[[], S]) -> S:
    """Load the model at `path`, or make and save it. A concurrent run waits for the first one's result."""
    with FileLock(path.with_suffix(".lock")):
        if path.exists():
            try:
                return kind.load(path)
            except InputError as error:
                logging.getLogger(__name__).warning(f"{error}. It is made again.")
        made = make()
        made.save(path)
        return made
