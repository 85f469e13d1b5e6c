"""A checksum that identifies a loaded model."""

import hashlib
from typing import Any

import torch


def weights_in_memory_hash(model: Any) -> str:
    """The SHA-256 of the current weights, which may have been edited since they were loaded."""
    digest = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        digest.update(name.encode())
        if not tensor.is_meta:
            digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy())
    return digest.hexdigest()
