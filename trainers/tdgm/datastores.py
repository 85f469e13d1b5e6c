"""The decoder's states on the training trees, each with the symbol that followed it and the term it came from."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor
from torch.nn.functional import normalize

from ce_runtime.kernels import linear

Text = tuple[str, str]
"""A term and its definition."""

TERMS_SEARCHED = 32
WORDING_WEIGHT = 2.0
FIRST_WEIGHT = 0.5


class Entries(NamedTuple):
    """[query, entry], for the entries of the terms nearest to each query."""

    keys: Tensor
    kinds: Tensor
    """-1 for padding."""
    parents: Tensor
    symbols: Tensor
    owners: Tensor
    closeness: Tensor
    """Of the entry's term to the query."""

    def similarity(self, states: Tensor, kinds: Tensor) -> Tensor:
        """[query, state, entry], within the datastore of each state's kind."""
        cosines = normalize(states, dim=-1) @ self.keys.mT
        return cosines.masked_fill(kinds[..., None] != self.kinds[:, None], -torch.inf)


class Datastores:
    """All three in one table, in the order of the terms. A row's kind says which it belongs to."""

    def __init__(self, keys: Tensor, steps: Tensor, pooled: Tensor, texts: Sequence[Text]) -> None:
        self.keys, self.steps, self.pooled = keys, steps, pooled
        self._starts = (steps[:, 0] == 0).nonzero()[:, 0]
        self._ends = torch.cat([self._starts[1:], torch.tensor([len(steps)])])
        self._terms = torch.cat([normalize(pooled.float(), dim=1), keys[self._starts].float()], dim=1)
        self._wording = TfidfVectorizer(analyzer=_pieces, sublinear_tf=True, dtype=np.float32)
        self._index = self._wording.fit_transform(texts).T.tocsr()

    def near(self, texts: Sequence[Text], pooled: Tensor, first: Tensor, barred: Sequence[Sequence[int]]) -> Entries:
        """Searching the nearest terms alone keeps a step's cost the same for any pool. `barred` terms are skipped."""
        query = torch.cat([normalize(pooled, dim=1), FIRST_WEIGHT * normalize(first, dim=1)], dim=1)
        pieces = self._wording.transform(texts)
        used = np.unique(pieces.indices)
        # Nearly every term has some common word, so the result is dense, and a dense factor gives it sooner.
        wording = torch.from_numpy(self._index[used].T @ pieces[:, used].toarray().T).T
        closeness = linear(query.cpu(), self._terms).add_(wording, alpha=WORDING_WEIGHT)
        for row, own in zip(closeness, barred, strict=True):
            row[list(own)] = -torch.inf
        values, terms = closeness.topk(min(TERMS_SEARCHED, closeness.shape[1]))
        sizes = (self._ends - self._starts)[terms] * values.isfinite()
        ends = sizes.cumsum(1)
        places = torch.arange(int(ends.max()) + 1).expand(len(terms), -1).contiguous()
        nth = torch.searchsorted(ends, places, right=True).clamp(max=terms.shape[1] - 1)
        rows = (places + (self._ends[terms] - ends).gather(1, nth)).masked_fill(places >= ends[:, -1:], -1)
        kinds, _, parents, symbols = self.steps[rows].long().unbind(-1)
        owners = torch.searchsorted(self._ends, rows, right=True)
        parts = (self.keys[rows].float(), kinds.masked_fill(rows < 0, -1), parents, symbols, owners)
        return Entries(
            *(part.to(pooled.device) for part in (*parts, closeness.gather(1, owners).masked_fill(rows < 0, 0)))
        )


def _pieces(text: Text) -> list[str]:
    """Words, pairs of them and parts of the term. A Chinese character counts as a word."""
    term, definition = (part.casefold() for part in text)
    words = re.findall(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+", f"{term} {definition}")
    return [
        *words,
        *map(" ".join, pairwise(words)),
        *(f"#{f' {term} '[at : at + 4]}" for at in range(max(1, len(term) - 1))),
    ]
