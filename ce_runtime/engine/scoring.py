"""Log-likelihoods from one walk over the prefix tree of all requests."""

from collections.abc import Sequence
from functools import partial

import torch
from tqdm import tqdm

from ce_runtime.engine import head
from ce_runtime.engine.attention import Memory, Span, Step
from ce_runtime.engine.network import Network
from ce_runtime.packing import Tokens, prefix_trees

_REQUESTS_AT_ONCE = 2048

Request = tuple[Tokens, Tokens]
"""An input, and the targets that follow its last tokens."""


def score_any(network: Network, requests: Sequence[Request]) -> list[tuple[float, bool]]:
    """As `score`, for any causal model. One that cannot be run by steps gets a plain pass for each request."""
    by_steps = network.obstacle() is None and max(len(tokens) for tokens, _ in requests) <= network.window
    size = _REQUESTS_AT_ONCE if by_steps else 1
    answers = []
    for start in tqdm(range(0, len(requests), size), desc="Scoring", leave=False):
        share = requests[start : start + size]
        answers += network.within_memory(partial(score, network, share)) if by_steps else [_plainly(network, *share[0])]
    return answers


@torch.no_grad()
def _plainly(network: Network, tokens: Tokens, targets: Tokens) -> tuple[float, bool]:
    logits = network.model(torch.tensor([tokens], device=network.device), use_cache=False).logits[0, -len(targets) :]
    logprobs, greedy = head.from_logits(logits, torch.arange(len(targets)), torch.tensor(targets), torch.float32)
    return float(logprobs.cpu().double().sum()), bool(greedy.all())


@torch.no_grad()
def score(
    network: Network, requests: Sequence[Request], dtype: torch.dtype = torch.float32
) -> list[tuple[float, bool]]:
    """For each request: the log-probability of its targets, and whether greedy decoding would give them.

    The tree is run depth first, a step at a time. A later node can then descend only from nodes on one path, so
    that path's keys and values are all that is kept, and no token is run twice.
    """
    inputs = list(dict.fromkeys(tuple(tokens) for tokens, _ in requests))
    forest = prefix_trees(inputs)
    paths = dict(zip(inputs, forest.places, strict=True))
    wanted = sorted(
        (node, target, owner)
        for owner, (tokens, targets) in enumerate(requests)
        for node, target in zip(paths[tuple(tokens)][-len(targets) :], targets, strict=True)
    )
    nodes, targets, owners = torch.tensor(wanted).T.contiguous()
    reach, positions = torch.tensor(forest.last_descendant), torch.tensor(forest.positions)

    by_slices = network.head is not None and dtype == torch.float32
    # Whole logits take the most memory, so a node that needs them counts three times.
    costs = torch.ones_like(reach).index_fill(0, nodes, 1 if by_slices else 3).cumsum(0)
    steps = -(-int(costs[-1]) // network.step_tokens)
    sizes = ((costs - 1) * steps // costs[-1]).unique_consecutive(return_counts=True)[1]
    memory = Memory(1, max(map(len, inputs)) + int(sizes.max()))
    held = torch.arange(0)
    logprobs, greedy = torch.empty(len(nodes)), torch.empty(len(nodes), dtype=torch.bool)
    for new in torch.arange(len(reach)).split(sizes.tolist()):
        low, high = int(new[0]), int(new[-1]) + 1
        span = Span(0, len(held), forest.tokens[low:high])
        held = torch.cat([held, new])
        visible = (held <= new[:, None]) & (new[:, None] <= reach[held])
        first, last = torch.searchsorted(nodes, torch.tensor([low, high])).tolist()
        at, rows = (nodes[first:last] - low).unique(return_inverse=True)
        step = Step(memory, [[span]], network.device, visible)
        asked = (rows, targets[first:last])
        if by_slices:
            found = head.from_states(network.head, network.states(step, at, positions[new]), *asked)
        else:
            found = head.from_logits(network.logits(step, at, positions[new]), *asked, dtype)
        logprobs[first:last], greedy[first:last] = found
        kept = (reach[held] >= high).nonzero()[:, 0]
        memory.keep(kept)
        held = held[kept]

    sums = torch.zeros(len(requests), dtype=torch.float64).index_add(0, owners, logprobs.double())
    misses = torch.zeros(len(requests), dtype=torch.long).index_add(0, owners, (~greedy).long())
    return list(zip(sums.tolist(), (misses == 0).tolist(), strict=True))
