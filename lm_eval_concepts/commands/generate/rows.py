"""The columns that are added to each term."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ce_tasks.files.weights import weights_hash
from ce_tasks.harness.cache_owner import identity
from ce_tasks.hashing import fingerprint
from ce_tasks.sememe import kdml
from ce_tasks.sememe.records import Entry, Glossary, Term
from ce_tasks.sememe.source import Source
from lm_eval_concepts.commands.generate.language_model import LanguageModelWriter, Written
from lm_eval_concepts.commands.generate.recipe import Recipe
from trainers.tdgm.model import FILE, TDGM
from trainers.tdgm.store import trained

ADDED_COLUMNS = ("tree", "confidence", "neighbours")
EXAMPLES = 5
_AT_ONCE = {"tdgm": 1024, "language model": 64}
"""The most terms that an interruption loses."""


class RowMaker:
    """Loads no model until a row is asked for."""

    def __init__(self, recipe: Recipe, terms_with_trees: Sequence[Term]) -> None:
        self._recipe = recipe
        self._pool = [] if recipe.tdgm else _choose_pool(recipe, terms_with_trees)
        pool = weights_hash(recipe.tdgm) if recipe.tdgm else fingerprint([term.model_dump() for term in self._pool])
        model = identity(*recipe.back_end()) if recipe.uses_language_model else ""
        self.fingerprint = fingerprint(asdict(recipe) | {"model": model, "model_args": ""}, pool)
        """Equal for two runs that give a term the same row."""

    def batches(self, entries: Sequence[Entry]) -> Iterator[dict[str, dict[str, Any]]]:
        """Some terms' rows at a time, by their ids. `cut` is for the summary, and is no column."""
        if not entries:
            return
        tdgm = self._load_tdgm()
        writer = LanguageModelWriter(self._recipe, tdgm.pool) if self._recipe.uses_language_model else None
        size = _AT_ONCE["language model" if writer else "tdgm"]
        for start in range(0, len(entries), size):
            batch = entries[start : start + size]
            analyses = tdgm.analyse(batch)
            answers = [Written(analysis.tree, analysis.neighbours[:EXAMPLES]) for analysis in analyses]
            if writer:
                answers = writer.write(batch, [answer.examples for answer in answers])
            yield {
                entry.id: {
                    "tree": kdml.write(answer.tree),
                    "confidence": round(analysis.beam.confidence(answer.tree), 3),
                    "neighbours": [term.id for term in answer.examples],
                    "cut": answer.cut,
                }
                for entry, analysis, answer in zip(batch, analyses, answers, strict=True)
            }

    def _load_tdgm(self) -> TDGM:
        if self._recipe.tdgm:
            return TDGM.load(Path(self._recipe.tdgm, FILE).expanduser())
        return trained(self._pool, self._recipe.language)


def _choose_pool(recipe: Recipe, terms_with_trees: Sequence[Term]) -> list[Term]:
    if terms_with_trees and not recipe.pool:
        glossary = Glossary("the rows that have a tree", terms_with_trees)
    else:
        source = Source(terms=recipe.pool or "bundled", pool="full", language=recipe.language, encoding=recipe.encoding)
        glossary = source.glossary()
    pool = glossary.pool()
    print(f"Learning from {len(pool)} terms of {glossary.name}", file=sys.stderr)
    return pool
