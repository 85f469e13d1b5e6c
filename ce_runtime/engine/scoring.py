"""Log-likelihoods from one walk over the prefix tree of all requests."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ce_runtime.engine import head
from ce_runtime.engine.attention import Memory, Span, Step
from ce_runtime.engine.network import Network
from ce_runtime.packing import Tokens, prefix_trees
from ce_runtime.precision import float32_logits

_REQUESTS_AT_ONCE = 2048


class Request(NamedTuple):
    inputs: Tokens
    targets: Tokens
    """The token that should follow each of the last len(targets) inputs."""


def score_any(network: Network, requests: Sequence[Request]) -> list[tuple[float, bool]]:
    """As `score`, for any causal model. One that the engine cannot run gets a plain pass for each request."""
    if network.obstacle() is not None or max(len(request.inputs) for request in requests) > network.window:
        return [_score_without_engine(network, request) for request in tqdm(requests, desc="Scoring", leave=False)]
    # Sorted, so that requests with a common prefix fall into one share.
    order = sorted(range(len(requests)), key=lambda index: list(requests[index].inputs))
    answers: dict[int, tuple[float, bool]] = {}
    for start in tqdm(range(0, len(order), _REQUESTS_AT_ONCE), desc="Scoring", leave=False):
        share = order[start : start + _REQUESTS_AT_ONCE]
        scores = network.within_memory(partial(score, network, [requests[index] for index in share]))
        answers.update(zip(share, scores, strict=True))
    return [answers[index] for index in range(len(requests))]


@torch.no_grad()
def _score_without_engine(network: Network, request: Request) -> tuple[float, bool]:
    inputs, targets = torch.tensor([request.inputs], device=network.device), torch.tensor(request.targets)
    with float32_logits(network.model):
        logits = network.model(inputs, use_cache=False).logits[0, -len(targets) :]
    logprobs, greedy = head.from_logits(logits, torch.arange(len(targets)), targets, torch.float32)
    return float(logprobs.cpu().double().sum()), bool(greedy.all())


@torch.no_grad()
def score(
    network: Network, requests: Sequence[Request], dtype: torch.dtype = torch.float32
) -> list[tuple[float, bool]]:
    """For each request: the log-probability of its targets, and whether greedy decoding would give them.

    The tree is run depth first, a step at a time. A later node can then descend only from nodes on one path, so
    that path's keys and values are all that is kept, and no token is run twice.
    """
    inputs = list(dict.fromkeys(tuple(request.inputs) for request in requests))
    forest = prefix_trees(inputs)
    nodes, targets, request_indices = _targets_by_node(requests, dict(zip(inputs, forest.places, strict=True)))
    last_descendant, positions = torch.tensor(forest.last_descendant), torch.tensor(forest.positions)

    from_states = network.head is not None and dtype == torch.float32
    # Full logits take the most memory, so a node that needs them counts three times.
    node_costs = torch.ones_like(last_descendant).index_fill(0, nodes, 1 if from_states else 3)
    step_sizes = _even_step_sizes(node_costs, network.step_tokens)
    memory = Memory(slots=1, places=max(map(len, inputs)) + max(step_sizes))
    cached_nodes = torch.arange(0)
    logprobs, greedy = torch.empty(len(nodes)), torch.empty(len(nodes), dtype=torch.bool)
    for new_nodes in torch.arange(len(last_descendant)).split(step_sizes):
        start, stop = int(new_nodes[0]), int(new_nodes[-1]) + 1
        span = Span(slot=0, start=len(cached_nodes), tokens=forest.tokens[start:stop])
        cached_nodes = torch.cat([cached_nodes, new_nodes])
        is_ancestor = (cached_nodes <= new_nodes[:, None]) & (new_nodes[:, None] <= last_descendant[cached_nodes])
        step = Step(memory, [[span]], network.device, visible=is_ancestor)

        in_step = slice(*torch.searchsorted(nodes, torch.tensor([start, stop])).tolist())
        logits_at, rows = (nodes[in_step] - start).unique(return_inverse=True)
        # The states and logits get no name, so that they are freed before the next step.
        if from_states:
            found = head.from_states(
                network.head, network.states(step, logits_at, positions[new_nodes]), rows, targets[in_step]
            )
        else:
            with float32_logits(network.model):
                found = head.from_logits(
                    network.logits(step, logits_at, positions[new_nodes]), rows, targets[in_step], dtype
                )
        logprobs[in_step], greedy[in_step] = (values.cpu() for values in found)

        still_needed = (last_descendant[cached_nodes] >= stop).nonzero()[:, 0]
        memory.keep(still_needed)
        cached_nodes = cached_nodes[still_needed]

    sums = torch.zeros(len(requests), dtype=torch.float64).index_add(0, request_indices, logprobs.double())
    misses = torch.zeros(len(requests), dtype=torch.long).index_add(0, request_indices, (~greedy).long())
    return list(zip(sums.tolist(), (misses == 0).tolist(), strict=True))


def _targets_by_node(requests: Sequence[Request], paths: dict[tuple[int, ...], list[int]]) -> Tensor:
    """Three rows, sorted by the first: the node that predicts each target, the target, and its request's index."""
    nodes: list[int] = []
    targets: list[int] = []
    for request in requests:
        nodes += paths[tuple(request.inputs)][-len(request.targets) :]
        targets += request.targets
    indices = np.repeat(np.arange(len(requests)), [len(request.targets) for request in requests])
    columns = np.stack([np.array(nodes), np.array(targets), indices]).astype(np.int64)
    return torch.from_numpy(np.ascontiguousarray(columns[:, columns[0].argsort(kind="stable")]))


def _even_step_sizes(node_costs: Tensor, step_cost: int) -> list[int]:
    """How many nodes each step runs, so that the steps cost about the same, and about `step_cost` at most."""
    running_cost = node_costs.cumsum(0)
    total = int(running_cost[-1])
    step_of_node = (running_cost - 1) * math.ceil(total / step_cost) // total
    sizes: list[int] = step_of_node.unique_consecutive(return_counts=True)[1].tolist()
    return sizes
