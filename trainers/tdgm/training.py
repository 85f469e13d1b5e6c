"""Trains the network on a pool's trees."""

import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm
from transformers import get_linear_schedule_with_warmup

from trainers.tdgm.network import FrozenEncoder, Network
from trainers.tdgm.settings import Settings
from trainers.tdgm.symbols import FIRST, Symbols

_FIRST_WEIGHT = 2.0
"""The weight of the root in the loss, since every triple below it depends on it."""


@torch.no_grad()
def initialise_symbols(network: Network, frozen: FrozenEncoder, symbols: Symbols) -> None:
    """Start each sememe at the encoder's vector for its name, which is all there is to go by for a rare one."""
    states = frozen.states([label.replace("|", " ") for label in symbols.labels])
    network.eval()
    names = torch.cat([network.read(batch).pooled for batch in _chunks(states, 256)])
    network.symbols[symbols.first_label :] = normalize(names - names.mean(0), dim=1)


def teacher_forced_states(network: Network, states: Sequence[Tensor], steps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The decoder's state at each step of the given trees, one tree after another, and each term's pooled vector."""
    device = network.symbols.device
    _, previous, parents, _ = pad_sequence(list(steps), batch_first=True).to(device).unbind(-1)
    lengths = torch.tensor([len(tree_steps) for tree_steps in steps])
    is_step = torch.arange(previous.shape[1]) < lengths[:, None]
    reading = network.read(states)
    decoded, _ = network.advance(reading, previous[:, None], parents[:, None])
    return decoded[:, 0][is_step.to(device)], reading.pooled


def length_sorted_batches(
    terms: Sequence[int], states: Sequence[Tensor], steps: Sequence[Tensor], size: int
) -> list[list[int]]:
    """Batches of terms whose texts, and then whose trees, are of similar length, since both are padded."""
    by_text_length = sorted(terms, key=lambda term: len(states[term]))
    batches = []
    for band in _chunks(by_text_length, 4 * size):
        batches += _chunks(sorted(band, key=lambda term: len(steps[term])), size)
    return batches


def _chunks[T](items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _plan_batches(
    states: Sequence[Tensor], steps: Sequence[Tensor], repeats: Sequence[int], settings: Settings
) -> list[list[int]]:
    """The terms of every batch of the run. Only 32 batches are sorted together, so that the epochs differ."""
    rng = random.Random(settings.seed)
    terms = [term for term, count in enumerate(repeats) for _ in range(count)]
    size = settings.batch_size(len(states))
    plan = []
    for _ in range(settings.epochs(len(states))):
        rng.shuffle(terms)
        epoch = []
        for chunk in _chunks(terms, 32 * size):
            epoch += length_sorted_batches(chunk, states, steps, size)
        plan += rng.sample(epoch, len(epoch))
    return plan


def train(
    network: Network, states: Sequence[Tensor], steps: Sequence[Tensor], repeats: Sequence[int], settings: Settings
) -> None:
    """An epoch has each term as often as `repeats` says."""
    plan = _plan_batches(states, steps, repeats, settings)
    size = settings.batch_size(len(states))
    decoder = [weight for name, weight in network.named_parameters() if not name.startswith("top.")]
    groups: list[dict[str, Any]] = [
        {"params": decoder},
        {"params": list(network.top.parameters()), "lr": settings.encoder_learning_rate},
    ]
    optimizer = torch.optim.AdamW(groups, settings.learning_rate, (0.9, 0.98), weight_decay=0.05, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(plan) // 20, len(plan))
    network.train()
    bar = tqdm(plan, desc="Training NNP-TDGM", mininterval=2)
    for batch in bar:
        batch_steps = [steps[index] for index in batch]
        kinds, _, _, targets = torch.cat(batch_steps).to(network.symbols.device).T
        decoded, _ = teacher_forced_states(network, [states[index] for index in batch], batch_steps)
        losses = cross_entropy(network.logits(decoded, kinds), targets, reduction="none")
        loss = (losses * torch.where(kinds == FIRST, _FIRST_WEIGHT, 1.0)).sum() / size
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10.0, error_if_nonfinite=True)
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
    network.eval()
