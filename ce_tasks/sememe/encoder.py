"""Sentence embeddings for dense retrieval. The only part of ce_tasks that needs torch, so it is imported late."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MAX_TOKENS = 128
_BATCH = 64


@torch.inference_mode()
def embed(texts: Sequence[str]) -> NDArray[np.float32]:
    """Unit vectors, pooled by the mean as the encoder was trained."""
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    model = AutoModel.from_pretrained(ENCODER).to("cuda" if torch.cuda.is_available() else "cpu")
    tokens = tokenizer(list(texts), truncation=True, max_length=_MAX_TOKENS)["input_ids"]
    by_length = sorted(range(len(texts)), key=lambda index: len(tokens[index]))
    vectors = np.empty((len(texts), model.config.hidden_size), dtype=np.float32)
    for start in tqdm(range(0, len(texts), _BATCH), desc="Embedding terms"):
        rows = by_length[start : start + _BATCH]
        batch = tokenizer.pad({"input_ids": [tokens[row] for row in rows]}, return_tensors="pt").to(model.device)
        summed = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        vectors[rows] = torch.nn.functional.normalize(summed, dim=1).cpu().numpy()
    return vectors
