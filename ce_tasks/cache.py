"""Where derived files go, and how any file is written so that no run trusts a part of it."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from uuid import uuid4

import platformdirs

from ce_tasks.errors import InputError

_DRAFTS = f".*.{'[0-9a-f]' * 32}.part"
_ABANDONED_SECONDS = 24 * 3600


def default_dir() -> Path:
    return platformdirs.user_cache_path("lm-eval-concepts")


def cache_dir() -> Path:
    """Apart from CE_DATA_DIR, which may be read-only."""
    return Path(os.environ.get("CE_CACHE_DIR") or default_dir()).expanduser()


def is_draft(name: str) -> bool:
    """Whether `whole` gave a file or folder this name."""
    return fnmatch(name, _DRAFTS)


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A file or folder to write, which takes the name `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for old in path.parent.glob(_DRAFTS):  # What a killed run could not remove.
        with suppress(OSError):
            if old.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                _remove(old)
    draft = path.with_name(f".{path.name}.{uuid4().hex}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        _remove(draft)


@contextmanager
def exclusively(output: Path, lock: Path) -> Iterator[None]:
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
