"""The one place where models, tokenizers and adapters are loaded, and where an adapter is merged."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers

from ce_tasks.errors import InputError


def load_config(name: str, revision: str | None = None) -> Any:
    with _explaining_failure(f"the model {name}"):
        return transformers.AutoConfig.from_pretrained(name, revision=revision)


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    with _explaining_failure(f"the tokenizer of {name}"):
        return transformers.AutoTokenizer.from_pretrained(name, revision=revision)


def load_model(name: str, revision: str | None = None, kind: str = "AutoModelForCausalLM", **arguments: Any) -> Any:
    """`kind` names a class of transformers, and `arguments` go to its `from_pretrained`."""
    with _explaining_failure(f"the model {name}"):
        return getattr(transformers, kind).from_pretrained(name, revision=revision, **arguments)


def load_adapter_config(adapter: str) -> Any:
    from peft import PeftConfig

    if not Path(adapter, "adapter_config.json").is_file():
        raise InputError(f"{adapter} is not an adapter's folder: it has no adapter_config.json")
    return PeftConfig.from_pretrained(adapter)


def apply_adapter(model: Any, adapter: str, revision: str | None = None, **arguments: Any) -> Any:
    """Wrap the model in peft's adapter. This also changes the given model's layers in place."""
    from peft import PeftModel

    with _explaining_failure(f"the adapter {adapter}"):
        adapted = PeftModel.from_pretrained(model, adapter, revision=revision, **arguments)
    _require_applied(adapted, adapter, revision)
    return adapted


def save_merged(base: str, adapter: str, folder: Path, revision: str | None = None, **arguments: Any) -> None:
    """Save the base model with the adapter merged into it, and its tokenizer. `arguments` are the base model's."""
    adapted = apply_adapter(load_model(base, revision, **arguments), adapter, torch_device="cpu")
    adapted.merge_and_unload().save_pretrained(folder)
    load_tokenizer(base, revision).save_pretrained(folder)


def context_length(config: Any, tokenizer: Any) -> int:
    """The most tokens that the model takes, as lm-eval's `hf` works it out."""
    from lm_eval.models.utils import resolve_max_length

    return int(resolve_max_length(config, tokenizer))


def tokenizer_and_length(model: str, tokenizer: str | None = None) -> tuple[Any, int]:
    """What a task must know of a model to fit its prompts, without the weights."""
    loaded = load_tokenizer(tokenizer or model)
    return loaded, context_length(load_config(model), loaded)


def _require_applied(model: Any, adapter: str, revision: str | None) -> None:
    """peft only warns of an adapter that does not match, and the base model is then scored under its name."""
    from peft import get_peft_model_state_dict, load_peft_weights

    saved = load_peft_weights(adapter, device="cpu", revision=revision).keys()
    needed = get_peft_model_state_dict(model, save_embedding_layers=False).keys()
    unused = {name for name in saved - needed if "lora_" in name}
    if mismatched := (needed - saved) | unused:
        raise InputError(
            f"The adapter {adapter} does not fit the model: {len(mismatched)} weights differ, as {min(mismatched)}"
        )


@contextmanager
def _explaining_failure(subject: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load {subject}: {error}") from None
