"""Answers some requests in one way and the rest in another."""

from collections.abc import Callable, Sequence
from typing import Any


def route_requests[T](
    requests: Sequence[T],
    is_chosen: Callable[[T], bool],
    answer_chosen: Callable[[list[T]], Any],
    answer_others: Callable[[list[T]], Any],
) -> list[Any]:
    """The answers are in the requests' order."""
    choices = [is_chosen(request) for request in requests]
    chosen = [request for request, choice in zip(requests, choices, strict=True) if choice]
    others = [request for request, choice in zip(requests, choices, strict=True) if not choice]
    chosen_answers = iter(answer_chosen(chosen) if chosen else ())
    other_answers = iter(answer_others(others) if others else ())
    return [next(chosen_answers) if choice else next(other_answers) for choice in choices]
