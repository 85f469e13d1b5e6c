"""Keeps concurrent requests within a server's rate limit, and decides when to give up."""

import threading
import time
from collections.abc import Callable

from ce_adapters.api.responses import Failure, RateLimit, Rejection

FIRST_WAIT = 0.5
_LONGEST_WAIT_AFTER_FAILURE = 8
_LONGEST_WAIT_AT_RATE_LIMIT = 60
_PATIENCE = 15 * 60
"""Seconds. A rate limit that lasts longer is a quota for the hour or the day."""


class Stopped(Exception):
    """Another request has ended the run."""


class Pacer:
    """Starts with one request at a time and adds one with each answer. A rate limit pauses all, and starts it anew.

    The client's own retries are off: they would go on request by request, and would retry an exhausted quota.
    """

    def __init__(self, most_at_once: int, tries: int, on_pause: Callable[[float], object]) -> None:
        self._most_at_once, self._tries, self._on_pause = most_at_once, tries, on_pause
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._allowed, self._running = 1, 0
        self._answers = 0
        self._resume_at = 0.0
        self._limited_since: float | None = None

    def send[T](self, request: Callable[[], T]) -> T:
        """A try counts against `tries` only if no other request was answered since the one before."""
        failures, answers_before = 0, self._answers
        while True:
            try:
                return self._in_turn(request)
            except RateLimit:
                continue
            except Failure as failure:
                failures = 1 if self._answers > answers_before else failures + 1
                answers_before = self._answers
                if failures >= self._tries:
                    raise Rejection(f"it failed {failures} times in a row, last with {failure}") from None
                backoff = min(FIRST_WAIT * 2 ** (failures - 1), _LONGEST_WAIT_AFTER_FAILURE)
                self._stopped.wait(min(failure.wait or backoff, _LONGEST_WAIT_AT_RATE_LIMIT))

    def stop(self) -> None:
        """Requests that are under way still end, so that their answers are saved."""
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()

    def _in_turn[T](self, request: Callable[[], T]) -> T:
        with self._changed:
            while not self._stopped.is_set():
                pause = self._resume_at - time.monotonic()
                if pause <= 0 and self._running < self._allowed:
                    break
                self._changed.wait(pause if pause > 0 else None)
            else:
                raise Stopped
            self._running += 1
        try:
            answer = request()
        except RateLimit as limit:
            self._pause(limit)
            raise
        else:
            with self._changed:
                self._answers += 1
                if time.monotonic() >= self._resume_at:
                    self._allowed, self._limited_since = min(self._allowed + 1, self._most_at_once), None
            return answer
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _pause(self, limit: RateLimit) -> None:
        with self._changed:
            now = time.monotonic()
            if self._limited_since is None:
                self._limited_since = now
            waited = now - self._limited_since
            # With no word from the server, the wait so far is doubled.
            wait = limit.wait or min(max(waited, 2 * FIRST_WAIT), _LONGEST_WAIT_AT_RATE_LIMIT)
            if waited + wait > _PATIENCE:
                raise Rejection(f"its rate limit lasts over {_PATIENCE // 60} minutes: {limit}")
            self._allowed, self._resume_at = 1, max(self._resume_at, now + wait)
        self._on_pause(wait)
