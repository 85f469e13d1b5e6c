"""Questions with the answer Yes or No: by log-odds, or as written text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum, auto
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
_CHINESE_CUE = re.compile(r"(答案|回答|结论)[是为](?= *+:? *+(?:[是否不对]|肯定|yes|no))", re.IGNORECASE)
_WORD = re.compile(
    r"(?<![a-z0-9])(?:(?P<yes>yes)(?![a-z0-9]|-\w)"
    # Not the "no" of "no idea" or "no one": a clause of its own must follow, or nothing.
    r"|no(?![a-z0-9]|-\w)(?: *+(?![\w ])| (?=(?:i|it|its|he|she|they|we|this|that|these|the|an?|there|not|because"
    r"|since|as|but|way)\b|[\w ]{1,60}?(?:\bnot|n['’]t)\b)))"
    r"|(?P<shi>是的|对的|肯定的|是(?!\w)|对(?!\w)|\A\W*+是)|不是|不对|否定的|否(?!\w)|不(?!\w)",
    re.IGNORECASE,
)
_CUE = re.compile(
    r"(?:\b(?:answer|verdict|conclusion)(?:(?: (?:to|in|for|here)\b[^.!\n]{0,100}?)? (?:is|(?:should|must|would) be))?"
    r"|\\boxed|答案|回答|结论)(?!\w)\W*+(?:(?:an?|clear|clearly|definitely|likely|probably|therefore) )*+\Z",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"(?:\b(?:if|unless|otherwise|other|were|whereas)\b|如果|若)[^.!\n。]*+\Z", re.IGNORECASE)
_CORRECTION = re.compile(r"\b(?:wait|actually,|on reflection|on second thought|correction)|等等|更正", re.IGNORECASE)
_BEFORE_A_CONCLUSION = re.compile(r"(?:,|\b(?:so|therefore|thus|hence|say|think)|所以|因此)[^\w.\n]*+\Z", re.IGNORECASE)
_BEFORE_A_SENTENCE = re.compile(r"[.!?:\n。]\W*+\Z")


class _Place(IntEnum):
    """Where a Yes or No stands, from the weakest sign that it is the answer to the strongest."""

    OPENS_A_SENTENCE = auto()
    CONCLUDES = auto()
    OPENS_THE_TEXT = auto()
    CORRECTS = auto()
    IS_CALLED_THE_ANSWER = auto()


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


def read(output: object, cut: bool = False) -> bool | None:
    """The Yes or No of a text that stands in the strongest place, and the last of those. None if it has none.

    A text that was `cut` off may have been on its way to another answer, so its conclusions do not count.
    """
    if not isinstance(output, str):
        return None
    text = without_thinking(output).text
    if len(text) > 2 * _ENDS_READ:
        text = f"{text[:_ENDS_READ]} … {text[-_ENDS_READ:]}"
    text = _CHINESE_CUE.sub(r"\1:", _MARKUP.sub("", unicodedata.normalize("NFKC", text)))
    text = _BOTH.sub(_unless_repeated, text)

    answers: dict[_Place, list[bool]] = defaultdict(list)
    for found in _WORD.finditer(text):
        if place := _place_of(found, text):
            answers[place].append(bool(found["yes"] or found["shi"]))
    best = max(answers, default=None)
    if best is None or (cut and best < _Place.OPENS_THE_TEXT):
        return None
    if best == _Place.OPENS_A_SENTENCE and len({*answers[best]}) > 1:
        return None
    return answers[best][-1]


def _place_of(found: re.Match[str], text: str) -> _Place | None:
    before, after = text[max(0, found.start() - 160) : found.start()], text[found.end() :]
    if after.startswith("?"):
        return None
    if not re.search(r"\w", text[: found.start()]):
        return _Place.OPENS_THE_TEXT
    if _CONDITION.search(before):
        return None
    if _CUE.search(before):
        return _Place.IS_CALLED_THE_ANSWER
    stands_alone = not re.match(r" *+\w", after)
    is_last_line = bool(re.search(r"\n\W*+\Z", before)) and not re.search(r"\w", after)
    concludes = is_last_line or (stands_alone and bool(_BEFORE_A_CONCLUSION.search(before)))
    opens_a_sentence = bool(_BEFORE_A_SENTENCE.search(before))
    if (concludes or opens_a_sentence) and stands_alone and _CORRECTION.search(text, 0, found.start()):
        return _Place.CORRECTS
    if concludes:
        return _Place.CONCLUDES
    return _Place.OPENS_A_SENTENCE if opens_a_sentence else None


def _unless_repeated(both: re.Match[str]) -> str:
    """A choice such as "Yes or No" is no answer, but a repeated word is one."""
    words = {word.lower() for word in re.findall("(?i)yes|no(?!r)", both[0])}
    return both[0] if len(words) == 1 else "either"


def read_before_next(text: str, cut: bool, prompt: str, question: re.Pattern[str]) -> bool | None:
    """As `read`, but not from the questions that a model goes on to invent. It may repeat the one that it was asked."""
    for found in question.finditer(text):
        answer = read(text[: found.start()])
        if answer is not None or found[0].strip() not in prompt:
            return answer
    return read(text, cut)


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
