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
from trainers.tdgm.symbols import FIRST

Text = tuple[str, str]
"""A term and its definition."""

TERMS_SEARCHED = 32
WORDING_WEIGHT = 2.0
FIRST_WEIGHT = 0.5


class Entries(NamedTuple):
    """The datastores' entries from the terms nearest to each query. All are [query, entry], and `keys` has features."""

    keys: Tensor
    kinds: Tensor
    """-1 for padding."""
    parents: Tensor
    symbols: Tensor
    terms: Tensor
    """The index in the pool of the term that the entry came from."""
    closeness: Tensor
    """The similarity of that term to the query."""

    def similarity(self, states: Tensor, kinds: Tensor) -> Tensor:
        """[query, state, entry]: the cosine, or -inf for an entry of another kind than the state's."""
        cosines = normalize(states, dim=-1) @ self.keys.mT
        return cosines.masked_fill(kinds[..., None] != self.kinds[:, None], -torch.inf)


class Datastores:
    """The three datastores as one table, with a row for each step of each pool term, in order."""

    def __init__(self, keys: Tensor, steps: Tensor, pooled: Tensor, texts: Sequence[Text]) -> None:
        self.keys = keys
        self.steps = steps
        self.pooled = pooled
        self._starts = (steps[:, 0] == FIRST).nonzero()[:, 0]
        self._ends = torch.cat([self._starts[1:], torch.tensor([len(steps)])])
        self._term_vectors = torch.cat([normalize(pooled.float(), dim=1), keys[self._starts].float()], dim=1)
        self._tfidf = TfidfVectorizer(analyzer=_text_features, sublinear_tf=True, dtype=np.float32)
        self._inverted_index = self._tfidf.fit_transform(texts).T.tocsr()

    def near(
        self, texts: Sequence[Text], pooled: Tensor, first_states: Tensor, excluded: Sequence[Sequence[int]]
    ) -> Entries:
        """The entries of the terms nearest to each query, but for its `excluded` terms.

        Searching these alone keeps the cost of a step the same for any pool.
        """
        closeness = self._closeness(texts, pooled, first_states)
        for row, excluded_terms in zip(closeness, excluded, strict=True):
            row[list(excluded_terms)] = -torch.inf
        nearest = closeness.topk(min(TERMS_SEARCHED, closeness.shape[1]))
        rows = self._rows_of(nearest.indices, wanted=nearest.values.isfinite())
        is_padding = rows < 0
        kinds, _, parents, symbols = self.steps[rows].long().unbind(-1)
        terms = torch.searchsorted(self._ends, rows, right=True)
        entries = Entries(
            keys=self.keys[rows].float(),
            kinds=kinds.masked_fill(is_padding, -1),
            parents=parents,
            symbols=symbols,
            terms=terms,
            closeness=closeness.gather(1, terms).masked_fill(is_padding, 0),
        )
        return Entries(*(tensor.to(pooled.device) for tensor in entries))

    def _closeness(self, texts: Sequence[Text], pooled: Tensor, first_states: Tensor) -> Tensor:
        """[query, pool term]: a weighted sum of the cosines of pooled vectors, first decoder states and TF-IDF."""
        queries = torch.cat([normalize(pooled, dim=1), FIRST_WEIGHT * normalize(first_states, dim=1)], dim=1)
        tfidf = self._tfidf.transform(texts)
        used = np.unique(tfidf.indices)
        # Nearly every term has some common word, so the result is dense, and a dense factor gives it sooner.
        wording = torch.from_numpy(self._inverted_index[used].T @ tfidf[:, used].toarray().T).T
        return linear(queries.cpu(), self._term_vectors).add_(wording, alpha=WORDING_WEIGHT)

    def _rows_of(self, terms: Tensor, wanted: Tensor) -> Tensor:
        """For each query, the table's rows of its wanted terms, one term after another, padded with -1."""
        sizes = torch.where(wanted, (self._ends - self._starts)[terms], 0)
        end_columns = sizes.cumsum(1)
        columns = torch.arange(int(end_columns.max()) + 1).expand(len(terms), -1).contiguous()
        rank_of_column = torch.searchsorted(end_columns, columns, right=True).clamp(max=terms.shape[1] - 1)
        column_to_row = (self._ends[terms] - end_columns).gather(1, rank_of_column)
        return (columns + column_to_row).masked_fill(columns >= end_columns[:, -1:], -1)


def _text_features(text: Text) -> list[str]:
    """Words, word bigrams and the term's character 4-grams. A Chinese character counts as a word."""
    term, definition = (part.casefold() for part in text)
    words = re.findall(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+", f"{term} {definition}")
    bigrams = [" ".join(pair) for pair in pairwise(words)]
    padded_term = f" {term} "
    four_grams = ["#" + padded_term[start : start + 4] for start in range(max(1, len(term) - 1))]
    return words + bigrams + four_grams
