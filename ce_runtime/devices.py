"""Which device a network runs on, and how much memory is free there."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import psutil
import torch

from ce_tasks.errors import InputError
from ce_tasks.harness.lm_eval_internals import current_evaluation

CPU = torch.device("cpu")
_HARNESS_DEFAULTS = ("cuda", "cuda:0")
"""lm-eval asks for these on any machine, so they cannot be told from no wish at all."""
_SIDE_NETWORK_BYTES = 2 * 2**30
"""Enough to run the sentence encoder, or to train NNP-TDGM."""

_requested: ContextVar[object] = ContextVar("requested device", default=None)


def choose_device(requested: object = None) -> torch.device:
    """By default the machine's accelerator, if it has one. A device that is not there is refused."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if requested is None or str(requested) in _HARNESS_DEFAULTS:
        return torch.device(accelerator.type, 0) if accelerator else CPU
    present = [CPU]
    if accelerator:
        present += [torch.device(accelerator.type, index) for index in range(torch.accelerator.device_count())]
    for device in present:
        if str(requested).lower() in (str(device), device.type, f"{device.type}:{device.index or 0}"):
            return device
    raise InputError(f"There is no device {requested}. This machine has {', '.join(map(str, present))}")


@contextmanager
def using_device(requested: object) -> Iterator[None]:
    """Within this, a command's --device holds for every network."""
    choose_device(requested)
    token = _requested.set(requested)
    try:
        yield
    finally:
        _requested.reset(token)


def requested_device() -> object:
    """The --device of the command or of the evaluation that is running, if there is one."""
    return _requested.get() or current_evaluation().device


def side_device() -> torch.device:
    """The device for the encoder and NNP-TDGM: the command's or the evaluation's, unless the model has filled it."""
    device = choose_device(requested_device())
    if device != CPU and free_memory(device) < _SIDE_NETWORK_BYTES:
        logging.getLogger(__name__).warning(f"{device} is full, so the encoder runs on the CPU.")
        return CPU
    return device


def free_memory(device: torch.device) -> int:
    """The bytes that this process can still allocate, with those that torch's allocator holds unused."""
    if device.type == "cpu":
        return int(psutil.virtual_memory().available + psutil.swap_memory().free)
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    free, _ = torch.accelerator.get_memory_info(device)
    return free + torch.accelerator.memory_reserved(device) - torch.accelerator.memory_allocated(device)
