"""What our lm-eval tasks share: checked options, fresh requests, and pooled metrics with standard errors."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, cast

import datasets
from lm_eval.api.task import ConfigurableTask

from ce_tasks.errors import InputError
from ce_tasks.harness import yesno
from ce_tasks.harness.benchmark import Benchmark, Doc, Statistic
from ce_tasks.harness.cache_owner import claim_for_stock_model
from ce_tasks.harness.chat import ChatTemplate
from ce_tasks.harness.fixed_settings import TaskRequest, fix_settings, require_open_contexts
from ce_tasks.harness.generation import Cuts, Generation, Output
from ce_tasks.harness.lm_eval_internals import current_evaluation, with_standard_errors
from ce_tasks.harness.options import Options, refuse_unused
from ce_tasks.harness.prompting import Layout, Window, prompt_text
from ce_tasks.harness.routes import STOCK_KEYS, Metadata, refuse_idle_keys

_YES_NO_TOKENS = 8
_YES_NO_TOKENS_IN_CHAT = 64
"""A chat model may give a reason first, and stops by itself."""


class PooledTask[OptionsT: Options](ConfigurableTask):
    """A task whose metrics pool its documents."""

    BENCHMARK: ClassVar[Benchmark]
    options: OptionsT
    LOWER_IS_BETTER: frozenset[str] = frozenset({"hit_token_limit"})
    seed: int | None = 0
    _predicts_only = False

    @abstractmethod
    def load(self) -> tuple[list[Doc], str]:
        """The documents in a fair order, and the hash of the data."""

    @abstractmethod
    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterable[tuple[Any, Any]]:
        """The arguments of each request for a document."""

    @abstractmethod
    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        """What the document gives each statistic. A statistic that it has no part in may be left out.

        The results of a task that asks for text are `Output`s.
        """

    def statistics(self) -> Mapping[str, Statistic]:
        """How each metric pools its observations. A task may report more than the leaderboard compares."""
        return self.BENCHMARK.metrics(self.written)

    def breakdowns(self) -> Iterable[str]:
        """The metrics that lm-eval's table leaves out, unless the option `breakdowns` asks for them."""
        return ()

    def __init__(self, config: dict[str, Any]) -> None:
        refuse_idle_keys(config)
        name, written = config["task"], config["output_type"] == "generate_until"
        self.metadata = Metadata(config["metadata"], self.BENCHMARK.options)
        self._dataset_kwargs = config.get("dataset_kwargs") or {}
        declared = config.get("fixed_options", {}) | self._dataset_kwargs
        given = self.metadata.for_tasks(current_evaluation())
        self.options = cast(OptionsT, self.BENCHMARK.options.settle(name, declared, given, written))
        self.written_form: str | None = name if written else config.get("written_form")
        """The task that asks the same of a model that gives no log-likelihoods."""

        stock = {key: value for key, value in config.items() if key in STOCK_KEYS}
        stock["metadata"] = {"version": self.BENCHMARK.version}
        if written:  # lm-eval's own default would end an answer at its first blank line.
            stock["generation_kwargs"] = {"until": []} | (config.get("generation_kwargs") or {})
        super().__init__(config=stock | {"test_split": "test", "metric_list": []})

    def download(self, *_: Any, **__: Any) -> None:
        refuse_unused(f"The dataset_kwargs of {self.config.task}", self._dataset_kwargs, [self])
        self.docs, data_hash = self.load()
        for doc in self.docs:  # For a back end that answers from the document.
            doc["benchmark"] = self.BENCHMARK.name
        self._statistics = self.statistics()
        self._result_keys = with_standard_errors(self._statistics)
        # lm-eval wants a Dataset, but only to count and select. The documents stay plain dictionaries.
        self.dataset = {"test": datasets.Dataset.from_dict({"index": range(len(self.docs))})}
        # Only our own options are recorded: the model's arguments may hold a token.
        self.config.metadata = {
            "version": self.VERSION,
            "benchmark": self.BENCHMARK.name,
            "data_sha256": data_hash,
            "third_party_text": not self.options.bundled,
            **self.options.model_dump(mode="json"),
        }
        if "version" in self.metadata.values:
            self.config.metadata["variant_version"] = self.metadata.values["version"]
        if not getattr(self.options, "breakdowns", False) and (hidden := list(self.breakdowns())):
            self.config.metadata["not_printed"] = hidden

    def doc_iterator(
        self, *, rank: int = 0, limit: int | None = None, world_size: int = 1, samples: list[int] | None = None
    ) -> Iterable[tuple[int, Doc]]:
        """The same dictionaries on every pass, so that what `requests` notes in one is scored and logged.

        They follow the order of --samples, as the ids that lm-eval logs do. Its own iterator does not.
        """
        indices: Sequence[int] = samples or range(len(self.docs))[: int(limit) if limit else None]
        if len({*indices}) < len(indices) or not {*indices} <= {*range(len(self.docs))}:
            raise InputError(f"--samples for {self.config.task} must be different numbers below {len(self.docs)}")
        return [(place, self.docs[index]) for place, index in enumerate(indices)][rank::world_size]

    def fewshot_docs(self) -> None:
        """lm-eval's sampler is unused: it does not see the item, so it may draw the item itself."""

    def set_fewshot_seed(self, seed: int | None = None) -> None:
        self.seed = seed

    def override_metric(self, metric_name: str) -> None:
        """For --predict_only, whose text is kept even if the token limit left it without answers."""
        self._predicts_only = True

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
        evaluation = current_evaluation()
        self.metadata.refuse_unused(
            evaluation, [task for task in evaluation.tasks if isinstance(task, PooledTask)] or [self]
        )
        if evaluation.cache is not None:
            claim_for_stock_model(evaluation.cache, evaluation.model, evaluation.model_arguments)
        self.model = evaluation.model
        fix_settings(self.model)
        require_open_contexts(self.model)
        if not self.written and getattr(self.model, "enable_thinking", None):
            raise InputError(
                f"{self.config.task} scores the answer with no thinking before it. Leave out enable_thinking=True, "
                "or use a task that asks for text"
            )
        template = ChatTemplate.of_back_end(self.model, chat_template) if chat_template else None
        layout = Layout(system_instruction, template, fewshot_as_multiturn, may_think=self.written)
        window = Window.find(self.metadata.values, self.model)
        if self.written:
            self.generation = self.plan_generation(layout, window)
            self.config.metadata["generation"] = self.generation.settings
        docs = dict(self.doc_iterator(rank=rank, limit=limit, samples=samples, world_size=world_size))
        self.prepare(list(docs.values()), layout, window)
        self._prompts: dict[int, list[Any]] = {}
        self._instances = []
        for doc_id, doc in docs.items():
            requests = list(self.requests(doc, layout, window))
            self._prompts[id(doc)] = [prompt for prompt, _ in requests]
            origin = (self.config.task, doc_id, self.config.repeats)
            self._instances += [
                TaskRequest(self.OUTPUT_TYPE, doc, arguments, at, origin) for at, arguments in enumerate(requests)
            ]

    def plan_generation(self, layout: Layout, window: Window) -> Generation:
        """For Yes or No. A task that asks for other text overrides it."""
        room = _YES_NO_TOKENS_IN_CHAT if layout.chat_template else _YES_NO_TOKENS
        return Generation.plan(self.config.generation_kwargs, room, self.model, layout, window)

    def prepare(self, docs: list[Doc], layout: Layout, window: Window) -> None:
        """Work that needs the command line's overrides, which arrive after the task is made. `docs` are those asked."""

    @property
    def written(self) -> bool:
        """Whether the model writes its answers, instead of giving log-likelihoods."""
        return bool(self.OUTPUT_TYPE == "generate_until")

    @property
    def has_baseline(self) -> bool:
        """Whether ce-baseline can answer it, with these options."""
        return self.BENCHMARK.has_baseline

    @property
    def takes_examples(self) -> bool:
        """lm-eval ignores --num_fewshot where a task's YAML sets 0."""
        return bool(self.config.num_fewshot != 0)

    def yes_or_no(self, question: Any, layout: Layout, window: Window, name: str) -> list[tuple[Any, Any]]:
        """The requests for a question: one for text, or one for each answer's log-likelihood."""
        if self.written:
            self.require_room(question, self.generation.limit, window, name)
            return [(question, dict(self.generation.settings))]
        self.require_room(question, 1, window, name)
        return yesno.choices(question, layout)

    def read_yes_or_no(self, doc: Doc, outputs: list[Output], question: re.Pattern[str]) -> list[bool | None]:
        """`question` matches the start of a further question, which a model may go on to invent."""
        pairs = zip(outputs, self._prompts[id(doc)], strict=True)
        return [
            yesno.read_before_next(output.text, output.cut, prompt_text(prompt), question) for output, prompt in pairs
        ]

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
        if self.written:
            results = list(map(self.generation.read, self._prompts[id(doc)], results, strict=True))
        seen = self.observe(doc, results)
        return {key: seen.get(name) for key, (name, _) in self._result_keys.items()}

    def aggregation(self) -> dict[str, Callable[[list[Any]], float | str]]:
        return {key: partial(self._aggregate, name, part) for key, (name, part) in self._result_keys.items()}

    def _aggregate(self, metric: str, part: str, observations: list[Any]) -> float | str:
        observations = [seen for seen in observations if seen is not None]
        if metric == "hit_token_limit":
            # An observation may name its cluster first.
            cut, items, unanswered = map(sum, zip(*(seen[-len(Cuts._fields) :] for seen in observations), strict=True))
            if not self._predicts_only:
                self.generation.require_room(self.config.task, unanswered, items)
            if not cut and not self.generation.sees_cuts:
                return "N/A"
        result: float | None = getattr(self._statistics[metric](observations), part)
        return "N/A" if result is None else result

    def higher_is_better(self) -> dict[str, bool]:
        return {name: name not in self.LOWER_IS_BETTER for name in self._statistics}
