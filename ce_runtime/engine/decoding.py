"""Greedy decoding of many prompts at once. A sequence leaves when it stops, and the next prompt takes its slot."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ce_runtime.engine.attention import Memory, Span, Step
from ce_runtime.engine.network import Network
from ce_runtime.packing import shared_length

_MAX_SLOTS = 256
_MAX_DRAFT = 24

Choose = Callable[[list[int], Tensor, int], int]
"""The next token, given the tokens so far, the logits, and the likeliest token, which saves a read from the device."""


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
    """The prompt and the answer so far."""
    cached: int
    """How many of the tokens the slot has."""
    source: int | None = None
    """Another slot, from which the cached tokens have yet to be copied."""


class _Check(NamedTuple):
    """A sequence that gets logits in this step: a row for its last token, then one for each token of its draft."""

    sequence: _Running
    draft: Sequence[int]
    first_row: int


def draft_by_lookup(tokens: Sequence[int], limit: int) -> list[int]:
    """Guess the next tokens: find the longest suffix that occurred before, and copy what followed it last time.

    A longer match earns a longer draft, since a wrong token costs as much to check as a right one.
    """
    text = "".join(map(chr, tokens))  # As a string, for the speed of `rfind`.
    match_length, match_end = 0, 0
    while match_length < _MAX_DRAFT:
        start = text.rfind(text[-match_length - 1 :], 0, len(text) - 1)
        if start < 0:
            break
        match_length += 1
        match_end = start + match_length
    following = tokens[match_end:]
    return [following[index % len(following)] for index in range(min(limit, match_length))]


class _Scheduler:
    """Gives waiting jobs a slot, and decides which tokens each step runs."""

    def __init__(self, jobs: Sequence[Job], slots: int) -> None:
        self.waiting = deque(sorted(jobs, key=lambda job: job.prompt))
        self.running: list[_Running] = []
        self._slots = slots
        self._latest: _Running | None = None

    def answer_spans(self) -> list[Span]:
        """For each sequence that has begun its answer: its last token and a draft of the next ones."""
        spans = []
        for sequence in self.running:
            job = sequence.job
            if job.answer:
                draft = draft_by_lookup(sequence.tokens, job.limit - len(job.answer) - 1)
                spans.append(Span(sequence.slot, sequence.cached, [sequence.tokens[-1], *draft]))
        return spans

    def prompt_spans(self, budget: int) -> list[Span]:
        """Up to `budget` tokens of prompts, one prompt after another, each from where it parts from the last."""
        free_slots = sorted(set(range(self._slots)) - {sequence.slot for sequence in self.running})
        spans = []
        while budget > 0:
            sequence = self._latest
            if sequence is None or sequence.cached >= len(sequence.job.prompt):
                if not self.waiting or not free_slots:
                    break
                sequence = self._latest = _admit(self.waiting.popleft(), sequence, free_slots)
                self.running.append(sequence)
            tokens = sequence.tokens[sequence.cached : sequence.cached + budget]
            spans.append(Span(sequence.slot, sequence.cached, tokens, sequence.source))
            sequence.cached += len(tokens)
            sequence.source = None
            budget -= len(tokens)
        return spans

    def finish(self, sequence: _Running) -> None:
        self.running = [other for other in self.running if other is not sequence]


@torch.no_grad()
def decode(network: Network, jobs: Sequence[Job], on_finish: Callable[[], object] = lambda: None) -> None:
    """Fill in each job's answer. Prompts are read in the same passes that extend the other jobs' answers."""
    places = max(len(job.prompt) + job.limit for job in jobs)
    slots = max(1, min(network.affordable_cache_tokens() // places, len(jobs), _MAX_SLOTS))
    memory = Memory(slots, places, cleared=network.pads)
    scheduler = _Scheduler(jobs, slots)
    while scheduler.waiting or scheduler.running:
        answer_spans = scheduler.answer_spans()
        prompt_spans = scheduler.prompt_spans(max(network.step_tokens // 2, 1))
        groups = [answer_spans] if network.pads and answer_spans else [[span] for span in answer_spans]
        groups += [[span] for span in prompt_spans]

        checks, logits_at = _plan_checks(scheduler.running, answer_spans + prompt_spans)
        logits = network.logits(Step(memory, groups, network.device), torch.tensor(logits_at, dtype=torch.long))
        likeliest = logits.max(-1).indices.tolist()
        for sequence, draft, first_row in checks:
            if _advance(sequence, draft, logits[first_row:], likeliest[first_row:]):
                scheduler.finish(sequence)
                on_finish()
        del logits  # Before the next step makes its own.


def _plan_checks(running: Sequence[_Running], spans: Sequence[Span]) -> tuple[list[_Check], list[int]]:
    """The sequences whose span reaches their last token, and the tokens of the step whose logits they need."""
    checks = []
    logits_at: list[int] = []
    end = 0
    for sequence, span in zip(running, spans, strict=True):
        end += len(span.tokens)
        if span.end >= len(sequence.tokens):
            draft = span.tokens[len(sequence.tokens) - span.start :]
            checks.append(_Check(sequence, draft, first_row=len(logits_at)))
            logits_at += range(end - len(draft) - 1, end)
    return checks, logits_at


def _admit(job: Job, previous: _Running | None, free_slots: list[int]) -> _Running:
    """Give the job a slot, and reuse the cached prefix that it shares with the previous job."""
    if previous is None:
        return _Running(job, free_slots.pop(0), list(job.prompt), cached=0)
    shared = shared_length(previous.job.prompt, job.prompt[:-1])  # The last token is always run, for its logits.
    if previous.slot in free_slots:
        free_slots.remove(previous.slot)
        return _Running(job, previous.slot, list(job.prompt), cached=shared)
    return _Running(job, free_slots.pop(0), list(job.prompt), cached=shared, source=previous.slot)


def _advance(sequence: _Running, draft: Sequence[int], logits: Tensor, likeliest: list[int]) -> bool:
    """Take tokens for as long as the draft was right, and one more. Returns whether the sequence has ended."""
    job = sequence.job
    for row, drafted in enumerate([*draft, None]):
        sequence.cached = len(sequence.tokens)
        token = job.choose(sequence.tokens, logits[row], likeliest[row]) if job.choose else likeliest[row]
        sequence.tokens.append(token)
        job.answer.append(token)
        if len(job.answer) >= job.limit or job.stops(job.answer):
            return True
        if token != drafted:
            break
    return False
