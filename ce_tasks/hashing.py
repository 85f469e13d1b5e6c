"""Fingerprints, and the orders made from them, which no seed, platform or library version changes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable


def fingerprint(*values: object) -> str:
    """SHA-256 of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def fair_order[T](records: Iterable[T], name: Callable[[T], object], group: Callable[[T], str]) -> list[T]:
    """Shuffle so that every prefix, which is what --limit takes, holds each group in proportion."""
    groups = defaultdict(list)
    for record in sorted(records, key=lambda record: fingerprint(name(record))):
        groups[group(record)].append(record)
    # Each group is spread evenly between 0 and 1. Its own offset keeps groups of equal size from tying.
    positioned = []
    for label, members in groups.items():
        offset = int(fingerprint(label), 16) / 2**256
        for index, record in enumerate(members):
            position = (index + offset) / len(members)
            positioned.append((position, record))
    return [record for _, record in sorted(positioned, key=lambda pair: pair[0])]
