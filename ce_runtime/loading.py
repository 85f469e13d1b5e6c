"""The one place where models and tokenizers are loaded, with their adapters."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
import transformers
from transformers.utils import cached_file, find_adapter_config_file

from ce_runtime import adapters
from ce_runtime.transformers_internals import keep_4bit_weights_trainable
from ce_tasks.errors import InputError, explaining_failure

CAUSAL = "AutoModelForCausalLM"
_TEXT_AND_VISION = "AutoModelForImageTextToText"


@dataclass(frozen=True)
class Checkpoint:
    """A base model, perhaps with an adapter. Each is a hub name or a folder."""

    base: str
    adapter: str | None = None
    revision: str | None = None
    adapter_revision: str | None = None

    @classmethod
    def find(cls, name: str, adapter: str | None = None, revision: str | None = None) -> Checkpoint:
        """If `name` is itself an adapter, the base model is the one that its config names."""
        if not _is_adapter(name, revision):
            return cls(name, adapter, revision)
        if adapter:
            raise InputError(f"{name} is an adapter, so {adapter} cannot go on top of it. Merge the first one")
        config = adapters.load_adapter_config(name, revision)
        base = config.base_model_name_or_path
        if not base or _is_adapter(base, config.revision):
            raise InputError(f"{name} is an adapter that names no whole model as its base. Give that model, and peft=")
        return cls(base, name, config.revision, revision)

    @property
    def tokenizer_source(self) -> tuple[str, str | None]:
        """The name and revision. An adapter's own tokenizer may have more tokens, or another chat template."""
        if self.adapter and _has_tokenizer(self.adapter, self.adapter_revision):
            return self.adapter, self.adapter_revision
        return self.base, self.revision

    def config(self) -> Any:
        return load_config(self.base, self.revision)

    def tokenizer(self) -> Any:
        """For a causal model."""
        tokenizer = load_tokenizer(*self.tokenizer_source)
        append_no_end_token(tokenizer)
        return tokenizer

    def model_class(self, config: Any, kind: str = CAUSAL) -> Any:
        """`kind` names a class of transformers. An adapter needs the class whose layers have the names that it uses."""
        is_text_and_vision = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if kind == CAUSAL and is_text_and_vision and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            kind = _TEXT_AND_VISION
        kinds = [kind]
        if self.adapter and kind != CAUSAL:
            kinds += [CAUSAL, *(config.architectures or ())]
        if self.adapter and is_text_and_vision:
            kinds.append(_TEXT_AND_VISION)
        classes = [getattr(transformers, name) for name in dict.fromkeys(kinds) if hasattr(transformers, name)]
        if not self.adapter or len(classes) == 1:
            return classes[0]
        return adapters.best_fitting_class(classes, config, self.adapter, self.adapter_revision)

    def load(self, kind: str = CAUSAL, trainable: bool = False, **arguments: Any) -> Any:
        """The model, in peft's wrapper if it has an adapter. `arguments` go to the base model's `from_pretrained`."""
        model_class = self.model_class(self.config(), kind)
        with explaining_failure(f"the model {self.base}"):
            model = model_class.from_pretrained(self.base, revision=self.revision, **arguments)
        return self.complete(model, None, trainable, needs_logits=kind == CAUSAL)

    def complete(self, model: Any, tokenizer: Any, trainable: bool = False, needs_logits: bool = True) -> Any:
        """Give the loaded base model its adapter, if there is one."""
        for module in model.modules():
            keep_4bit_weights_trainable(module)
        if not self.adapter:
            return model
        tokens = len(load_tokenizer(*self.tokenizer_source) if tokenizer is None else tokenizer)
        return adapters.apply_adapter(model, self.adapter, self.adapter_revision, tokens, trainable, needs_logits)


def load_config(name: str, revision: str | None = None) -> Any:
    with explaining_failure(f"the model {name}"):
        return transformers.AutoConfig.from_pretrained(name, revision=revision)


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    with explaining_failure(f"the tokenizer of {name}"):
        return transformers.AutoTokenizer.from_pretrained(name, revision=revision)


def append_no_end_token(tokenizer: Any) -> None:
    """A tokenizer that was saved from fine-tuning may end every text, and a context must be open to go on."""
    if tokenizer.encode("a")[-1] == tokenizer.eos_token_id:
        tokenizer.add_bos_token = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        tokenizer.add_eos_token = False


def quantisation(dtype: torch.dtype, **settings: Any) -> Any:
    """bitsandbytes' config. Four bits are NF4 and compute in `dtype`, as in QLoRA, unless the settings differ."""
    if not find_spec("bitsandbytes"):
        raise InputError("4-bit and 8-bit weights need bitsandbytes. In a clone, run: pip install '.[qlora]'")
    return transformers.BitsAndBytesConfig(**{"bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": dtype} | settings)


def context_length(config: Any, tokenizer: Any) -> int:
    """The most tokens that the model takes, as lm-eval's `hf` works it out."""
    from lm_eval.models.utils import resolve_max_length

    return int(resolve_max_length(config, tokenizer))


def tokenizer_and_length(model: str, tokenizer: str | None = None) -> tuple[Any, int]:
    """What a task must know of a model to fit its prompts, without the weights."""
    loaded = load_tokenizer(tokenizer or model)
    return loaded, context_length(load_config(model), loaded)


def _is_adapter(name: str, revision: str | None) -> bool:
    try:
        return find_adapter_config_file(name, revision=revision) is not None
    except OSError, ValueError:  # Loading it as a model will say what is wrong.
        return False


def _has_tokenizer(name: str, revision: str | None) -> bool:
    try:
        return cached_file(name, "tokenizer_config.json", revision=revision) is not None
    except OSError:
        return False
