"""The encoder, of which only the top layers are trained, and the tree decoder."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ce_runtime.encoder import Encoder
from ce_runtime.kernels import linear, speed_up
from ce_tasks.errors import InputError

_MAX_TOKENS = 96
_HEADS = 4
_HOPS = 2


class Reading(NamedTuple):
    """A batch of terms as the decoder sees them."""

    tokens: Tensor
    """[term, token, feature]: the values of the decoder's attention."""
    keys: Tensor
    mask: Tensor
    pooled: Tensor
    """[term, feature]: the mean over the tokens."""


class FrozenEncoder:
    """The encoder's lower layers. Each text goes through them once, however many epochs there are."""

    def __init__(self, name: str, trained_layers: int, device: torch.device) -> None:
        self._encoder = Encoder(name, device)
        model = self._encoder.model
        layers = getattr(getattr(model, "encoder", None), "layer", None)
        if layers is None or not 0 < trained_layers <= len(layers):
            raise InputError(f"{name} is not a BERT-like encoder with at least {trained_layers} layers")
        self.top = layers[-trained_layers:]
        model.encoder.layer = layers[:-trained_layers]
        self.width = self._encoder.width

    def states(self, texts: Sequence[str]) -> list[Tensor]:
        """[token, feature] for each text."""
        result = [torch.empty(0)] * len(texts)
        for rows, states, mask in self._encoder.batches(texts, _MAX_TOKENS, "Reading terms"):
            for row, padded, length in zip(rows, states.to("cpu", torch.float16), mask.sum(1).tolist(), strict=True):
                result[row] = padded[:length]
        return result


class Network(nn.Module):
    def __init__(self, top: Any, width: int, allowed: Tensor, dropout: float = 0.0) -> None:
        super().__init__()
        self.top, self.dropout = top, nn.Dropout(dropout)
        self.allowed = nn.Buffer(allowed)
        self.symbols = nn.Parameter(torch.randn(allowed.shape[1], width) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(allowed.shape))
        self.history = nn.GRU(2 * width, width, batch_first=True)
        self.queries = nn.ModuleList(nn.Linear(width, _HEADS * width // 2) for _ in range(_HOPS))
        self.keys = nn.Linear(width, width // 2, bias=False)
        self.merges = nn.ModuleList(nn.Linear(_HEADS * width, width) for _ in range(_HOPS))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(_HOPS + 2))
        self.gate = nn.Linear(width, width)
        self.mix = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), self.dropout, nn.Linear(2 * width, width))
        speed_up(self)

    def read(self, states: Sequence[Tensor]) -> Reading:
        """Run the encoder's trained layers on the frozen layers' states."""
        lower = pad_sequence(list(states), batch_first=True).to(self.symbols)
        lengths = torch.tensor([len(text) for text in states])
        mask = (torch.arange(lower.shape[1]) < lengths[:, None]).to(lower.device)
        if self.training:  # Hiding words is the encoder's only dropout, since its own costs a CPU a third of the time.
            mask[:, 1:] &= torch.rand(mask[:, 1:].shape, device=mask.device) > self.dropout.p / 2
        upper = lower
        for layer in self.top.eval():
            upper = layer(upper, mask[:, None, None])
            upper = upper[0] if isinstance(upper, tuple) else upper
        pooled = (upper * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        # A sentence encoder's last layer blurs the words together, so the decoder also sees them from below.
        tokens = self.norms[-1](upper + lower)
        return Reading(tokens, self.keys(tokens), mask, pooled)

    def advance(
        self, reading: Reading, previous: Tensor, parents: Tensor, hidden: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The decoder's state at each step, and the GRU's hidden state after the last.

        `previous` and `parents` are symbols, as in `Step`, of the shape [term, hypothesis, step].
        """
        terms, hypotheses, steps = previous.shape
        scale = self.symbols.shape[1] ** 0.5
        inputs = scale * nn.functional.embedding(torch.stack([previous, parents], -1), self.symbols).flatten(3)
        pooled = scale * nn.functional.normalize(reading.pooled, dim=-1)[:, None]
        history, hidden = self._run_gru(self.dropout(inputs).flatten(0, 1), hidden)
        history = history.reshape(terms, hypotheses * steps, -1)
        state = 2 * history + self.dropout(pooled) * 2 * self.gate(history).sigmoid()
        for hop in range(_HOPS):
            state = state + self.dropout(self._attend(hop, state, reading))
        state = self.norms[_HOPS](state + self.mix(nn.functional.layer_norm(state, state.shape[-1:])))
        return state.view(terms, hypotheses, steps, -1), hidden

    def _attend(self, hop: int, state: Tensor, reading: Reading) -> Tensor:
        """Attention to the term's tokens. All heads and hops share the keys and the values."""
        terms, positions, _ = state.shape
        key_width = reading.keys.shape[2]
        queries = self.queries[hop](self.norms[hop](state)).view(terms, -1, key_width)
        scores = queries @ reading.keys.mT / key_width**0.5
        weights = scores.masked_fill(~reading.mask[:, None], -torch.inf).softmax(-1)
        merged: Tensor = self.merges[hop]((weights @ reading.tokens).view(terms, positions, -1))
        return merged

    def _run_gru(self, inputs: Tensor, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        """`self.history`, with a faster single step, which is what beam search takes.

        The equations are `nn.GRUCell`'s, written out to use `linear`, our faster matrix product. With torch's own
        step, `TDGM.analyse` takes about 5% longer on an AMD CPU.
        """
        if hidden is None or inputs.shape[1] > 1:
            outputs, last = self.history(inputs, hidden)
            return outputs, last
        input_weight, hidden_weight, input_bias, hidden_bias = self.history.parameters()
        input_reset, input_update, input_new = linear(inputs[:, 0], input_weight, input_bias).chunk(3, dim=1)
        hidden_reset, hidden_update, hidden_new = linear(hidden[0], hidden_weight, hidden_bias).chunk(3, dim=1)
        reset = (input_reset + hidden_reset).sigmoid()
        update = (input_update + hidden_update).sigmoid()
        candidate = (input_new + reset * hidden_new).tanh()
        state = torch.lerp(candidate, hidden[0], update)
        return state[:, None], state[None]

    def logits(self, states: Tensor, kinds: Tensor) -> Tensor:
        scores: Tensor = linear(self.dropout(states), self.symbols) / 2
        return scores + self.bias.masked_fill(~self.allowed, -torch.inf)[kinds]
