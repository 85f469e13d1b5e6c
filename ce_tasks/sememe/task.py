"""The sememe tasks."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from ce_tasks.errors import InputError
from ce_tasks.hashing import fingerprint
from ce_tasks.intervals import ratio
from ce_tasks.options import SememeOptions
from ce_tasks.prompting import Layout, Window, model_being_evaluated
from ce_tasks.sememe import breakdowns, constraint, examples, hownet, metrics
from ce_tasks.sememe.formats import FormatName
from ce_tasks.sememe.grammar import grammar
from ce_tasks.sememe.prompts import Prompt
from ce_tasks.sememe.source import Source
from ce_tasks.task import Doc, PooledTask, Statistic


class SememeTask(PooledTask[SememeOptions]):
    OPTIONS = SememeOptions
    LOWER_IS_BETTER = frozenset({"examples_dropped", "hit_token_limit"})

    def load(self, source: str = "bundled", format: FormatName = "quintuple", **fixed: Any) -> tuple[list[Doc], str]:
        """`fixed` holds the options that the task's name stands for."""
        for name, value in fixed.items():
            if name in self.options.model_fields_set and getattr(self.options, name) != value:
                raise InputError(f"{self.config.task} cannot take {name}={getattr(self.options, name)}")
        options = self.options = self.options.model_copy(update=fixed)
        terms = str(options.terms.expanduser().absolute()) if options.terms else source
        self._source = Source(terms=terms, pool=options.pool, language=options.language)
        glossary = self._source.glossary()
        self.items, self.pool = glossary.items(options.split), glossary.pool()
        self.inventory = hownet.inventory() if options.inventory == "hownet" else glossary.inventory()
        self._prompt = Prompt(options.language, options.cot, format)
        self._groups = breakdowns.groups(self.items, self.pool)
        docs = [
            {"id": item.id, "domain": item.domain, "target": item.tree, "groups": groups}
            | dict(zip(("term", "definition"), item.text(options.language), strict=True))
            | {"format": format, "source": self._source.model_dump(exclude_none=True)}
            for item, groups in zip(self.items, self._groups, strict=True)
        ]
        used = [(term.id, term.domain, term.text(options.language), term.tree) for term in (*self.items, *self.pool)]
        popularities = [item.popularity for item in self.items if item.popularity is not None]
        return docs, fingerprint(used, len(self.items), sorted(self.inventory.sememes), *popularities)

    def prepare(self, docs: list[Doc], layout: Layout, window: Window) -> None:
        if self.options.examples == "none":
            self.config.num_fewshot = 0
        if self.config.num_fewshot < 0:
            raise InputError("--num_fewshot cannot be negative")
        self._settings = self.config.generation_kwargs = self._prompt.generation(self.config.generation_kwargs, window)
        if self.options.constrained:
            # The file's own inventory has the test trees' sememes, so the grammar may not use it.
            public = self.inventory.sememes if self.options.inventory == "hownet" else ()
            if any(term.split is None for term in self.pool):
                raise InputError("constrained needs a split column: the grammar may not come from the scored trees")
            constraint.require_support(model_being_evaluated(), layout)
            rules = grammar(self._prompt, [gold for term in self.pool for gold in term.golds], public)
            self._settings = constraint.under(rules, self._settings)
        self._count = self.config.num_fewshot if getattr(model_being_evaluated(), "reads_examples", True) else 0
        asked = {doc["id"] for doc in docs}
        items = [item for item in self.items if item.id in asked]
        method, language = self.options.examples, self.options.language
        chosen = examples.choose(items, self.pool, self._count, method, language, self.seed, split=self.items)
        self._cases = {item.id: (item, shots) for item, shots in zip(items, chosen, strict=True)}
        self._window = window

    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterator[tuple[Any, Any]]:
        item, shots = self._cases[doc["id"]]
        budget = window.budget(self.options.max_prompt_tokens, self._settings["max_gen_toks"])
        text, kept = self._prompt.fitted(item, shots, layout, window, budget)
        doc["examples"] = [{"id": shot.id, "tree": shot.tree} for shot in shots[:kept]]
        doc["examples_dropped"] = self._count - kept
        yield text, dict(self._settings)

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        item, _ = self._cases[doc["id"]]
        output = results[0] if isinstance(results[0], str) else ""  # An API's refusal may come as None.
        fractions, tree = metrics.score(output, item.golds, self.inventory, doc["groups"], doc["format"])
        # The samples keep the tree as it was scored, since a reader of them lacks the inventory.
        seen: dict[str, Any] = {**fractions, "parsed": (*fractions["parsed"], tree.nodes)}
        seen["examples_dropped"] = (doc["examples_dropped"], 1)
        if self._window.encode:
            text = output.encode(errors="replace").decode()  # Tokenizers raise on a lone surrogate.
            seen["hit_token_limit"] = (
                not self._window.fits(text, self.config.generation_kwargs["max_gen_toks"] - 1),
                1,
            )
        return seen

    def statistics(self) -> Mapping[str, Statistic]:
        return metrics.statistics(chain(*self._groups)) | dict.fromkeys(sorted(self.LOWER_IS_BETTER), ratio)
