"""From a config's entry to a back end and its arguments. Nothing here loads weights."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import lm_eval.models  # noqa: F401
import torch
from lm_eval.api.registry import model_registry
from transformers.utils import find_adapter_config_file

from ce_adapters.presets import PRESETS, HostedModel, OpenModel, chat_url
from ce_tasks.errors import InputError, suggestion
from ce_tasks.files.weights import weights_hash
from ce_tasks.harness.cache_owner import identity
from ce_tasks.harness.provenance import TRAINING_RECORD, training_of
from lm_eval_concepts.commands.run.config import ModelEntry

_SERVES = {"ce-probe": "vua", "ce-tdgm": "sememe"}
"""The back ends that were made for one benchmark."""
_PROMPTLESS = ("ce-baseline", *_SERVES)
_CHAT_APIS = ("ce-api", "local-chat-completions", "openai-chat-completions")
_SECRET = re.compile(r"(^|_)(token|api_?key|secret|password|header)s?$", re.IGNORECASE)


@dataclass(frozen=True)
class Candidate:
    label: str
    name: str | None
    """The row's, if the config gives one."""
    back_end: str
    arguments: dict[str, Any]
    chat: bool
    identity: str
    training: dict[str, Any] | None

    def task_for(self, task: Any) -> str | None:
        """The name of the form of a loaded task that the back end can answer, if there is one."""
        benchmark = task.BENCHMARK
        if _SERVES.get(self.back_end, benchmark.name) != benchmark.name:
            return None
        if self.back_end == "ce-baseline" and not benchmark.has_baseline:
            return None
        name: str | None = task.written_form if self.back_end in _CHAT_APIS else task.config.task
        return name


def candidate(entry: ModelEntry, model: str, home: Path) -> Candidate:
    """`home` is the folder that paths are relative to."""
    if secrets := [name for name in entry.args if _SECRET.search(name) and not isinstance(entry.args[name], bool)]:
        raise InputError(f"{secrets[0]} would be written to the results. Use HF_TOKEN, or key_variable for an API")
    if bool(entry.base_url) != bool(entry.key_variable):
        raise InputError("an API needs both base_url and key_variable")
    preset = None if entry.base_url else PRESETS.get(model.lower())
    arguments: dict[str, Any] = {}
    if model in ("ce-baseline", "ce-tdgm") and not entry.base_url:
        back_end = model
    elif isinstance(preset, HostedModel):
        back_end, arguments = "ce-api", preset.arguments()
    elif entry.base_url:
        back_end = "ce-api"
        arguments = {"model": model, "base_url": chat_url(entry.base_url), "key_variable": entry.key_variable}
    else:
        gpu = torch.cuda.is_available()
        back_end = entry.back_end or ("ce-vllm" if gpu and find_spec("vllm") else "ce-hf")
        arguments = (
            _weights(preset.model if preset else model, home)
            if back_end != "ce-tdgm"
            else {"pretrained": _place(model, home)}
        )
        if back_end == "vllm" and "peft" in arguments:
            raise InputError("an adapter needs ce-vllm in place of vllm")
        if back_end in ("hf", "ce-hf") and not gpu:
            arguments["dtype"] = "float32"  # Most CPUs are several times slower in bfloat16.
        if back_end in ("vllm", "ce-vllm") and preset:
            arguments["max_model_len"] = preset.max_length
    if back_end not in model_registry:
        raise InputError(f"{back_end!r} is not a back end.{suggestion(back_end, model_registry.keys())}")
    if entry.back_end not in (None, back_end):
        raise InputError(f"it runs on {back_end}, so it cannot take back_end: {entry.back_end}")
    if entry.chat is not None and (back_end in _PROMPTLESS or (back_end in _CHAT_APIS and not entry.chat)):
        raise InputError(f"`chat` has no effect on {back_end}")
    if back_end == "ce-baseline" and entry.args:
        raise InputError("it takes no `args`")
    arguments |= {name: _place(one, home) if name in ("peft", "tokenizer") else one for name, one in entry.args.items()}
    training = training_of(arguments)
    if "peft" in arguments:
        _require_same_base(arguments["pretrained"], arguments["peft"])
    usual = preset.chat if isinstance(preset, OpenModel) else bool(training and training["chat"])
    chat = back_end in _CHAT_APIS or (back_end not in _PROMPTLESS and (usual if entry.chat is None else entry.chat))
    name = entry.name or (entry.model[0] if len(entry.model) > 1 and not training else None)
    return Candidate(model, name, back_end, arguments, chat, identity(back_end, arguments), training)


def _require_same_base(base: str, adapter: str) -> None:
    """A folder may have been given other weights since the adapter was trained on it."""
    with suppress(OSError, json.JSONDecodeError, KeyError):
        trained_on = json.loads(Path(adapter, TRAINING_RECORD).read_bytes())["base_model"]
        if trained_on["is_folder"] and Path(base).is_dir() and trained_on["sha256"] != weights_hash(base):
            raise InputError(f"it was trained on other weights than those that {base} holds now")


def _place(name: str, home: Path) -> str:
    """A folder's full path. Anything else that could be a hub name stays."""
    path = home / Path(name).expanduser()
    if path.exists():
        return str(path.resolve())
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise InputError(f"there is no folder {path}")
    return name


def _weights(model: str, home: Path) -> dict[str, Any]:
    """An adapter brings the name of its base."""
    name = _place(model, home)
    try:
        file = find_adapter_config_file(name)
        base = file and json.loads(Path(file).read_bytes())["base_model_name_or_path"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"it cannot be loaded: {error}") from None
    if Path(name).is_dir() and not base and not Path(name, "config.json").exists():
        raise InputError(f"{name} holds no model, or its training has not finished")
    return {"pretrained": _place(base, home), "peft": name} if base else {"pretrained": name}
