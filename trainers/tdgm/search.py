"""Beam search under the mixed distribution, and the choice of one tree from the beam."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor

from ce_tasks.sememe.tree import Tree
from trainers.tdgm.datastores import Entries
from trainers.tdgm.network import Network, Reading
from trainers.tdgm.symbols import END, FIRST, RELATION, SEMEME, START, Symbols

BEAM = 6
MAX_STEPS = 45
PRUNING_MARGIN = 4.0
"""A hypothesis whose score is this far below the best is dropped."""
NEIGHBOURS_SHARE = 0.6
"""The weight of the datastores in the mixed distribution. The next three weigh the entries among themselves."""
STATE_SHARPNESS = 10.0
TERM_SHARPNESS = 6.0
SAME_PARENT = 3.0
TRIPLE_COST = 0.2
"""A part raises the expected micro F1 if its chance is above half that F1."""
BEAM_SHARPNESS = 0.6
"""The inverse temperature that turns the scores of the final beam into chances."""


@dataclass(frozen=True)
class Beam:
    trees: Sequence[Tree]
    chances: Sequence[float]
    """They sum to 1."""

    @cached_property
    def _part_chances(self) -> dict[Hashable, float]:
        part_chances: dict[Hashable, float] = defaultdict(float)
        for tree, chance in zip(self.trees, self.chances, strict=True):
            for part in _parts(tree):
                part_chances[part] += chance
        return part_chances

    def best(self) -> Tree:
        """The tree whose parts the whole beam agrees with most. The likeliest is too often a bare root."""

        def gain(tree: Tree) -> float:
            root, *triples = (self._part_chances[part] for part in _parts(tree))
            return root + sum(triples) - TRIPLE_COST * len(triples)

        return max(self.trees, key=gain)

    def confidence(self, tree: Tree) -> float:
        """The F1 over root and triples that any tree can expect, if the beam holds the truth."""
        parts = _parts(tree)
        weighted_f1s = []
        for gold, chance in zip(self.trees, self.chances, strict=True):
            gold_parts = _parts(gold)
            matches = len(set(parts) & set(gold_parts))
            weighted_f1s.append(chance * 2 * matches / (len(parts) + len(gold_parts)))
        return sum(weighted_f1s)


def _parts(tree: Tree) -> list[Hashable]:
    """The root, then the triples, with repeats numbered."""
    parts: list[Hashable] = list(tree.roots())
    for triple, count in Counter(tree.triples()).items():
        parts += [(triple, copy) for copy in range(count)]
    return parts


def _mixed_distribution(network: Network, entries: Entries, states: Tensor, kinds: Tensor, parents: Tensor) -> Tensor:
    """The next symbol's probabilities: the decoder's, interpolated with those of the nearest stored states."""
    probabilities = network.logits(states, kinds).softmax(-1)
    scores = STATE_SHARPNESS * entries.similarity(states, kinds) + TERM_SHARPNESS * entries.closeness[:, None]
    has_same_parent = parents[..., None] == entries.parents[:, None]
    scores += torch.where(has_same_parent, SAME_PARENT, 0.0)
    weights = scores.softmax(-1).nan_to_num(0)  # All 0 where there is no entry of the step's kind.
    probabilities *= 1 - NEIGHBOURS_SHARE * weights.sum(-1, keepdim=True)
    return probabilities.scatter_add_(2, entries.symbols[:, None].expand_as(weights), NEIGHBOURS_SHARE * weights)


@dataclass(frozen=True)
class _Hypotheses:
    """The beams of a batch of terms. Every tensor starts with the axes [term, hypothesis]."""

    written: Tensor
    """START and the symbols so far."""
    stack: Tensor
    """START and the sememes of the open nodes, of which the innermost stands at `depth`."""
    depth: Tensor
    kinds: Tensor
    """The kind of the next step."""
    scores: Tensor
    """Log-probabilities. -inf marks a pruned hypothesis."""
    finished: Tensor

    @classmethod
    def empty(cls, terms: int, device: torch.device) -> _Hypotheses:
        return cls(
            written=torch.full((terms, 1, 1), START, device=device),
            stack=torch.full((terms, 1, MAX_STEPS + 1), START, device=device),
            depth=torch.zeros(terms, 1, 1, dtype=torch.long, device=device),
            kinds=torch.full((terms, 1), FIRST, device=device),
            scores=torch.zeros(terms, 1, device=device),
            finished=torch.zeros(terms, 1, dtype=torch.bool, device=device),
        )

    def extend(self, probabilities: Tensor, first_label: int) -> tuple[_Hypotheses, tuple[Tensor, Tensor]]:
        """The best hypotheses that are one symbol longer, and the index of the one that each came from."""
        probabilities[self.finished] = 0  # A finished hypothesis repeats END, at no cost.
        probabilities[..., END].masked_fill_(self.finished, 1)
        width = min(BEAM, probabilities.shape[2])
        probabilities, candidates = probabilities.topk(width)
        scores, chosen = (self.scores[..., None] + probabilities.log()).flatten(1).topk(width)
        scores[scores < scores[:, :1] - PRUNING_MARGIN] = -torch.inf
        origin = (torch.arange(len(scores), device=scores.device)[:, None], chosen // width)
        symbol = candidates.flatten(1).gather(1, chosen)

        opens_node, closes_node = symbol >= first_label, symbol == END
        depth_change = opens_node.long() - closes_node.long()
        depth = (self.depth[origin] + depth_change[..., None]).clamp(min=0)
        stack = self.stack[origin]
        stack.scatter_(2, depth, torch.where(opens_node[..., None], symbol[..., None], stack.gather(2, depth)))
        extended = _Hypotheses(
            written=torch.cat([self.written[origin], symbol[..., None]], dim=2),
            stack=stack,
            depth=depth,
            kinds=torch.where(opens_node | closes_node, RELATION, SEMEME),
            scores=scores,
            finished=(depth[..., 0] == 0) | scores.isinf(),
        )
        return extended, origin

    def of_terms(self, selected: Tensor) -> _Hypotheses:
        return _Hypotheses(*(getattr(self, field.name)[selected] for field in fields(self)))

    def beams(self, symbols: Symbols) -> list[Beam]:
        beams = []
        for written, scores in zip(self.written, self.scores, strict=True):
            is_kept = scores.isfinite()
            trees = [symbols.tree(sequence) for sequence in written[is_kept, 1:].tolist()]
            beams.append(Beam(trees, (BEAM_SHARPNESS * scores[is_kept]).softmax(0).tolist()))
        return beams


@torch.no_grad()
def search(network: Network, symbols: Symbols, reading: Reading, entries: Entries) -> list[Beam]:
    """The final beam of each term. A term leaves the batch once all of its hypotheses are finished."""
    terms = torch.arange(len(reading.pooled), device=reading.pooled.device)
    hypotheses = _Hypotheses.empty(len(terms), terms.device)
    hidden = None
    beams: dict[int, Beam] = {}
    while len(terms):
        parents = hypotheses.stack.gather(2, hypotheses.depth)
        states, hidden = network.advance(reading, hypotheses.written[..., -1:], parents, hidden)
        hidden = hidden.view(*hypotheses.scores.shape, -1)
        probabilities = _mixed_distribution(network, entries, states[:, :, 0], hypotheses.kinds, parents[..., 0])
        hypotheses, origin = hypotheses.extend(probabilities, symbols.first_label)
        hidden = hidden[origin]

        is_too_long = hypotheses.written.shape[2] > MAX_STEPS
        done = hypotheses.finished.all(1) | is_too_long
        if 3 * done.sum() >= len(done):  # Leaving copies the others' entries, so terms wait until a third can leave.
            beams.update(zip(terms[done].tolist(), hypotheses.of_terms(done).beams(symbols), strict=True))
            staying = ~done
            terms, hypotheses, hidden = terms[staying], hypotheses.of_terms(staying), hidden[staying]
            reading = Reading(*(tensor[staying] for tensor in reading))
            entries = Entries(*(tensor[staying] for tensor in entries))
        hidden = hidden.flatten(0, 1)[None]  # The GRU's shape.
    return [beams[term] for term in sorted(beams)]
