"""What `ce-eval check` reports."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

_SHOWN = 10
_ENOUGH = 20


@dataclass
class Findings:
    uses: dict[str, str | None] = field(default_factory=dict)
    """For each task or command, what the file lacks for it, if anything."""
    problems: dict[str, list[str]] = field(default_factory=dict)

    def count(self, rows: int, what: str) -> None:
        if 0 < rows < _ENOUGH:
            self.problems.setdefault("Too few rows", []).append(
                f"{rows} {what}: under {_ENOUGH}, an interval is too wide to tell models apart"
            )

    def __str__(self) -> str:
        lines = [
            f"  {'no ' if lack else 'yes'}  {use}{f': needs {lack}' if lack else ''}" for use, lack in self.uses.items()
        ]
        for kind, own in self.problems.items():
            more = [f"  and {len(own) - _SHOWN} more"] * (len(own) > _SHOWN)
            lines += [f"{kind}:", *(f"  {line}" for line in own[:_SHOWN]), *more] if own else []
        return "\n".join(["Supports:", *lines, *["No problems found."] * (not any(self.problems.values()))])


def shared(what: str, pairs: Iterable[tuple[str, str]]) -> list[str]:
    """A line for each value that several rows have, given (value, row's name)."""
    owners = defaultdict(list)
    for value, name in pairs:
        owners[value].append(name)
    return [
        f"{len(names)} rows have the {what} {value[:60]!r}: {', '.join(map(repr, names[:3]))}"
        for value, names in owners.items()
        if len(names) > 1
    ]
