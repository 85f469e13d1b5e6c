"""Brings what earlier releases wrote to today's shape, as it is read. A benchmark upgrades its own documents."""

import re
from collections.abc import Sequence
from typing import Any

_BUNDLED_UP_TO_0_2 = {
    "03c0b53e8ec83cef",
    "246edf492cf1d566",
    "31130d18aec82c62",
    "3d2680471a9dde4b",
    "4ce52b6acf947ddf",
    "8720f8e7b4f965d1",
    "b12daf31dabbd66a",
    "bc278e5d83402946",
    "c8c0612b647f0664",
    "dc68df04ab39f5c7",
}
"""The data hashes of the bundled sets."""
_VERSION_1_ANSWER = re.compile(
    r"[\W_]*+(?:answer[\W_]++)?(yes|no)(?![^\W_]|/|-\w)(?! +(?!(?:it|this|that|the|because)\b)\w)", re.IGNORECASE
)


def upgrade_metadata(task: str, metadata: dict[str, Any]) -> dict[str, Any]:
    """Up to 0.2.0, a task did not record its benchmark, nor whether its text was third-party."""
    if "data_sha256" not in metadata:  # The task is not ours.
        return metadata
    is_bundled = str(metadata["data_sha256"])[:16] in _BUNDLED_UP_TO_0_2
    return {"benchmark": task.split("_")[0], "third_party_text": not is_bundled} | metadata


def upgrade_written_answers(answered: Sequence[Any] | None, texts: Sequence[Any]) -> list[bool | None]:
    """A document's answers as they were scored. Version 1 did not log them, and read only a text's first word."""
    if answered and isinstance(answered[-1], list):
        return answered[-1]
    openings = (_VERSION_1_ANSWER.match(str(text)) for text in texts)
    return [opening[1].lower() == "yes" if opening else None for opening in openings]
