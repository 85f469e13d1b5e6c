"""Which weights a name stands for."""

import hashlib
import re
from pathlib import Path

from ce_tasks.errors import InputError
from ce_tasks.hashing import fingerprint

_OF_A_MODEL = re.compile(
    r".*\.(safetensors|bin|pt|gguf|model|jinja|py)|.*(config|token|vocab|merges|index).*\.(json|txt)"
)


def weights_hash(name: str, revision: str | None = None, subfolder: str = "") -> str:
    """A hub model's commit, or the hash of a folder's content, so that a model retrained in place is another."""
    from transformers.utils import cached_file

    if (folder := Path(name, subfolder)).is_dir():
        return fingerprint(
            {file.name: file_hash(file) for file in folder.iterdir() if _OF_A_MODEL.fullmatch(file.name)}
        )
    if folder.is_file():
        return file_hash(folder)
    failures = []
    for file in ("config.json", "adapter_config.json", "tokenizer_config.json"):
        try:
            path = cached_file(name, file, revision=revision and str(revision), subfolder=subfolder)
        except OSError as error:
            failures.append(error)
        else:
            return fingerprint(Path(path).parts[-2 - len(Path(subfolder).parts) : -1])
    raise InputError(f"Cannot load the model {name}: {failures[0]}")


def file_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
