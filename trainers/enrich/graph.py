"""A forward and backward pass as one CUDA graph. A step of a few concepts is otherwise all kernel launches."""

from collections.abc import Callable
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor

from ce_runtime.language_model import LanguageModel
from trainers.enrich.config import EnrichConfig
from trainers.enrich.fusion import fuse


def can_be_graphed(lm: LanguageModel, config: EnrichConfig) -> bool:
    architecture = lm.model.config
    one_batch_a_step = config.concepts_per_step == config.per_device_train_batch_size and config.world_size == 1
    # Other architectures may read values back from the GPU, as routers and growing RoPE tables do. A graph cannot.
    rope_type = (getattr(architecture, "rope_parameters", None) or {}).get("rope_type", "default")
    has_static_layers = (
        architecture.model_type in ("gpt2", "llama", "qwen2")
        and rope_type not in ("dynamic", "longrope")
        and not lm.sliding_window
        and not (isinstance(lm.model, PeftModel) or hasattr(architecture, "quantization_config"))
    )
    has_dynamic_option = any(
        (config.gradient_checkpointing, config.fp16, config.torch_compile, config.use_liger_kernel, config.shards_model)
    )
    return (
        config.device.type == "cuda" and lm.packed and one_batch_a_step and has_static_layers and not has_dynamic_option
    )


class GraphedStep:
    def __init__(
        self,
        model: Any,
        loss: Callable[[Any, dict[str, Tensor]], Tensor],
        batch: dict[str, Tensor],
        device: torch.device,
    ) -> None:
        """Capture the graph. Every later batch must have this one's shapes."""
        model.train()
        fuse(model)
        self._batch = {name: value.to(device) for name, value in batch.items()}
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # Libraries set themselves up on first use, which cannot be captured.
            loss(model, self._batch).backward()
        torch.cuda.current_stream().wait_stream(stream)
        model.zero_grad()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._loss = loss(model, self._batch)
            self._loss.backward()
        self._gradients = [(parameter, parameter.grad) for parameter in model.parameters()]

    def run(self, batch: dict[str, Tensor]) -> Tensor:
        """Leave the batch's gradients on the parameters, and return its loss."""
        for name, value in batch.items():
            self._batch[name].copy_(value, non_blocking=True)
        self._graph.replay()
        for parameter, gradient in self._gradients:
            parameter.grad = gradient
        return self._loss.detach().clone()
