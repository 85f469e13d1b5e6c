"""Greedy decoding of many prompts at once. A sequence leaves when it stops, and the next prompt takes its slot."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ce_runtime.engine.attention import Memory, Span, Step
from ce_runtime.engine.network import Network
from ce_runtime.packing import shared_length

_MAX_SLOTS = 256
_MAX_DRAFT = 24

Choose = Callable[[list[int], Tensor], int]
"""The next token, given the tokens so far and the logits."""


@dataclass
class Job:
    prompt: list[int]
    limit: int
    """The most tokens to write."""
    stops: Callable[[list[int]], bool]
    """Whether the answer ends with these tokens."""
    choose: Choose | None = None
    """By default, the likeliest token."""
    answer: list[int] = field(default_factory=list)


@dataclass
class _Running:
    job: Job
    slot: int
    tokens: list[int]
    held: int
    """How many of the tokens the slot has."""
    source: int | None = None


def guess(tokens: Sequence[int], most: int) -> list[int]:
    """What followed the latest earlier occurrence of the longest ending that has one (prompt lookup).

    A longer match earns a longer guess, since a wrong token costs as much to check as a right one.
    """
    text = "".join(map(chr, tokens))
    length, end = 0, 0
    while length < _MAX_DRAFT and (at := text.rfind(text[-length - 1 :], 0, len(text) - 1)) >= 0:
        length += 1
        end = at + length
    period = tokens[end:]
    return [period[index % len(period)] for index in range(min(most, length))]


@torch.no_grad()
def decode(network: Network, jobs: Sequence[Job], done: Callable[[], object] = lambda: None) -> None:
    """Fill in each job's answer."""
    places = max(len(job.prompt) + job.limit for job in jobs)
    slots = max(1, min(network.held_tokens // places, len(jobs), _MAX_SLOTS))
    memory = Memory(slots, places, cleared=network.pads)
    waiting = deque(sorted(jobs, key=lambda job: job.prompt))
    running: list[_Running] = []
    latest: _Running | None = None
    while waiting or running:
        writing = [one for one in running if one.job.answer]
        spans = [
            Span(one.slot, one.held, [one.tokens[-1], *guess(one.tokens, one.job.limit - len(one.job.answer) - 1)])
            for one in writing
        ]
        groups = [spans[:]] if network.pads and spans else [[span] for span in spans]

        # Prompts are read in the same passes, one after another, each from where it parts from the one before.
        room = max(network.step_tokens // 2, 1)
        free = sorted(set(range(slots)) - {one.slot for one in running})
        while room > 0:
            if latest is None or latest.held >= len(latest.job.prompt):
                if not waiting or not free:
                    break
                latest = _admit(waiting.popleft(), latest, free)
                running.append(latest)
            span = Span(latest.slot, latest.held, latest.tokens[latest.held : latest.held + room], latest.source)
            latest.held, latest.source = span.end, None
            room -= len(span.tokens)
            spans.append(span)
            groups.append([span])

        at: list[int] = []
        checks = []
        offset = 0
        for one, span in zip(running, spans, strict=True):
            offset += len(span.tokens)
            if span.end >= len(one.tokens):
                draft = span.tokens[len(one.tokens) - span.start :]
                checks.append((one, draft, len(at)))
                at += range(offset - len(draft) - 1, offset)
        logits = network.logits(Step(memory, groups, network.device), torch.tensor(at, dtype=torch.long))
        likeliest = logits.max(-1).indices.tolist()
        for one, draft, first in checks:
            if _advance(one, draft, logits[first:], likeliest[first:]):
                running = [other for other in running if other is not one]
                done()
        del logits


def _admit(job: Job, before: _Running | None, free: list[int]) -> _Running:
    """A prompt's last token is always run, for its logits."""
    slot = before.slot if before and before.slot in free else free[0]
    free.remove(slot)
    shared = shared_length(before.job.prompt, job.prompt[:-1]) if before else 0
    return _Running(job, slot, list(job.prompt), shared, before.slot if before and before.slot != slot else None)


def _advance(one: _Running, draft: Sequence[int], logits: Tensor, likeliest: list[int]) -> bool:
    """Take tokens for as long as the draft was right, and one more. Returns whether the sequence has ended."""
    job = one.job
    for row, guessed in enumerate([*draft, None]):
        one.held = len(one.tokens)
        token = job.choose(one.tokens, logits[row]) if job.choose else likeliest[row]
        one.tokens.append(token)
        job.answer.append(token)
        if len(job.answer) >= job.limit or job.stops(job.answer):
            return True
        if token != guessed:
            break
    return False
