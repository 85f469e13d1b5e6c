"""How any file is written, so that no run reads a part of it and no two runs write it at once."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from uuid import uuid4

from ce_tasks.errors import InputError

_DRAFTS = f".*.{'[0-9a-f]' * 32}.part"
_ABANDONED_SECONDS = 24 * 3600


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """A file or folder to write, which takes the name `path` only once it is complete."""
    with draft_for(path) as draft:
        yield draft
        draft.replace(path)


@contextmanager
def draft_for(path: Path) -> Iterator[Path]:
    """A hidden name beside `path`. Whatever still has that name afterwards is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_drafts(path.parent, _ABANDONED_SECONDS)
    draft = path.with_name(f".{path.name}.{uuid4().hex}.part")
    try:
        yield draft
    finally:
        _remove(draft)


def is_draft(name: str) -> bool:
    return fnmatch(name, _DRAFTS)


def remove_drafts(folder: Path, older_than_seconds: float) -> None:
    """Those that a killed run could not remove."""
    for draft in folder.glob(_DRAFTS):
        with suppress(OSError):
            if draft.stat().st_mtime <= time.time() - older_than_seconds:
                _remove(draft)


@contextmanager
def lock_output(output: Path, lock: Path) -> Iterator[None]:
    """Refuse a second run that would write the same output."""
    from filelock import FileLock, Timeout

    if lock.is_file() and lock.stat().st_size:  # Locking would empty it.
        raise InputError(f"{lock} is in the way of this command's lock. Move it, or choose another output")
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {output}") from None
    with held:
        yield


def _remove(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    draft.unlink(missing_ok=True)
