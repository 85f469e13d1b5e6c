"""The sentences of `uses` and `old_uses`: how a typed cell is divided, and what each must have."""

import re

from ce_tasks.concepts.words import find_word, split_words

_BOUNDARY = re.compile(
    r"[;；]"
    r"|(?<=[。！？])(?![”」])"
    r"|(?<!\b[A-Za-z]\.)(?<!\b[DMS][rst]\.)(?<!\bMrs\.)"  # Not in "e.g. this" or "Dr. Wu".
    r"(?:(?<=[.!?])|(?<=[.!?][\"”]))[,\s]"
)


def divide_line(concept: str, line: str) -> list[str]:
    """The sentences of a line that a person typed. A semicolon or a full stop may also be inside one of them.

    Each sentence has the word, so the line is divided if every part has it, and is one sentence if only one part has.
    """
    parts = [part.strip() for part in _BOUNDARY.split(line) if split_words(part)]
    with_word = [part for part in parts if find_word(concept, part)]
    if len(with_word) < 2:
        return [line]
    if len(with_word) < len(parts):
        raise ValueError(f"it is unclear where the sentences of {line!r} end. Put each on its own line, or | between")
    return parts


def require_usable(concept: str, sentence: str) -> None:
    occurrence = find_word(concept, sentence)
    if occurrence is None:
        raise ValueError(
            f"{sentence!r} does not have the word {concept!r}. If it has an irregular form, mark that as in *mice*"
        )
    if not split_words(occurrence.before):
        raise ValueError(f"{sentence!r} begins with the word, which is scored by the words before it. Move it later")
