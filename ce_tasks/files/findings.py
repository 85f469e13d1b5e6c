"""What `ce-eval check` reports."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

_SHOWN_PROBLEMS = 10
_ENOUGH_ROWS = 20


@dataclass
class Findings:
    uses: dict[str, str | None] = field(default_factory=dict)
    """For each task or command, what the file lacks for it, or None if it lacks nothing."""
    problems: dict[str, list[str]] = field(default_factory=dict)
    """For each kind of problem, a line for each case."""

    def note_if_too_few(self, rows: int, noun: str) -> None:
        if 0 < rows < _ENOUGH_ROWS:
            self.problems.setdefault("Too few rows", []).append(
                f"{rows} {noun}: under {_ENOUGH_ROWS}, an interval is too wide to tell models apart"
            )

    def __str__(self) -> str:
        lines = ["Supports:"]
        for use, lack in self.uses.items():
            lines.append(f"  no   {use}: needs {lack}" if lack else f"  yes  {use}")
        for kind, cases in self.problems.items():
            if cases:
                lines.append(f"{kind}:")
                lines += [f"  {case}" for case in cases[:_SHOWN_PROBLEMS]]
            if len(cases) > _SHOWN_PROBLEMS:
                lines.append(f"  and {len(cases) - _SHOWN_PROBLEMS} more")
        if not any(self.problems.values()):
            lines.append("No problems found.")
        return "\n".join(lines)


def describe_duplicates(noun: str, pairs: Iterable[tuple[str, str]]) -> list[str]:
    """A line for each value that several rows have, given (value, row's name)."""
    rows_by_value = defaultdict(list)
    for value, name in pairs:
        rows_by_value[value].append(name)
    return [
        f"{len(names)} rows have the {noun} {value[:60]!r}: {', '.join(map(repr, names[:3]))}"
        for value, names in rows_by_value.items()
        if len(names) > 1
    ]
