"""From a config's entry to a back end and its arguments. Nothing here loads weights."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import lm_eval.models  # noqa: F401
import torch
from lm_eval.api.registry import get_model, model_registry

from ce_adapters.presets import PRESETS, HostedModel, OpenModel, chat_url
from ce_runtime.chat_tuning import is_tuned_for_chat
from ce_runtime.loading import Checkpoint
from ce_tasks.errors import InputError, suggestion
from ce_tasks.files.weights import base_of_adapter, weights_hash
from ce_tasks.harness.cache_owner import identity
from ce_tasks.harness.provenance import TRAINING_RECORD, read_training
from ce_tasks.leaderboard.models import Weights
from lm_eval_concepts.commands.run.config import ModelEntry

_PROMPTLESS = ("ce-baseline", "ce-probe", "ce-tdgm")
_CHAT_APIS = ("ce-api", "local-chat-completions", "openai-chat-completions")
_ONLY_FOR_HF = {"device", "parallelize", "load_in_4bit", "load_in_8bit"}
_SECRET = re.compile(
    r"^token$|(^|_)(hf|hub|auth|access|api|bearer|session)_?token$|(^|_)(api_?key|secret|password|header)s?$",
    re.IGNORECASE,
)
"""Not the tokens of a vocabulary, as in think_end_token or max_num_batched_tokens."""


@dataclass(frozen=True)
class Candidate:
    label: str
    name: str | None
    """The name of its row on the leaderboard, if the config gives one."""
    back_end: str
    arguments: dict[str, Any]
    chat: bool
    identity: str
    training: dict[str, Any] | None
    chat_is_free: bool
    """Whether `chat` is only a default, which neither the entry, the back end nor a training run has fixed."""

    def task_for(self, task: Any) -> str | None:
        """The task to run in place of this loaded one: itself, its written form for a chat API, or none."""
        if self.back_end in _PROMPTLESS and task.BENCHMARK.name not in get_model(self.back_end).BENCHMARKS:
            return None
        name: str | None = task.written_form if self.back_end in _CHAT_APIS else task.config.task
        return name


def make_candidate(entry: ModelEntry, model: str, home: Path) -> Candidate:
    """`model` is one of the entry's models, and `home` is the folder that paths are relative to."""
    _require_safe_credentials(entry)
    preset = None if entry.base_url else PRESETS.get(model.lower())
    back_end, arguments = _choose_back_end(entry, model, preset, home)
    _require_entry_fits(entry, back_end)
    for argument, value in entry.args.items():
        arguments[argument] = _resolve_path(value, home) if argument in ("peft", "tokenizer") else value
    training = read_training(arguments)
    if "peft" in arguments:
        _require_same_base(arguments["pretrained"], arguments["peft"])
    chat = _uses_chat_template(entry, back_end, arguments, preset, training)
    # Several models are the seeds of one row. Without training records to show that, a common name must.
    needs_common_name = len(entry.model) > 1 and not training
    name = entry.name or (entry.model[0] if needs_common_name else None)
    chat_is_free = entry.chat is None and not training and back_end not in (*_CHAT_APIS, *_PROMPTLESS)
    return Candidate(model, name, back_end, arguments, chat, identity(back_end, arguments), training, chat_is_free)


def match_taught_models(model: Candidate, others: Sequence[Candidate]) -> Candidate:
    """An untrained model is asked as those that were taught from it are, or a template's gain would pass for theirs."""
    if not model.chat_is_free or "peft" in model.arguments:
        return model
    weights = Weights((model.arguments["pretrained"],))
    taught = [one for one in others if one.training and weights.is_same_as(Weights((one.training["base"] or "",)))]
    choices = {one.chat for one in taught}
    return replace(model, chat=choices.pop()) if len(choices) == 1 else model


def _require_safe_credentials(entry: ModelEntry) -> None:
    for name, value in entry.args.items():
        if _SECRET.search(name) and not isinstance(value, bool):
            raise InputError(f"{name} would be written to the results. Use HF_TOKEN, or key_variable for an API")
    if bool(entry.base_url) != bool(entry.key_variable):
        raise InputError("an API needs both base_url and key_variable")


def _choose_back_end(
    entry: ModelEntry, model: str, preset: OpenModel | HostedModel | None, home: Path
) -> tuple[str, dict[str, Any]]:
    """The back end, and its arguments before the entry's own are added."""
    if entry.base_url:
        return "ce-api", {"model": model, "base_url": chat_url(entry.base_url), "key_variable": entry.key_variable}
    if model in ("ce-baseline", "ce-tdgm"):
        return model, {}
    if isinstance(preset, HostedModel):
        return "ce-api", preset.arguments()
    if entry.back_end == "ce-tdgm":
        return "ce-tdgm", {"pretrained": _resolve_path(model, home)}

    has_gpu = torch.cuda.is_available()
    arguments = _find_weights(preset.model if preset else model, home)
    is_qlora = "peft" in arguments and _was_trained_on_4_bits(arguments["peft"])
    suits_vllm = has_gpu and find_spec("vllm") and not is_qlora and not entry.args.keys() & _ONLY_FOR_HF
    back_end = entry.back_end or ("ce-vllm" if suits_vllm else "ce-hf")
    if back_end == "ce-hf" and is_qlora:
        arguments["load_in_4bit"] = True
    if back_end == "hf" and "peft" in arguments and Path(arguments["peft"], "tokenizer_config.json").exists():
        arguments["tokenizer"] = arguments["peft"]
    if back_end == "vllm" and "peft" in arguments:
        raise InputError("an adapter needs ce-vllm in place of vllm")
    if back_end in ("hf", "ce-hf") and not has_gpu:
        arguments["dtype"] = "float32"  # Most CPUs are several times slower in bfloat16.
    if back_end in ("vllm", "ce-vllm") and preset:
        arguments["max_model_len"] = preset.max_length
    return back_end, arguments


def _require_entry_fits(entry: ModelEntry, back_end: str) -> None:
    """Refuse an unknown back end, and settings that this one would ignore."""
    if back_end not in model_registry:
        raise InputError(f"{back_end!r} is not a back end.{suggestion(back_end, model_registry.keys())}")
    if entry.back_end not in (None, back_end):
        raise InputError(f"it runs on {back_end}, so it cannot take back_end: {entry.back_end}")
    if (back_end in _PROMPTLESS and entry.chat is not None) or (back_end in _CHAT_APIS and entry.chat is False):
        raise InputError(f"`chat` has no effect on {back_end}")
    if back_end == "ce-baseline" and entry.args:
        raise InputError("it takes no `args`")


def _uses_chat_template(
    entry: ModelEntry,
    back_end: str,
    arguments: dict[str, Any],
    preset: OpenModel | HostedModel | None,
    training: dict[str, Any] | None,
) -> bool:
    if back_end in _CHAT_APIS:
        return True
    if back_end in _PROMPTLESS:
        return False
    if entry.chat is not None:
        return entry.chat
    if isinstance(preset, OpenModel):
        return preset.chat
    if training:
        return bool(training["chat"])
    return is_tuned_for_chat(Checkpoint(arguments["pretrained"], arguments.get("peft"), arguments.get("revision")))


def _require_same_base(base: str, adapter: str) -> None:
    """A folder may have been given other weights since the adapter was trained on it."""
    with suppress(OSError, json.JSONDecodeError, KeyError):
        trained_on = json.loads(Path(adapter, TRAINING_RECORD).read_bytes())["base_model"]
        if trained_on["is_folder"] and Path(base).is_dir() and trained_on["sha256"] != weights_hash(base):
            raise InputError(f"it was trained on other weights than those that {base} holds now")


def _was_trained_on_4_bits(adapter: str) -> bool:
    with suppress(OSError, json.JSONDecodeError, KeyError):
        return bool(json.loads(Path(adapter, TRAINING_RECORD).read_bytes())["settings"]["load_in_4bit"])
    return False


def _resolve_path(name: str, home: Path) -> str:
    """A folder's full path. Anything else that could be a hub name stays."""
    path = home / Path(name).expanduser()
    if path.exists():
        return str(path.resolve())
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise InputError(f"there is no folder {path}")
    return name


def _find_weights(model: str, home: Path) -> dict[str, Any]:
    """The arguments that name the weights. For an adapter, the base model is the one that its config names."""
    name = _resolve_path(model, home)
    base = base_of_adapter(name)
    if Path(name).is_dir() and not base and not Path(name, "config.json").exists():
        raise InputError(f"{name} holds no model, or its training has not finished")
    return {"pretrained": _resolve_path(base, home), "peft": name} if base else {"pretrained": name}
