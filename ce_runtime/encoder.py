"""A sentence encoder, used by dense retrieval and by NNP-TDGM."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from ce_runtime.devices import side_device
from ce_runtime.kernels import speed_up
from ce_runtime.loading import Checkpoint, load_tokenizer

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_EMBEDDED_TOKENS = 128
_BATCH = 64


class EncodedBatch(NamedTuple):
    rows: list[int]
    """The index of each of its texts in the input."""
    states: Tensor
    """[text, token, feature], padded."""
    mask: Tensor


class Encoder:
    def __init__(self, name: str, device: torch.device) -> None:
        self.tokenizer = load_tokenizer(name)
        self.model: Any = Checkpoint(name).load("AutoModel", dtype=torch.float32, attn_implementation="sdpa").to(device)
        self.width: int = self.model.config.hidden_size
        speed_up(self.model)

    @torch.no_grad()
    def batches(self, texts: Sequence[str], max_tokens: int, label: str) -> Iterator[EncodedBatch]:
        """The last layer's hidden states, in batches of texts of similar length."""
        tokens = self.tokenizer(list(texts), truncation=True, max_length=max_tokens)["input_ids"]
        by_length = sorted(range(len(texts)), key=lambda index: len(tokens[index]))
        for start in tqdm(range(0, len(texts), _BATCH), desc=label, leave=False, delay=2):
            rows = by_length[start : start + _BATCH]
            padded = self.tokenizer.pad({"input_ids": [tokens[row] for row in rows]}, return_tensors="pt")
            inputs = padded.to(self.model.device)
            yield EncodedBatch(rows, self.model(**inputs).last_hidden_state, inputs["attention_mask"])


def embed(texts: Sequence[str]) -> NDArray[np.float32]:
    """Unit vectors, pooled by the mean as the encoder was trained."""
    encoder = Encoder(ENCODER, side_device())
    vectors = np.empty((len(texts), encoder.width), dtype=np.float32)
    for rows, states, mask in encoder.batches(texts, _EMBEDDED_TOKENS, "Embedding terms"):
        summed = (states * mask[..., None]).sum(1)
        vectors[rows] = torch.nn.functional.normalize(summed, dim=1).cpu().numpy()
    return vectors
