"""The settings of a request for text, and whether the token limit cut the text short."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

from lm_eval.models.utils import normalize_gen_kwargs

from ce_tasks.errors import InputError, suggestion
from ce_tasks.harness.fixed_settings import decoding_defaults
from ce_tasks.harness.prompting import Layout, Window, prompt_text
from ce_tasks.harness.thinking import opens_thinking, without_thinking

ROOM_TO_THINK = "room_to_think"
"""In a request's settings: the limit is ours and not the user's, so a back end may raise it for a reasoning model."""

_LIMITS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_NO_STOP = "<|endoftext|>"
"""Some APIs refuse an empty list of stop strings."""
_THINKING_TOKENS = 4096
_LOOP_BYTES = 200
_LOOP_TAIL = 1000
"""Long thinking compresses well even when it gets somewhere, so only this many last characters count."""
_LOOP_COMPRESSION = 3
"""Prose of a few hundred tokens compresses to about half."""


class Reply(str):
    """An answer from a back end that knows whether the token limit cut it."""

    cut = False


class Output(NamedTuple):
    text: str
    """Without thinking."""
    cut: bool
    """By the token limit."""
    needs_room: bool
    """Whether a higher limit might have brought an answer. It would not help a model that repeats itself."""


class Cuts(NamedTuple):
    """An observation of `hit_token_limit`."""

    cut: int
    texts: int
    unanswered: int
    """The texts that have no answer because they were cut."""


@dataclass(frozen=True)
class Generation:
    settings: dict[str, Any]
    window: Window
    model: Any
    cut_means_no_room: bool

    @classmethod
    def plan(
        cls, given: Mapping[str, Any], room: int, model: Any, layout: Layout, window: Window, stop: str | None = None
    ) -> Generation:
        """`given` are the user's settings, and `room` our limit. `stop` is where running text has left the answer.

        A chat ends by itself. It gets no stop string, which would also fire inside thinking.
        """
        for name in given.keys() - {*_LIMITS}:
            if get_close_matches(name, _LIMITS, cutoff=0.85):  # A server would ignore it.
                raise InputError(f"--gen_kwargs: {name} is not a setting.{suggestion(name, _LIMITS)}")
        if _thinks(model, layout):
            room = max(room, min(room + _THINKING_TOKENS, (window.length or 2 * _THINKING_TOKENS) // 2))
        models_own = getattr(model, "stated_limit", None)
        is_stated = models_own or any(given.get(name) is not None for name in _LIMITS)
        given = {**decoding_defaults(model), **given}
        try:
            # The second pass sets the temperature of greedy decoding, which the first may only have chosen.
            settings = dict(normalize_gen_kwargs(normalize_gen_kwargs(given, models_own or room)))
        except (ValueError, TypeError) as error:
            raise InputError(f"--gen_kwargs: {error}") from None
        limit = settings["max_gen_toks"]
        if not 0 < limit < (window.length or limit + 1):
            raise InputError(f"max_gen_toks={limit} must be above 0, and below the model's context length")
        tells_cuts = getattr(model, "tells_cuts", False)
        stops = bool(stop) and not (layout.chat_template or tells_cuts or getattr(model, "think_end_token", None))
        settings["until"] = list(dict.fromkeys([*settings["until"], stop] if stops else settings["until"])) or [
            _NO_STOP
        ]
        if tells_cuts and not is_stated:
            settings[ROOM_TO_THINK] = True
        # Running text that has had room for any answer and has not reached its stop string is off the track.
        return cls(settings, window, model, cut_means_no_room=not stops or limit < room)

    @property
    def limit(self) -> int:
        return int(self.settings["max_gen_toks"])

    @property
    def sees_cuts(self) -> bool:
        """If not, only unfinished thinking shows that a text was cut."""
        return bool(self.window.encode or getattr(self.model, "tells_cuts", False))

    def read(self, prompt: Any, output: object) -> Output:
        raw = output if isinstance(output, str) else ""  # lm-eval's API back ends may give None.
        cut = raw.cut if isinstance(raw, Reply) else self._fills(raw, self.limit)
        if getattr(self.model, "think_end_token", None) and not isinstance(raw, Reply):
            # lm-eval removes finished thinking, so text that fills the limit never reached the end token. Tokenized
            # again it may be a little shorter, since special tokens are dropped.
            thinks = getattr(self.model, "enable_thinking", None) is not False
            began = thinks and self._fills(raw, int(0.98 * self.limit) - 2)
        else:
            began = opens_thinking(prompt_text(prompt))
        text, unfinished = without_thinking(raw, began)
        ran_out = unfinished or (cut and self.cut_means_no_room)
        needs_room = ran_out and not repeats_itself(raw[-_LOOP_TAIL:] if unfinished else text)
        return Output(text, cut or unfinished, needs_room)

    def require_room(self, subject: str, unanswered: int, items: int) -> None:
        """A score over items that the limit left `unanswered` would measure the limit, and not the model."""
        if 2 * unanswered > items:
            raise too_little_room(subject, unanswered, items, max(self.limit, getattr(self.model, "highest_limit", 0)))

    def _fills(self, text: str, tokens: int) -> bool:
        encodable = text.encode(errors="replace").decode()  # Tokenizers raise on a lone surrogate.
        return self.window.encode is not None and not self.window.fits(encodable, tokens - 1)


def _thinks(model: Any, layout: Layout) -> bool:
    """Whether a model that is run here says that it reasons first. A chat API finds the room that it needs."""
    if getattr(model, "tells_cuts", False) or getattr(model, "enable_thinking", None) is False:
        return False
    if getattr(model, "think_end_token", None):
        return True
    return layout.chat_template is not None and opens_thinking(prompt_text(layout.ask("Hello", "")))


def count_cuts(outputs: Sequence[Output], answered: Sequence[bool]) -> Cuts:
    unanswered = sum(output.needs_room and not given for output, given in zip(outputs, answered, strict=True))
    return Cuts(sum(output.cut for output in outputs), len(outputs), unanswered)


def too_little_room(subject: str, unanswered: int, items: int, limit: int) -> InputError:
    return InputError(
        f"{subject}: the limit of {limit} tokens cut off {unanswered} of {items} answers before they were given, so "
        f"there is no score. Raise max_gen_toks, as in --gen_kwargs max_gen_toks={max(256, 2 * limit)} (`gen_kwargs` "
        "in a config). A reasoning model needs several thousand"
    )


def repeats_itself(text: str) -> bool:
    content = text.encode(errors="replace")
    return len(content) >= _LOOP_BYTES and len(content) > _LOOP_COMPRESSION * len(zlib.compress(content))
