"""What a model's arguments and its folder say about it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ce_tasks.hashing import fingerprint

TRAINING_RECORD = "enrich_run.json"
NEUTRAL = {
    *("batch_size", "max_batch_size", "device", "token", "hf_token", "trust_remote_code", "parallelize"),
    *("gpu_memory_utilization", "tensor_parallel_size", "data_parallel_size", "enforce_eager", "max_num_seqs"),
    *("key_variable", "num_concurrent", "max_retries", "timeout"),
}
"""Arguments that change how a model is run, and not what it answers."""

WEIGHTS = ("pretrained", "model", "peft", "lora_local_path", "delta")


def training_of(arguments: Mapping[str, Any], date: float = float("inf")) -> dict[str, Any] | None:
    """What trainers.enrich left in the model's folder, unless that was written after `date`."""
    for name in reversed(WEIGHTS):
        if arguments.get(name) and unchanged(str(arguments[name]), date):
            with suppress(OSError, ValueError, KeyError):
                record = json.loads(Path(str(arguments[name]), TRAINING_RECORD).read_bytes())
                settings = record["settings"]
                return {
                    "recipe": fingerprint(settings | {"seed": None}),
                    "seed": settings["seed"],
                    "chat": settings["apply_chat_template"],
                    "concepts": record.get("concepts"),
                }
    return None


def unchanged(folder: str, date: float) -> bool:
    """Whether the folder is there, with no training record later than `date`."""
    record = Path(folder, TRAINING_RECORD)
    try:
        return record.stat().st_mtime <= date if record.exists() else Path(folder).is_dir()
    except OSError:
        return False
