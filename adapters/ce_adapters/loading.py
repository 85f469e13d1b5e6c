"""A back end by name, as lm_eval's command line would make it."""

from typing import Any

from lm_eval.api.registry import get_model

from ce_runtime.devices import requested_device


def load(back_end: str, arguments: dict[str, Any]) -> Any:
    """`hf` takes "cuda:0" to mean the CPU where there is no GPU. Its own default, "cuda", fails there."""
    return get_model(back_end).create_from_arg_obj({"device": requested_device() or "cuda:0"} | arguments)
