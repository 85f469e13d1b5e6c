"""What a model's arguments and its folder say about it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ce_tasks.hashing import fingerprint

TRAINING_RECORD = "enrich_run.json"
NEUTRAL_ARGUMENTS = {
    *("batch_size", "max_batch_size", "device", "token", "hf_token", "trust_remote_code", "parallelize"),
    *("gpu_memory_utilization", "tensor_parallel_size", "data_parallel_size", "enforce_eager", "max_num_seqs"),
    *("key_variable", "num_concurrent", "max_retries", "timeout"),
}
"""Arguments that change how a model is run, and not what it answers."""

WEIGHT_ARGUMENTS = ("pretrained", "model", "peft", "lora_local_path", "delta")
"""Arguments that name weights: the base model first, then what is applied to it."""


def read_training(arguments: Mapping[str, Any], date: float = float("inf")) -> dict[str, Any] | None:
    """A summary of the record that trainers.enrich left in the model's folder, unless it is later than `date`."""
    for name in reversed(WEIGHT_ARGUMENTS):
        folder = str(arguments.get(name) or "")
        if folder and is_unchanged_since(folder, date):
            with suppress(OSError, ValueError, KeyError):
                record = json.loads(Path(folder, TRAINING_RECORD).read_bytes())
                settings, base = record["settings"], record.get("base_model", {})
                return {
                    "recipe": fingerprint(settings | {"seed": None}),
                    "seed": settings["seed"],
                    "chat": settings["apply_chat_template"],
                    "concepts": record.get("concepts"),
                    "base": settings.get("model_name_or_path"),
                    "base_sha256": None if "adapter_sha256" in base else base.get("sha256"),
                }
    return None


def is_unchanged_since(folder: str, date: float) -> bool:
    """Whether the folder is there, with no training record later than `date`."""
    record = Path(folder, TRAINING_RECORD)
    try:
        return record.stat().st_mtime <= date if record.exists() else Path(folder).is_dir()
    except OSError:
        return False
