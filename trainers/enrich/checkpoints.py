"""Which of a folder's checkpoints a run can resume from."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open

_STATE = "trainer_state.json"
_NEEDED = ("optimizer*", "scheduler.pt", "rng_state*", "*model*")
"""Trainer would resume without these, and give other weights."""


def last_whole_checkpoint(folder: Path) -> str | None:
    """Later ones that are damaged are removed, or Trainer would keep them in place of those that it writes next."""
    for checkpoint in reversed(_checkpoints(folder)):
        damaged = _damaged_part(checkpoint)
        if damaged is None:
            return str(checkpoint)
        print(f"{checkpoint} has no whole {damaged}, so the run goes back to before it.", file=sys.stderr)
        _remove(checkpoint)
    return None


def has_checkpoints(folder: Path) -> bool:
    return bool(_checkpoints(folder))


def drop_checkpoints(folder: Path) -> None:
    for checkpoint in _checkpoints(folder):
        _remove(checkpoint)


def is_whole(file: Path) -> bool:
    """Whether a file of tensors or JSON can be read to its end."""
    try:
        if file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix == ".safetensors":
            with safe_open(file, "pt"):
                pass
        elif file.suffix in (".pt", ".pth", ".bin"):
            with zipfile.ZipFile(file) as archive:
                return archive.testzip() is None
    except OSError, ValueError, SafetensorError, zipfile.BadZipFile:
        return False
    return True


def _checkpoints(folder: Path) -> list[Path]:
    steps = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*") if path.is_dir()}
    return sorted((path for path, step in steps.items() if step.isdigit()), key=lambda path: int(steps[path]))


def _damaged_part(checkpoint: Path) -> str | None:
    for pattern in (_STATE, *_NEEDED):
        if not any(checkpoint.glob(pattern)):
            return pattern.strip("*")
    return next((file.name for file in sorted(checkpoint.iterdir()) if file.is_file() and not is_whole(file)), None)


def _remove(checkpoint: Path) -> None:
    (checkpoint / _STATE).unlink(missing_ok=True)  # First, so that a part of it never counts as whole.
    shutil.rmtree(checkpoint)
