"""The sememe tasks."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from ce_tasks.errors import InputError
from ce_tasks.harness.benchmark import Doc, Statistic
from ce_tasks.harness.generation import Generation, count_cuts
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.harness.task import PooledTask
from ce_tasks.hashing import fingerprint
from ce_tasks.sememe import breakdowns, examples, hownet, metrics
from ce_tasks.sememe.asking import TreeAsker
from ce_tasks.sememe.benchmark import BENCHMARK
from ce_tasks.sememe.options import SememeOptions
from ce_tasks.sememe.prompts import Prompt
from ce_tasks.sememe.source import Source
from ce_tasks.stats.intervals import ratio


class SememeTask(PooledTask[SememeOptions]):
    BENCHMARK = BENCHMARK
    LOWER_IS_BETTER = frozenset({"examples_dropped", "hit_token_limit"})

    def load(self) -> tuple[list[Doc], str]:
        options = self.options
        if not self.written:
            raise InputError(f"{self.config.task} asks for text, so its output_type must be generate_until")
        terms = str(options.terms.expanduser().absolute()) if options.terms else options.source
        self._source = Source(terms=terms, pool=options.pool, language=options.language, encoding=options.encoding)
        glossary = self._source.glossary()
        self.items, self.pool = glossary.items(options.split), glossary.pool()
        self.inventory = glossary.inventory(hownet.inventory().sememes if options.inventory == "hownet" else None)
        self._prompt = Prompt(options.language, options.cot, options.format)
        self._groups = breakdowns.groups(self.items, self.pool)
        docs = [
            {"id": item.id, "domain": item.domain, "target": item.tree, "groups": groups}
            | dict(zip(("term", "definition"), item.text(options.language), strict=True))
            | {"format": options.format, "source": self._source.model_dump(exclude_none=True)}
            for item, groups in zip(self.items, self._groups, strict=True)
        ]
        used = [(term.id, term.domain, term.text(options.language), term.tree) for term in (*self.items, *self.pool)]
        popularities = [item.popularity for item in self.items if item.popularity is not None]
        return docs, fingerprint(used, len(self.items), sorted(self.inventory.sememes), *popularities)

    @property
    def has_baseline(self) -> bool:
        return not self.options.constrained  # The baseline decodes nothing, so it cannot obey a grammar.

    @property
    def takes_examples(self) -> bool:
        return super().takes_examples and self.options.examples != "none"

    def plan_generation(self, layout: Layout, window: Window) -> Generation:
        return self._prompt.generation(self.config.generation_kwargs, self.model, layout, window)

    def prepare(self, docs: list[Doc], layout: Layout, window: Window) -> None:
        if self.options.examples == "none":
            self.config.num_fewshot = 0
        if self.config.num_fewshot < 0:
            raise InputError("--num_fewshot cannot be negative")
        self._asker = TreeAsker(self._prompt, layout, self.generation, self.options.max_prompt_tokens)
        if self.options.constrained:
            if any(term.split is None for term in self.pool):
                raise InputError("constrained needs a split column: the grammar may not come from the scored trees")
            # The file's own inventory has the test trees' sememes, so the grammar may not use it.
            public = self.inventory.sememes if self.options.inventory == "hownet" else ()
            self._asker = self._asker.constrained(self.pool, public)
        self._count = self.config.num_fewshot if getattr(self.model, "reads_examples", True) else 0
        asked = {doc["id"] for doc in docs}
        items = [item for item in self.items if item.id in asked]
        method, language = self.options.examples, self.options.language
        chosen = examples.choose(items, self.pool, self._count, method, language, self.seed, split=self.items)
        self._cases = {item.id: (item, shots) for item, shots in zip(items, chosen, strict=True)}

    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterator[tuple[Any, Any]]:
        request = self._asker.request(*self._cases[doc["id"]])
        doc["examples"] = [{"id": example.id, "tree": example.tree} for example in request.examples]
        doc["examples_dropped"] = self._count - len(request.examples)
        yield request.prompt, request.settings

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        item, _ = self._cases[doc["id"]]
        fractions, tree = metrics.score(results[0].text, item.golds, self.inventory, doc["groups"], doc["format"])
        return {
            **fractions,
            # The samples keep the tree as it was scored, since a reader of them lacks the inventory.
            "parsed": (*fractions["parsed"], tree.nodes),
            "examples_dropped": (doc["examples_dropped"], 1),
            "hit_token_limit": count_cuts(results, [bool(tree.nodes)]),
        }

    def statistics(self) -> Mapping[str, Statistic]:
        return metrics.statistics(chain(*self._groups)) | dict.fromkeys(sorted(self.LOWER_IS_BETTER), ratio)

    def breakdowns(self) -> Iterable[str]:
        return [name for name in self.statistics() if "_f1_" in name]
