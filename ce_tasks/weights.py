"""Which weights a name stands for, and whether an adapter's weights all found their place."""

import hashlib
import re
from pathlib import Path
from typing import Any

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


def loaded_weights_hash(model: Any) -> str:
    """The hash of a model's weights as they are in memory, where they may have been edited."""
    import torch

    digest = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        digest.update(name.encode())
        if not tensor.is_meta:
            digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy())
    return digest.hexdigest()


def require_applied(model: Any, adapter: str, revision: str | None = None) -> None:
    """peft only warns of an adapter that does not match, and the base model is then scored under its name."""
    from peft import get_peft_model_state_dict, load_peft_weights

    saved = load_peft_weights(adapter, device="cpu", revision=revision).keys()
    needed = get_peft_model_state_dict(model, save_embedding_layers=False).keys()
    unplaced = {name for name in saved - needed if "lora_" in name}
    if strays := (needed - saved) | unplaced:
        raise InputError(
            f"The adapter {adapter} does not fit the model: {len(strays)} weights differ, as {min(strays)}"
        )


def file_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
