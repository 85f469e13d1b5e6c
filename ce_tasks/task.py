"""What our lm-eval tasks share: checked options, fresh requests, and pooled metrics with standard errors."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

import datasets
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.utils import normalize_gen_kwargs
from pydantic import ValidationError

from ce_tasks import yesno
from ce_tasks.errors import InputError, describe, refuse
from ce_tasks.intervals import Estimate
from ce_tasks.options import Options
from ce_tasks.prompting import Layout, Window

Doc = dict[str, Any]
Statistic = Callable[[list[Any]], Estimate]


OptionsT = TypeVar("OptionsT", bound=Options)


class PooledTask(ConfigurableTask, Generic[OptionsT]):
    """A task whose metrics pool its documents."""

    OPTIONS: type[OptionsT]
    LOWER_IS_BETTER: frozenset[str] = frozenset()
    seed: int | None = 0

    @abstractmethod
    def load(self, **declared: Any) -> tuple[list[Doc], str]:
        """The documents in a fair order, and the hash of the data. `declared` is the YAML's dataset_kwargs."""

    @abstractmethod
    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterable[tuple[Any, Any]]:
        """The arguments of each request for a document."""

    @abstractmethod
    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        """What the document gives each statistic. A statistic that it has no part in may be left out."""

    @abstractmethod
    def statistics(self) -> Mapping[str, Statistic]:
        """How each metric pools its observations."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._arguments = config["metadata"]
        try:
            self.options = self.OPTIONS.model_validate(self._arguments)
        except ValidationError as error:
            refuse(f"--metadata for {config['task']}", describe(error))
        declared = {key: value for key, value in config.items() if key != "class"}
        super().__init__(config=declared | {"test_split": "test", "metric_list": []})
        self._statistics = self.statistics()

    def download(self, dataset_kwargs: dict[str, Any] | None = None, **_: Any) -> None:
        self.docs, data_hash = self.load(**dataset_kwargs or {})
        # lm-eval wants a Dataset, but only to count and select. The documents stay plain dictionaries.
        self.dataset = {"test": datasets.Dataset.from_dict({"index": range(len(self.docs))})}
        # Only our own options are recorded: the model's arguments may hold a token.
        self.config.metadata = {
            "version": self.VERSION,
            "data_sha256": data_hash,
            **self.options.model_dump(mode="json"),
        }

    def doc_iterator(self, **selection: Any) -> Iterable[tuple[int, Doc]]:
        """The same dictionaries on every pass, so that what `requests` notes in one is scored and logged."""
        return ((index, self.docs[doc["index"]]) for index, doc in super().doc_iterator(**selection))

    def fewshot_docs(self) -> None:
        """lm-eval's sampler is unused: it does not see the item, so it may draw the item itself."""

    def set_fewshot_seed(self, seed: int | None = None) -> None:
        self.seed = seed

    def doc_to_text(self, doc: Doc, doc_to_text: Any = None) -> str:
        """Unused: `requests` writes the prompts."""
        return ""

    def doc_to_target(self, doc: Doc, doc_to_target: Any = None) -> Any:
        return doc.get("target", "")

    def build_all_requests(
        self,
        *,
        limit: int | None = None,
        samples: list[int] | None = None,
        rank: int = 0,
        world_size: int = 1,
        system_instruction: str | None = None,
        fewshot_as_multiturn: bool = False,
        chat_template: Callable[..., Any] | None = None,
        **_: Any,
    ) -> None:
        """Always built afresh: the key of --cache_requests leaves out the data, the options and the model."""
        layout = Layout(system_instruction, chat_template, fewshot_as_multiturn)
        window = Window.find(self._arguments)
        docs = dict(self.doc_iterator(rank=rank, limit=limit, samples=samples, world_size=world_size))
        self.prepare(list(docs.values()), layout, window)
        self._instances = [
            Instance(self.OUTPUT_TYPE, doc, arguments, index, (self.config.task, doc_id, self.config.repeats))
            for doc_id, doc in docs.items()
            for index, arguments in enumerate(self.requests(doc, layout, window))
        ]

    def prepare(self, docs: list[Doc], layout: Layout, window: Window) -> None:
        """Work that needs the command line's overrides, which arrive after the task is made. `docs` are those asked."""

    @property
    def written(self) -> bool:
        """Whether the model writes its answers, instead of giving log-likelihoods."""
        return bool(self.OUTPUT_TYPE == "generate_until")

    def yes_or_no(self, question: Any, layout: Layout, window: Window, name: str) -> list[tuple[Any, Any]]:
        """The requests for a question: one for text, or one for each answer's log-likelihood."""
        if self.written:
            settings = dict(normalize_gen_kwargs(self.config.generation_kwargs))
            self.require_room(question, settings["max_gen_toks"], window, name)
            return [(question, settings)]
        self.require_room(question, 1, window, name)
        return yesno.choices(question, layout)

    def require_room(self, prompt: Any, answer_tokens: int, window: Window, name: str) -> None:
        """lm-eval would cut a long prompt from the left."""
        budget = window.budget(self.options.max_prompt_tokens, answer_tokens)
        if not window.fits(prompt, budget):
            advice = ", or lower --num_fewshot" if self.config.num_fewshot else ""
            raise InputError(
                f"{self.config.task}: the prompt for {name!r} is over {budget} tokens. "
                f"Raise max_prompt_tokens or max_length{advice}"
            )

    def process_results(self, doc: Doc, results: list[Any]) -> dict[str, Any]:
        # lm-eval shows a standard error of ours only if it is a metric of its own that follows the value.
        seen = self.observe(doc, results)
        return {key: seen.get(name) for name in self._statistics for key in (name, f"{name}_stderr")}

    def aggregation(self) -> dict[str, Callable[[list[Any]], float | str]]:
        return {
            key: partial(_aggregate, statistic, part)
            for name, statistic in self._statistics.items()
            for part, key in enumerate((name, f"{name}_stderr"))
        }

    def higher_is_better(self) -> dict[str, bool]:
        return {name: name not in self.LOWER_IS_BETTER for name in self._statistics}


def _aggregate(statistic: Statistic, part: int, observations: list[Any]) -> float | str:
    result = statistic([seen for seen in observations if seen is not None])[:2][part]
    return "N/A" if result is None else result
