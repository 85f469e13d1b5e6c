"""What the leaderboard knows of each benchmark."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ce_tasks.concepts import metrics as concepts
from ce_tasks.concepts.options import ConceptOptions
from ce_tasks.harness import yesno
from ce_tasks.harness.options import Options
from ce_tasks.intervals import Estimate
from ce_tasks.metaphor import metrics as metaphor
from ce_tasks.metaphor.options import MetaphorOptions
from ce_tasks.sememe import metrics as sememe
from ce_tasks.sememe.options import SememeOptions


@dataclass(frozen=True)
class Family:
    name: str
    """How its tasks' names begin."""
    documents: str
    clusters: str
    options: type[Options]
    metrics: Mapping[str, Callable[[list[Any]], Estimate]]
    """The first is the one that rows are ordered by."""
    written: bool


def family(task: str, written: bool = False) -> Family | None:
    """Of a benchmark, or of a task whose name begins with it. None if that is not ours."""
    name = task.split("_")[0]
    if name == "conceptenrich":
        statistics: Mapping[str, Any] = yesno.STATISTICS if written else concepts.STATISTICS
        return Family(name, "concepts", "concepts", ConceptOptions, _ranked(statistics), written)
    if name == "vua":
        return Family(name, "sentences", "texts", MetaphorOptions, _ranked(metaphor.statistics(written, [""])), written)
    if name == "sememe":
        return Family(name, "terms", "terms", SememeOptions, sememe.F1S, True)
    return None


def _ranked(statistics: Mapping[str, Any]) -> dict[str, Any]:
    return {name: statistic for name, statistic in statistics.items() if name not in ("answered", "hit_token_limit")}
