"""The classifier: one hidden layer on standardised features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_HIDDEN = 256
_EPOCHS = 4
_BATCH = 256
_DROPOUT = 0.3
_LEARNING_RATE = 1e-3
_CHUNK = 4096

Head = dict[str, Tensor]
"""`mean` and `scale`, and the weights of one or more members, stacked along the first axis."""


def fit(features: Sequence[Tensor], labels: Tensor, seeds: Sequence[int], device: torch.device) -> Head:
    """Train an ensemble, a member for each seed. `features` are blocks of columns; rows beyond `labels` are unused."""
    sample = _rows(features, torch.arange(0, len(labels), max(1, len(labels) // 8192)))
    head = {"mean": sample.mean(0), "scale": sample.std(0).clamp(min=1e-6)}
    on_device = {name: value.to(device) for name, value in head.items()}
    members = []
    for seed in seeds:
        with torch.random.fork_rng(), torch.enable_grad():
            torch.manual_seed(seed)
            members.append(_train_member(features, labels.float(), on_device))
    return head | {name: torch.stack([member[name] for member in members]).cpu() for name in members[0]}


@torch.no_grad()
def log_odds(head: Head, features: Sequence[Tensor]) -> Tensor:
    """The log-odds of a metaphor for each row, averaged over the ensemble."""
    result = []
    for rows in torch.arange(len(features[0])).split(_CHUNK):
        inputs = (_rows(features, rows) - head["mean"]) / head["scale"]
        # The keys are those of `_train_member`'s network: 0 is its hidden layer, and 3 its output layer.
        hidden = nn.functional.gelu(inputs @ head["0.weight"].mT + head["0.bias"][:, None])
        result.append((hidden @ head["3.weight"].mT + head["3.bias"][:, None]).mean(0)[:, 0])
    return torch.cat(result)


def best_threshold(scores: Tensor, labels: Tensor) -> float:
    """The cut with the best F1. Each decision is softened, or the luck of a few targets would pick the cut."""
    cuts = torch.linspace(-4, 4, 161)
    soft_decisions = torch.sigmoid((scores - cuts[:, None]) * 8)
    true_positives = soft_decisions[:, labels].sum(1)
    f1 = 2 * true_positives / (soft_decisions.sum(1) + labels.sum())
    return round(float(cuts[f1.argmax()]), 2)


def _rows(features: Sequence[Tensor], rows: Tensor) -> Tensor:
    return torch.cat([block.index_select(0, rows) for block in features], dim=1).float()


def _train_member(features: Sequence[Tensor], labels: Tensor, scaling: Head) -> dict[str, Tensor]:
    width, device = len(scaling["mean"]), scaling["mean"].device
    network = nn.Sequential(nn.Linear(width, _HIDDEN), nn.GELU(), nn.Dropout(_DROPOUT), nn.Linear(_HIDDEN, 1))
    network.to(device)
    batches = [batch for _ in range(_EPOCHS) for batch in torch.randperm(len(labels)).split(_BATCH)]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, total_steps=len(batches), pct_start=0.1, cycle_momentum=False
    )
    # Drawing a fresh dropout mask for so wide an input costs a CPU as much as the step itself. So each step
    # takes a random window of these masks, which also divide by the scale.
    masks = nn.functional.dropout(1 / scaling["scale"].expand(_CHUNK, -1), _DROPOUT)
    for batch in batches:
        first = int(torch.randint(_CHUNK - _BATCH, ()))
        inputs = _rows(features, batch).to(device).sub_(scaling["mean"]).mul_(masks[first : first + len(batch)])
        loss = nn.functional.binary_cross_entropy_with_logits(network(inputs)[:, 0], labels[batch].to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return dict(network.state_dict())
