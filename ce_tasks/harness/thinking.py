"""Takes a reasoning model's thinking out of its text. Finished or not, thinking is never the answer."""

import re
from typing import NamedTuple

_TAG = "(?:think|thinking|thought|reasoning|scratchpad|seed:think)"
_START = re.compile(
    rf"<{_TAG}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel\|?>(?:analysis|thought)"
    r"|\A\s*+(?-i:analysis(?=[A-Z]))",  # gpt-oss, once its special tokens are dropped.
    re.IGNORECASE,
)
_END = re.compile(
    rf"</{_TAG}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>"
    r"|<\|channel\|>final<\|message\|>|assistantfinal",
    re.IGNORECASE,
)
_SPECIAL_TOKEN = re.compile(r"<\|\w+\|>")


class Said(NamedTuple):
    text: str
    unfinished: bool
    """Whether the model was still thinking when its text ended."""


def without_thinking(output: str, began_in_prompt: bool = False) -> Said:
    """What follows the last end of thinking. That needs no start, which a chat template may have written."""
    ends = [found.end() for found in _END.finditer(output)]
    if began_in_prompt and not ends:
        return Said("", True)
    text = output[ends[-1] :] if ends else output
    if start := _START.search(text):
        return Said(text[: start.start()], True)
    return Said(_SPECIAL_TOKEN.sub("", text), False)


def opens_thinking(prompt: str) -> bool:
    """Whether a prompt ends inside thinking, as DeepSeek-R1's template does."""
    return bool(_final_match(_START, prompt.rstrip().removesuffix("<|message|>")))


def ends_thinking(prompt: str) -> bool:
    return bool(_final_match(_END, prompt))


def closing_tag(prompt: str) -> str | None:
    """What ends the thinking that the prompt ends in, if that is known."""
    opening = _final_match(_START, prompt)
    if not opening or "channel" in opening:
        return None
    closing = opening.replace("begin_of", "end_of").replace("START", "END")
    return closing if closing != opening else f"{opening[0]}/{opening[1:]}"


def _final_match(pattern: re.Pattern[str], text: str) -> str | None:
    tail = text[-100:].rstrip()
    return next((found[0] for found in pattern.finditer(tail) if found.end() == len(tail)), None)
