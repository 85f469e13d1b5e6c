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
    tail = prompt[-100:].rstrip()
    return any(found.end() == len(tail) for found in _START.finditer(tail))
