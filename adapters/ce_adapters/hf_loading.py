"""How ce-hf gets its model. lm-eval loads the base, since ce-hf takes all of its arguments, and we choose the rest."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import wraps
from typing import Any

import torch
import transformers
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils_hf import get_dtype

from ce_runtime.devices import choose_device
from ce_runtime.engine.network import step_tokens_on
from ce_runtime.loading import Checkpoint, append_no_end_token, quantisation
from ce_runtime.memory import Shape, require_room
from ce_runtime.precision import needs_float32, own_dtype
from ce_tasks.errors import InputError
from ce_tasks.harness.lm_eval_internals import require_methods

_PLACED_OTHERWISE = ("parallelize", "tp_plan", "device_map")
_LOADED_OTHERWISE = ("autogptq", "gptqmodel", "gguf_file")


class CheckpointLM(HFLM):
    AUTO_MODEL_CLASS: Any
    _model: Any

    @wraps(HFLM.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, pretrained: Any, *args: Any, **kwargs: Any) -> None:
        require_methods(HFLM, "_create_model", "_create_tokenizer")
        self._bits: int | None = None
        if not isinstance(kwargs.get("tokenizer"), str | None):  # lm-eval gives it a padding token.
            kwargs["tokenizer"] = deepcopy(kwargs["tokenizer"])
        if not isinstance(pretrained, str):
            if kwargs.get("peft"):
                raise InputError("peft= needs the base model's name. For a model in memory, pass peft's own PeftModel")
            with left_as_it_is(pretrained):
                super().__init__(pretrained, *args, **kwargs)
            return
        self._chosen_device = choose_device(kwargs.get("device"))
        revision, adapter = str(kwargs.get("revision") or "main"), kwargs.get("peft")
        if kwargs.get("gguf_file") or kwargs.get("subfolder"):
            self._checkpoint = Checkpoint(pretrained, adapter, revision)
        else:
            self._checkpoint = Checkpoint.find(pretrained, adapter, revision)
        found = {"peft": self._checkpoint.adapter, "revision": self._checkpoint.revision or "main"}
        super().__init__(self._checkpoint.base, *args, **kwargs | found | {"device": str(self._chosen_device)})
        del self.model.tie_weights

    def get_model_info(self) -> dict[str, Any]:
        info: dict[str, Any] = super().get_model_info()
        if self._bits:
            info["model_dtype"] = f"{self._bits}-bit"
        return info

    def _create_tokenizer(self, pretrained: Any, tokenizer: Any, **arguments: Any) -> None:
        if isinstance(pretrained, str) and not tokenizer:
            name, revision = self._checkpoint.tokenizer_source
            if name != pretrained:
                tokenizer, arguments = name, arguments | {"revision": revision, "subfolder": ""}
        super()._create_tokenizer(pretrained, tokenizer, **arguments)
        if self.backend == "causal":
            append_no_end_token(self.tokenizer)

    def _create_model(self, pretrained: str, *, peft: str | None = None, **arguments: Any) -> None:
        if peft and arguments.get("delta"):
            raise InputError("peft and delta cannot be used together")
        if self.AUTO_MODEL_CLASS is transformers.AutoModelForCausalLM:
            self.AUTO_MODEL_CLASS = self._checkpoint.model_class(self.config)
        if arguments["dtype"] == "auto" and needs_float32(self.config):
            arguments["dtype"] = torch.float32
        dtype = own_dtype(self.config) if arguments["dtype"] in ("auto", None) else get_dtype(arguments["dtype"])
        # transformers no longer takes these as arguments of their own.
        names = [name for name in arguments if name.startswith(("load_in_", "bnb_4bit_", "llm_int8_"))]
        settings = {name: arguments.pop(name) for name in names}
        if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
            self._bits = 4 if settings.get("load_in_4bit") else 8
            arguments["quantization_config"] = quantisation(dtype, **settings)
        elif any(settings.values()):
            raise InputError(f"{max(settings, key=settings.__getitem__)} needs load_in_4bit or load_in_8bit")
        if not any(map(arguments.get, _PLACED_OTHERWISE)):
            if not hasattr(self, "accelerator"):  # lm-eval knows fewer kinds of device than torch does.
                self._device = self._chosen_device
            if not any(map(arguments.get, _LOADED_OTHERWISE)) and not arguments.get("trust_remote_code"):
                self._require_room(dtype, quantised=arguments.get("quantization_config") is not None)
        super()._create_model(pretrained, **arguments)
        self._model = self._checkpoint.complete(self._model, self.tokenizer)
        # lm-eval is about to tie the embeddings again, which would undo an adapter's or an editor's change to one.
        self.model.tie_weights = _do_nothing

    def _require_room(self, dtype: torch.dtype, quantised: bool) -> None:
        shape = Shape.of_config(self.AUTO_MODEL_CLASS, self.config)
        advice = []
        if dtype == torch.float32 and not needs_float32(self.config):
            advice.append("dtype=bfloat16")
        if not quantised:
            advice.append("load_in_4bit=True")
        if self.device.type != "cpu":
            advice.append("parallelize=True on several GPUs")
        needed = shape.inference_bytes(dtype, step_tokens_on(self.device), quantised)
        require_room(self._checkpoint.base, needed, self.device, advice)


@contextmanager
def left_as_it_is(model: Any) -> Iterator[None]:
    """Within this, the model is in evaluation mode and its embeddings cannot be tied anew."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    model.tie_weights = _do_nothing
    try:
        yield
    finally:
        del model.tie_weights
        model.train(modes[0][1])  # transformers picks its kernels by the mode.
        for module, was_training in modes:
            module.training = was_training


def _do_nothing(*_: Any, **__: Any) -> None:
    pass
