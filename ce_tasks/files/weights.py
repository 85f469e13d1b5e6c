"""Hashes that identify a model's weights."""

import hashlib
import json
import re
from pathlib import Path

from ce_tasks.errors import InputError
from ce_tasks.hashing import fingerprint

_MODEL_FILE = re.compile(
    r".*\.(safetensors|bin|pt|gguf|model|jinja|py)|.*(config|token|vocab|merges|index).*\.(json|txt)"
)


def weights_hash(name: str, revision: str | None = None, subfolder: str = "") -> str:
    """A hash of a hub model's commit, or of a local model's content, so that retraining in place changes it."""
    from transformers.utils import cached_file

    local = Path(name, subfolder)
    if local.is_dir():
        return fingerprint({file.name: file_hash(file) for file in local.iterdir() if _MODEL_FILE.fullmatch(file.name)})
    if local.is_file():
        return file_hash(local)
    failures = []
    for file in ("config.json", "adapter_config.json", "tokenizer_config.json"):
        try:
            path = cached_file(name, file, revision=revision and str(revision), subfolder=subfolder)
        except OSError as error:
            failures.append(error)
        else:
            # The hub's cache keeps a file at .../<commit>/<subfolder>/<file>.
            depth = 1 + len(Path(subfolder).parts)
            commit_and_subfolder = Path(path).parent.parts[-depth:]
            return fingerprint(commit_and_subfolder)
    raise InputError(f"Cannot load the model {name}: {failures[0]}")


def base_of_adapter(name: str, revision: str | None = None) -> str | None:
    """The base model that an adapter's config names. None if `name` is no adapter."""
    from transformers.utils import find_adapter_config_file

    try:
        file = find_adapter_config_file(name, revision=revision and str(revision))
        return json.loads(Path(file).read_bytes())["base_model_name_or_path"] if file else None
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot load the model {name}: {error}") from None


def file_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
