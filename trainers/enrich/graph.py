"""A forward and backward pass as one CUDA graph. A step of a few concepts is otherwise all kernel launches."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class GraphedStep:
    def __init__(
        self,
        model: Any,
        loss: Callable[[Any, dict[str, Tensor]], Tensor],
        batch: dict[str, Tensor],
        device: torch.device,
    ) -> None:
        """Capture the graph. Every later batch must have this one's shapes."""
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
