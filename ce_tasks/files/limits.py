"""The largest file that is read."""

from pathlib import Path

from ce_tasks.errors import InputError

MAX_FILE_BYTES = 200 * 2**20


def require_size(path: Path, size: int) -> None:
    """`size` is that of the file or, for a compressed one, of its content."""
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
