"""lm-eval's key for --use_cache leaves out the model, so the file is signed, and another model's is refused."""

import inspect
from collections.abc import Mapping
from typing import Any

from lm_eval.api.model import LM

from ce_tasks.errors import InputError
from ce_tasks.files.weights import base_of_adapter, weights_hash
from ce_tasks.harness.model_functions import model_function
from ce_tasks.harness.provenance import NEUTRAL_ARGUMENTS
from ce_tasks.hashing import fingerprint

_OWNER = "lm-eval-concepts owner"
_WEIGHTS = ("pretrained", "peft", "delta", "lora_local_path", "tokenizer")


class OwnsCache(LM):
    """Our back ends sign the file as they get it, whatever the tasks."""

    _given: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        model = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        model._given = dict(zip(names, args, strict=False)) | kwargs
        return model

    def set_cache_hook(self, cache_hook: Any) -> None:
        _claim(cache_hook.dbdict, identity(type(self).__name__, self._given))
        super().set_cache_hook(cache_hook)


def claim_for_stock_model(cache: Any, model: Any, arguments: Mapping[str, Any] | None) -> None:
    """Our tasks sign the file for any other back end. `arguments` are None if the caller built the model."""
    if isinstance(model, OwnsCache):
        return
    back_end = type(model).__name__
    if arguments and all(isinstance(arguments.get(name), str | None) for name in _WEIGHTS):
        _claim(cache, identity(back_end, arguments))
        return
    settings = {
        name: value
        for name, value in vars(model).items()
        if isinstance(value, str | int | float) and name.lstrip("_") not in {*NEUTRAL_ARGUMENTS, "batch_size_per_gpu"}
    }
    network = getattr(model, "model", None)
    if not settings and not hasattr(network, "state_dict"):
        raise InputError(f"--use_cache cannot tell one {back_end} from another. Pass model_args that name this model")
    weights = model_function("weights_in_memory_hash")(network) if hasattr(network, "state_dict") else None
    _claim(cache, fingerprint(back_end, settings, weights))


def identity(back_end: str, arguments: Mapping[str, Any]) -> str:
    """Equal for two runs only if they give the same answers. A model behind an address goes by its name."""
    given = {name: value for name, value in arguments.items() if name not in NEUTRAL_ARGUMENTS and value is not None}
    for name in () if "base_url" in given else given.keys() & _WEIGHTS:
        if not isinstance(given[name], str):
            raise InputError(f"--use_cache needs {name} as a name or a folder, to tell whose answers it holds")
        revision = given.get("tokenizer_revision" if name == "tokenizer" else "revision")
        if name == "pretrained" and (base := base_of_adapter(given[name], revision)):
            given["base of pretrained"] = weights_hash(base)
        given[name] = weights_hash(given[name], revision, given.get("subfolder", ""))
    return fingerprint(back_end, {name: str(value) for name, value in given.items()})


def _claim(cache: Any, owner: str) -> None:
    if len(cache) and cache.get(_OWNER) != owner:
        raise InputError(
            f"--use_cache: {cache.filename} holds the answers of another model, adapter, back end or setting. "
            "Name another file"
        )
    cache[_OWNER] = owner
