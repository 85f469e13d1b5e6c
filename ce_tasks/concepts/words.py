"""Finds a concept's word in a sentence as people write it, and divides a text into words."""

import re
from functools import lru_cache
from typing import NamedTuple

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, kana and Chinese characters: scripts that put no spaces between words."""
_LETTER = rf"[^\W_{_UNSPACED}]"
_WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}+(?:['’-]{_LETTER}+)*")
_MARKED = re.compile(rf"(?<!{_LETTER})(\*\*?)([^*\s](?:[^*]*[^*\s])?)\1")
_ARTICLE_OR_TO = re.compile(r"(?:an?|the|to) +(?=\w)", re.IGNORECASE)


class Occurrence(NamedTuple):
    """A sentence, divided at its word."""

    before: str
    written: str
    after: str


def strip_article(concept: str) -> str:
    """The concept as it stands in a sentence: "a cloud" is "cloud", and "to ghost" is "ghost"."""
    opening = _ARTICLE_OR_TO.match(concept)
    return concept[opening.end() :] if opening else concept


def is_unspaced(word: str) -> bool:
    return bool(re.match(f"[{_UNSPACED}]", word))


def split_words(text: str) -> list[str]:
    """In a script without spaces, each character counts as a word."""
    return _WORD.findall(text)


def list_runs(text: str, length: int) -> list[tuple[str, ...]]:
    """Each run of `length` words, in lower case. In a script without spaces, a word counts as two characters."""
    said = split_words(text.casefold())
    if 2 * sum(map(is_unspaced, said)) > len(said):
        length *= 2
    return [tuple(said[start : start + length]) for start in range(len(said) - length + 1)]


def take_words(text: str, count: int) -> str:
    """The text up to the end of its first `count` words, or of as many as it has."""
    ends = [found.end() for found in _WORD.finditer(text)][:count]
    return text[: ends[-1]] if ends else ""


def find_content_words(text: str) -> set[str]:
    """Without stop words or a plural's s."""
    stems = {word.removesuffix("s") for word in re.findall(r"\w+", text.casefold())}
    return stems - {"a", "an", "the", "of", ""}


def share_in_common(text: str, other: str) -> float:
    """The share of the text's content words that the other has."""
    words = find_content_words(text)
    return len(words & find_content_words(other)) / len(words) if words else 0.0


def find_word(concept: str, sentence: str) -> Occurrence | None:
    """Where the word first occurs, in any case and with any regular ending.

    A form that rules cannot find, such as *mice*, is marked with asterisks.
    """
    marked = _MARKED.search(sentence)
    found = _compile_forms(concept).search(sentence)
    is_marked_itself = marked and found and marked.start() <= found.start() < marked.end()
    if marked and (is_marked_itself or not found):
        return Occurrence(sentence[: marked.start()], marked[2], sentence[marked.end() :])
    if found:
        return Occurrence(sentence[: found.start()], found[0], sentence[found.end() :])
    return None


def count_word(concept: str, text: str) -> int:
    return len(_compile_forms(concept).findall(text))


def remove_word(concept: str, text: str) -> str:
    return " ".join(_compile_forms(concept).sub(" ", text).split())


@lru_cache(4096)
def _compile_forms(concept: str) -> re.Pattern[str]:
    """Any word of a phrase may be inflected, as in "rules of thumb", and a hyphen may stand for a space."""
    word = strip_article(concept)
    forms = r"[\s-]*".join(_list_forms(part) for part in re.split(r"[\s-]+", word) if part) or re.escape(word)
    start = "" if is_unspaced(word) else f"(?<!{_LETTER})"
    end = "" if is_unspaced(word[-1]) else f"(?:['’]s)?(?!{_LETTER})"
    return re.compile(start + forms + end, re.IGNORECASE)


def _list_forms(word: str) -> str:
    """A pattern for the word with the regular English endings."""
    forms = [word]
    if re.search("[a-z]$", word, re.IGNORECASE):
        stem, last = word[:-1], word[-1].lower()
        forms.append(f"{word}s")
        if last == "e":
            forms += [f"{word}d", f"{stem}ing", f"{word}ing"]
        else:
            forms += [word + ending for ending in ("ed", "ing", f"{last}ed", f"{last}ing")]
        if last in "sxzho":
            forms.append(f"{word}es")
        if last == "y":
            forms += [f"{stem}ies", f"{stem}ied"]
    return f"(?:{'|'.join(re.escape(form) for form in sorted(forms, key=len, reverse=True))})"
