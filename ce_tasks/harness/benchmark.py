"""What a benchmark declares of itself: all that the leaderboard, the runner and `ce-eval check` know of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

import ce_tasks
from ce_tasks.files.findings import Findings
from ce_tasks.files.records import Record
from ce_tasks.harness.options import Options
from ce_tasks.stats.intervals import Estimate

Doc = dict[str, Any]
Statistic = Callable[[list[Any]], Estimate]


class Item(msgspec.Struct, omit_defaults=True):
    """One question as the page shows it: a line with a marked part, and details that open below it."""

    marked: str
    before: str = ""
    after: str = ""
    note: str = ""
    details: str = ""
    truth: bool | None = None
    """For a yes-or-no item, the right answer."""
    contrast: str = ""
    """For a yes-or-no item, the set that it is ranked in, if there are several. The first gives the ROC curve."""
    in_auc: bool = True
    golds: Sequence[Any] = ()
    """For an item whose answer is a tree, each right tree's nodes."""


class ShownAnswer(NamedTuple):
    """A model's answer to an item that is not yes-or-no."""

    text: str
    score: float
    nodes: Sequence[Any] = ()
    """Its tree, if it is one."""
    gold: int = 0
    """Which of the item's trees it was scored against."""


class Published(NamedTuple):
    """A paper's own figures, in points."""

    title: str
    header: list[str]
    rows: list[list[str]]


class FileKind(NamedTuple):
    """A kind of user's file, for `ce-eval check`."""

    name: str
    record: type[Record]
    examine: Callable[[Path, Sequence[Any]], Findings]


class Benchmark(ABC):
    """A folder under ce_tasks is a benchmark if it has a benchmark.py, whose BENCHMARK is one of these."""

    name: str
    version: int
    """Raised whenever a score could change."""
    terms: str
    """Whose data it is, in a sentence for the page."""
    options: type[Options] = Options
    order = 100
    """Its place on the leaderboard."""
    documents = "items"
    """What --limit counts, in the plural."""
    clusters = "items"
    """What an interval leaves out one of at a time."""
    key: tuple[str, ...] = ("id",)
    """The text fields that tell a document from the others."""
    yes_or_no = False
    """Whether each item is one written Yes or No, or two log-likelihoods. If not, a document is one item."""
    cuts_at_median = False
    """Whether a yes-or-no score means Yes above the median of its contrast, and not above 0."""
    answered_metric = "answered"
    """The share of items with an answer that could be read, if the tasks report one."""
    setup_notes: Mapping[str, str] = {}
    """Metrics to mention beside a model's score unless they are 0, each with a template for its value."""
    lower_is_better: frozenset[str] = frozenset()
    """Of its metrics."""
    perplexities: frozenset[str] = frozenset()
    """Those of its metrics that are no share from 0 to 1, and so are not shown in points."""
    public_groups: frozenset[str] = frozenset()
    """The groups whose names are the package's own, and no third-party text."""
    groups_title = "group"
    published: Published | None = None
    file_kinds: Sequence[FileKind] = ()
    has_baseline = False

    @abstractmethod
    def metrics(self, written: bool) -> Mapping[str, Statistic]:
        """Those that the leaderboard compares models on. Rows are ordered by the first."""

    @abstractmethod
    def items(self, doc: Doc) -> list[Item]:
        """In the order of the document's requests."""

    def select_item_responses(self, responses: list[Any], answered: Sequence[Any] | None) -> list[Any]:
        """Of a yes-or-no document's responses, those to its items. `answered` is its share of `answered_metric`."""
        return responses

    def show_answer(self, doc: Doc, text: str, score: float, answered: Sequence[Any]) -> ShownAnswer:
        """`score` is the document's own value of the first metric, and `answered` its share of `answered_metric`."""
        return ShownAnswer(text, score)

    def groups(self, docs: Sequence[Doc]) -> dict[str, float]:
        """Each group that the tasks report `<metric>_<group>` for, with its effective number of clusters."""
        return {}

    def effective_clusters(self, split: str, documents: int, limited: bool) -> float:
        """For the intervals of a run without samples. 0 gives none."""
        return documents

    def draws_examples(self, options: Mapping[str, Any]) -> bool:
        """Whether lm-eval's few-shot seed changes the prompts."""
        return False

    def taught_keys(self, docs: Sequence[Doc] | None) -> Iterable[str]:
        """How a training record would name what these documents test or, for None, what the bundled data does."""
        return ()

    def baseline(self, doc: Doc, item: int) -> float | str:
        """With `has_baseline`, ce-baseline's answer: the log-odds of Yes, or a text."""
        raise NotImplementedError

    def upgrade_doc(self, doc: Doc) -> Doc:
        """A logged document of an earlier release, in today's shape."""
        return doc

    def upgrade_answered(self, answered: list[Any], text: str) -> list[Any]:
        """The same for a document's share of `answered_metric`, where the item is not yes-or-no."""
        return answered


@cache
def all_benchmarks() -> dict[str, Benchmark]:
    """By name, in their order."""
    root = Path(ce_tasks.__file__).parent
    folders = [file.parent for file in root.rglob("benchmark.py") if (file.parent / "__init__.py").exists()]
    packages = {".".join(folder.relative_to(root).parts) for folder in folders} - {"harness"}
    modules = (f"ce_tasks.{package}.benchmark" for package in sorted(packages))
    found: list[Benchmark] = [import_module(module).BENCHMARK for module in modules]
    return {benchmark.name: benchmark for benchmark in sorted(found, key=lambda one: (one.order, one.name))}
