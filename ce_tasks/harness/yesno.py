"""Questions with the answer Yes or No: by log-odds, or as written text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from ce_tasks.harness.prompting import Layout
from ce_tasks.harness.thinking import without_thinking
from ce_tasks.stats.intervals import ratio

WORDS = {True: "Yes", False: "No"}
STATISTICS = dict.fromkeys(("acc", "f1", "answered"), ratio)
"""How `fractions` pool."""

_HUGE = 1e30
_ENDS_READ = 5000
"""Of a longer text, this many characters are read at each end."""

_MARKUP = re.compile(r"\\(?:text\w*|math\w+)|</?(?:b|strong|em|p)>|[*_`\"“”‘「」『』【】$]|(?<!\w)'|['’](?!\w)")
_BOTH = re.compile(
    r"\b(?:yes|no)(?:[ ,]*+(?:/|\||\bn?or\b|\band\b) *+|\s++(?:[-a-d1-2][.)]? )?)(?:yes|no)\b(?! \w)"
    r"|\b(?:yes|no) *+(?:/|n?or|and) *+(?:yes|no)\b"
    r"|是否|是不是|是 ?[/或和] ?(?:否|不是)|是还是(?:否|不是)",
    re.IGNORECASE,
)
_WORD = re.compile(
    r"(?<![a-z0-9])(?:(?P<yes>yes)(?![a-z0-9]|-\w)"
    # Not the "no" of "no idea" or "no one": a clause of its own must follow, or nothing.
    r"|no(?![a-z0-9]|-\w)(?: *+(?![\w ])| (?=(?:i|it|its|he|she|they|we|this|that|these|the|an?|there|not|because"
    r"|since|as|but|way)\b|[\w ]{1,60}?(?:\bnot|n['’]t)\b)))"
    r"|(?P<shi>是的|对的|是(?!\w)|对(?!\w)|\A\W*+是)|不是|不对|否(?!\w)|否定的|不(?!\w)",
    re.IGNORECASE,
)
_CUE = re.compile(
    r"(?:\b(?:answer|verdict|conclusion)(?: to [^.?!\n]{1,80}?)?(?: here)?(?: is| would be| must be|(?=\W))"
    r"|\\boxed|答案[是为]?|回答[是为]?|结论[是为]?)\W*+(?:(?:an?|clear|clearly|definitely|likely|probably) )*+\Z",
    re.IGNORECASE,
)
_CONCLUSION = re.compile(
    r"(?:\b(?:so|therefore|thus|hence|actually|overall|short|say|think)\b|所以|因此)[^\w.\n]*+\Z", re.IGNORECASE
)
_CLAUSE_START = re.compile(r"(?:\A|[.!?:\n。])\W*+\Z")


def choices(question: Any, layout: Layout) -> list[tuple[Any, str]]:
    """The (context, continuation) of Yes, then of No. A chat's reply starts with no space."""
    return [(question, word if layout.chat_template else f" {word}") for word in WORDS.values()]


def differences(loglikelihoods: Sequence[float]) -> list[float]:
    """The first of each pair less the second. A broken model's NaN says nothing either way, and stays in the count."""
    return list(np.nan_to_num(_subtracted(loglikelihoods), nan=0.0, posinf=_HUGE, neginf=-_HUGE).tolist())


def are_numbers(loglikelihoods: Sequence[float]) -> list[bool]:
    """For each pair, whether its difference is a number."""
    return list((~np.isnan(_subtracted(loglikelihoods))).tolist())


def _subtracted(loglikelihoods: Sequence[float]) -> Any:
    first, second = np.array(loglikelihoods, dtype=float).reshape(-1, 2).T
    with np.errstate(invalid="ignore"):
        return first - second


def read(output: object) -> bool | None:
    """The Yes or No of a text, or None.

    The last one that is called the answer counts. Else the last that is drawn as a conclusion, else the one that opens
    the text, and else those that open a sentence, if they agree.
    """
    if not isinstance(output, str):
        return None
    text = without_thinking(output).text
    if len(text) > 2 * _ENDS_READ:
        text = f"{text[:_ENDS_READ]} … {text[-_ENDS_READ:]}"
    text = _BOTH.sub(_unless_repeated, _MARKUP.sub("", unicodedata.normalize("NFKC", text)))

    called, concluded, opening, others = [], [], [], set()
    for found in _WORD.finditer(text):
        answer = bool(found["yes"] or found["shi"])
        before = text[max(0, found.start() - 120) : found.start()]
        if text.startswith("?", found.end()):
            continue
        if _CUE.search(before):
            called.append(answer)
        elif _CONCLUSION.search(before):
            concluded.append(answer)
        elif not re.search(r"\w", text[: found.start()]):
            opening.append(answer)
        elif _CLAUSE_START.search(before):
            others.add(answer)
    if ranked := called or concluded or opening:
        return ranked[-1]
    return others.pop() if len(others) == 1 else None


def _unless_repeated(both: re.Match[str]) -> str:
    """ "Yes or No" is no answer, and "No, no" is one."""
    words = {word.lower() for word in re.findall("(?i)yes|no(?!r)", both[0])}
    return both[0] if len(words) == 1 else "either"


def read_before_next(text: str, prompt: str, question: re.Pattern[str]) -> bool | None:
    """As `read`, but not from the questions that a model goes on to invent. It may repeat the one that it was asked."""
    for found in question.finditer(text):
        answer = read(text[: found.start()])
        if answer is not None or found[0].strip() not in prompt:
            return answer
    return read(text)


def fractions(labels: Sequence[bool], answers: Sequence[bool | None]) -> dict[str, tuple[Any, ...]]:
    """Each metric's numerator and denominator. No answer counts as the wrong one.

    `answered` ends with the answers themselves, so that the samples keep them as they were scored.
    """
    pairs = list(zip(labels, answers, strict=True))
    right = sum(label == answer for label, answer in pairs)
    found = sum(label and answer is True for label, answer in pairs)
    return {
        "acc": (right, len(pairs)),
        "f1": (2 * found, 2 * found + len(pairs) - right),
        "answered": (sum(answer is not None for answer in answers), len(pairs), list(answers)),
    }
