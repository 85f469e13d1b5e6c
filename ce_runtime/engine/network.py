"""Runs a transformers model with the engine's attention, and checks that its logits stay the same."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from ce_runtime.devices import free_memory
from ce_runtime.edits import foreign_code
from ce_runtime.engine import attention
from ce_runtime.engine.attention import Memory, Span, Step
from ce_runtime.memory import cached_per_token
from ce_runtime.packing import ATTENTION as PACKED_ATTENTION
from ce_runtime.packing import KERNELS, agree
from ce_runtime.transformers_internals import attention_of, using_attention

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def step_tokens_on(device: torch.device) -> int:
    """The tokens in one forward pass: enough for efficient matrix products."""
    return 1152 if device.type == "cpu" else 2048


class Network:
    def __init__(self, model: Any, device: torch.device, autocast: torch.dtype | None = None) -> None:
        self.model = model
        self.device = device
        self._autocast = autocast
        self.tokens_run = 0
        on_cpu = device.type == "cpu"
        self.step_tokens = step_tokens_on(device)
        self.cache_tokens = 4000 if on_cpu else 2**17
        """The most tokens whose keys and values generation gains from caching."""
        self.pads = not on_cpu
        """Whether all sequences share one padded attention call, which on an accelerator is faster than one each."""
        # Freeing one large block teaches glibc to keep smaller ones. It would else map every layer's memory anew.
        torch.empty(31 * 2**20, dtype=torch.uint8)
        self.head: Any = None
        """The output layer, if the trial finds that the logits are its output and nothing else."""
        self._trials: dict[tuple[type, ...], str | None] = {}

    def affordable_cache_tokens(self) -> int:
        """`cache_tokens`, or as many as half of the free memory holds on each device that has layers."""
        token_bytes = cached_per_token(self.model.config) * self.model.dtype.itemsize
        weights_by_device: Counter[torch.device] = Counter()
        for weight in self.model.parameters():
            weights_by_device[self.device if weight.is_meta else weight.device] += weight.numel()
        affordable = []
        for device, weights in weights_by_device.items():
            share = weights / weights_by_device.total()
            affordable.append(int(free_memory(device) / 2 / max(share * token_bytes, 1)))
        return min(self.cache_tokens, *affordable)

    @property
    def window(self) -> float:
        """The length up to which every layer sees all earlier tokens."""
        config = self.model.config.get_text_config()
        return min(getattr(config, name, None) or math.inf for name in ("sliding_window", "attention_chunk_size"))

    def logits(self, step: Step, at: Tensor, positions: Tensor | None = None) -> Tensor:
        """The logits of the step's tokens with the indices `at`, by the model's own head, which may scale them."""
        return self._run(step, positions, lambda states: states[:, at.to(states.device)])

    def states(self, step: Step, at: Tensor, positions: Tensor) -> Tensor:
        """As `logits`, but the hidden states that go into the output layer, which is not run."""
        captured = []

        def capture_and_skip(states: Tensor) -> Tensor:
            captured.append(states[0, at.to(states.device)])
            return states[:, :0]

        self._run(step, positions, capture_and_skip)
        return captured[0]

    def _run(self, step: Step, positions: Tensor | None, select: Callable[[Tensor], Tensor]) -> Tensor:
        """`select` chooses what the output layer gets. `logits_to_keep` would be on the first of several devices."""
        tokens = torch.tensor([[token for span in step.spans for token in span.tokens]], device=self.device)
        self.tokens_run += tokens.shape[1]
        positions = step.places if positions is None else positions.to(self.device)
        head = self.model.get_output_embeddings()
        with self._stepping(), head.register_forward_pre_hook(lambda _, inputs: select(inputs[0])):
            outputs = self.model(input_ids=tokens, position_ids=positions[None], use_cache=False, ce_step=step)
        logits: Tensor = outputs.logits[0]
        return logits

    def within_memory[T](self, work: Callable[[], T]) -> T:
        """Call `work`, and retry with smaller steps whenever memory runs out. The steps stay smaller."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not should_reduce_batch_size(error) or self.step_tokens == 1:
                    raise
            clear_device_cache(garbage_collection=True)
            self.step_tokens = max(1, self.step_tokens * 3 // 4)
            self.cache_tokens = self.affordable_cache_tokens() // 2

    def obstacle(self) -> str | None:
        """Why the engine cannot run this model exactly, or None if it can."""
        if found := foreign_code(self.model):  # First, since a trial could change the state that such code keeps.
            return found
        config = self.model.config.get_text_config()
        adapters = getattr(self.model, "peft_config", {}).values()
        if any(
            adapter.peft_type not in ("LORA", "IA3") or getattr(adapter, "alora_invocation_tokens", None)
            for adapter in adapters
        ):
            return "its adapter is neither plain LoRA nor IA3"
        if attention_of(config) not in ("sdpa", PACKED_ATTENTION) or not self.model.is_backend_compatible():
            return "it does not use transformers' common SDPA attention"
        if any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope")):
            return "its positions depend on the length of the input"
        if not _ATTENTION_LAYERS.issuperset(getattr(config, "layer_types", None) or ()):
            return "not all of its layers are attention"
        modules = tuple(map(type, self.model.modules()))
        if modules not in self._trials:
            self._trials = {modules: self._try_engine()}
        return self._trials[modules]

    def _try_engine(self) -> str | None:
        try:
            return None if self._passes_trial() else "a trial gave other logits"
        except Exception as error:  # Whatever a model does that we do not foresee, the stock path serves it.
            return f"a trial failed ({type(error).__name__}: {error})"
        finally:
            self.tokens_run = 0

    @torch.no_grad()
    def _passes_trial(self) -> bool:
        """Compare the engine with the plain model on two sequences, interleaved over two steps.

        Recurrence, convolution and ALiBi would all show. This also sets `head`.
        """
        first, second = [11, 12, 13, 14], [21, 22, 23, 24]
        memory = Memory(slots=2, places=4)
        first_halves = Step(memory, [[Span(0, 0, first[:2])], [Span(1, 0, second[:2])]], self.device)
        second_halves = Step(memory, [[Span(0, 2, first[2:])], [Span(1, 2, second[2:])]], self.device)
        self.logits(first_halves, at=torch.arange(0))
        # Asked for in reverse, which shows a model that does not call its output layer.
        stepped = self.logits(second_halves, at=torch.arange(4).flip(0)).flip(0)

        head = self.model.get_output_embeddings()
        head_outputs = []
        with self._casting(), head.register_forward_hook(lambda _, __, output: head_outputs.append(output.clone())):
            plain = self.model(torch.tensor([first, second], device=self.device)).logits
        is_plain_layer = type(head) is torch.nn.Linear and not head.weight.is_meta and bool(head_outputs)
        self.head = head if is_plain_layer and torch.equal(head_outputs[0].to(plain), plain) else None
        return agree(stepped, plain[:, 2:].flatten(0, 1), self._autocast or self.model.dtype)

    def _casting(self) -> torch.autocast:
        return torch.autocast(self.device.type, self._autocast, enabled=self._autocast is not None)

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        """Use the engine's attention. The model is the stock one again afterwards."""
        with (
            using_attention(self.model.config.get_text_config(), attention.NAME),
            self._casting(),
            sdpa_kernel(KERNELS),
        ):
            yield
