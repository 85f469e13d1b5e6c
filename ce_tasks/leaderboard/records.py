"""The board and its parts. leaderboard.json stores them under these field names."""

from dataclasses import dataclass, field


@dataclass
class Score:
    value: float
    margin: float | None
    """Half of the 95% interval."""
    rank: list[int] | None = None
    """The best and the worst place that paired tests leave open."""


@dataclass
class Row:
    model: str
    seeds: int
    setup: str
    """Chat template, precision and dropped examples, and the items that have no answer."""
    answered: float | None
    """The share of items that have an answer."""
    scores: dict[str, Score | None] = field(default_factory=dict)
    groups: dict[str, dict[str, Score | None]] = field(default_factory=dict)
    """By group, then by metric."""
    roc: list[list[float]] | None = None
    gap_closed: Score | None = None
    """By the first metric: 0 for the untrained model, and 1 for that model with the definition in the prompt."""


@dataclass
class Difference:
    first: str
    second: str
    value: float
    margin: float | None
    p: float | None
    """After Holm's correction."""


@dataclass
class Column:
    """A task in one setting."""

    task: str
    title: str
    setting: dict[str, str]
    family: str
    """The benchmark's name."""
    written: bool
    """Whether the answers are generated text, and not log-likelihoods."""
    clusters: str
    """What the clusters are called, such as "concepts"."""
    groups_title: str
    metrics: list[str]
    rows: list[Row]
    differences: dict[str, list[Difference]]
    lower_is_better: list[str] = field(default_factory=list)
    perplexities: list[str] = field(default_factory=list)
    """The metrics that are no share from 0 to 1."""

    @property
    def has_gaps(self) -> bool:
        return any(row.gap_closed for row in self.rows)


@dataclass
class Board:
    columns: list[Column] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)
    """The rows that were trained on the benchmark's concepts."""
    notes: list[str] = field(default_factory=list)
