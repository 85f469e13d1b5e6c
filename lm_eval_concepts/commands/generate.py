"""`ce-eval generate`: trees for terms that have none, by NNP-TDGM alone or by a language model with NSS."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.registry import model_registry
from lm_eval.utils import simple_parse_args_string
from tqdm import tqdm

from ce_adapters.loading import load
from ce_tasks.errors import InputError
from ce_tasks.files.atomic import lock_output
from ce_tasks.files.records import read_records
from ce_tasks.files.rows import RowReader
from ce_tasks.files.weights import weights_hash
from ce_tasks.files.writing import require_writable, write_rows
from ce_tasks.harness.cache_owner import identity
from ce_tasks.harness.generation import count_cuts
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.hashing import fingerprint
from ce_tasks.sememe import hownet, kdml
from ce_tasks.sememe.asking import TreeAsker
from ce_tasks.sememe.formats import FORMATS, FormatName
from ce_tasks.sememe.prompts import Prompt
from ce_tasks.sememe.records import Draft, Entry, Glossary, Language, Term, require_language
from ce_tasks.sememe.source import Source
from ce_tasks.sememe.tree import Tree
from trainers.tdgm.model import FILE, TDGM
from trainers.tdgm.store import trained

EXAMPLES = 5
_ADDED = ("tree", "confidence", "neighbours")
_AT_ONCE = {"tdgm": 1024, "language model": 64}
"""The most terms that an interruption loses."""


@dataclass(frozen=True)
class Recipe:
    """All that decides a term's tree, but for the pool's content."""

    model: str = "ce-tdgm"
    model_args: str = ""
    gen_kwargs: str = ""
    pool: str | None = None
    tdgm: str | None = None
    language: Language = "en"
    format: FormatName = "quintuple"
    constrained: bool = False
    apply_chat_template: bool = False
    encoding: str | None = None

    def back_end(self) -> tuple[str, dict[str, Any]]:
        """A name that is no back end's is a model for ce-hf."""
        import lm_eval.models  # noqa: F401

        arguments = simple_parse_args_string(self.model_args)
        return (
            (self.model, arguments)
            if self.model in model_registry
            else ("ce-hf", {"pretrained": self.model} | arguments)
        )


class _Writer:
    def __init__(self, recipe: Recipe, own: Sequence[Term]) -> None:
        self._recipe = recipe
        self.alone = recipe.model == "ce-tdgm"
        flags = (recipe.model_args, recipe.gen_kwargs, recipe.constrained, recipe.apply_chat_template)
        if self.alone and (any(flags) or recipe.format != "quintuple"):
            raise InputError("ce-tdgm takes none of a language model's flags. Name a trained one with --tdgm DIR")
        if recipe.tdgm and recipe.pool:
            raise InputError("--tdgm brings its own pool, so leave out --pool")
        self._prompt = Prompt(recipe.language, format=recipe.format)
        if recipe.tdgm:
            self._glossary, pool = None, weights_hash(recipe.tdgm)
        else:
            source = Source(
                terms=recipe.pool or "bundled", pool="full", language=recipe.language, encoding=recipe.encoding
            )
            self._glossary = (
                Glossary("the rows that have a tree", own) if own and not recipe.pool else source.glossary()
            )
            pool = fingerprint([term.model_dump() for term in self._glossary.pool()])
            print(f"Learning from {len(self._glossary.pool())} terms of {self._glossary.name}", file=sys.stderr)
        model = "" if self.alone else identity(*recipe.back_end())
        self.run = fingerprint(asdict(recipe) | {"model": model, "model_args": ""}, pool)

    @cached_property
    def _tdgm(self) -> TDGM:
        if self._glossary:
            return trained(self._glossary.pool(), self._recipe.language)
        return TDGM.load(Path(self._recipe.tdgm or "", FILE).expanduser())

    def rows(self, entries: Sequence[Entry]) -> Iterator[list[dict[str, Any]]]:
        size = _AT_ONCE["tdgm" if self.alone else "language model"]
        ask = None if self.alone else self._asker()
        for start in range(0, len(entries), size):
            batch = entries[start : start + size]
            found = self._tdgm.analyse(batch)
            shots = [one.neighbours[:EXAMPLES] for one in found]
            answers = ask(batch, shots) if ask else [(one.tree, own) for one, own in zip(found, shots, strict=True)]
            yield [
                {
                    "tree": kdml.write(tree),
                    "confidence": round(one.beam.confidence(tree), 3),
                    "neighbours": [term.id for term in used],
                }
                for one, (tree, used) in zip(found, answers, strict=True)
            ]

    def _asker(self) -> Any:
        recipe, (name, arguments) = self._recipe, self._recipe.back_end()
        model = load(name, arguments)
        layout = Layout(None, model.apply_chat_template if recipe.apply_chat_template else None, multiturn=True)
        window = Window.find(arguments, model)
        generation = self._prompt.generation(simple_parse_args_string(recipe.gen_kwargs), model, layout, window)
        asker = TreeAsker(self._prompt, layout, generation)
        pool = self._tdgm.pool
        inventory = Glossary("", pool).inventory(hownet.inventory().sememes if recipe.pool == "hownet" else None)
        if recipe.constrained:
            asker = asker.constrained(pool)
        tally: Counter[str] = Counter()

        def ask(batch: Sequence[Entry], shots: Sequence[list[Term]]) -> list[tuple[Tree, Sequence[Term]]]:
            requests = list(map(asker.request, batch, shots))
            instances = [Instance("generate_until", {}, (one.prompt, one.settings), 0) for one in requests]
            texts = model.generate_until(instances, disable_tqdm=True)
            outputs = [generation.read(one.prompt, text) for one, text in zip(requests, texts, strict=True)]
            answers = (FORMATS[recipe.format].read(output.text, inventory.repair) for output in outputs)
            trees = [inventory.repair_roles(answer.tree) for answer in answers]
            tally.update(terms=len(batch), unanswered=count_cuts(outputs, [bool(tree.nodes) for tree in trees])[-1])
            generation.require_room(recipe.model, tally["unanswered"], tally["terms"])
            return [(_writable(tree), one.examples) for tree, one in zip(trees, requests, strict=True)]

        return ask


def _writable(tree: Tree) -> Tree:
    """A model may write a label that KDML cannot hold."""
    with suppress(InputError):
        if [sorted(one.triples()) for one in kdml.parse(kdml.write(tree))] == [sorted(tree.triples())]:
            return tree
    return Tree()


def _require_replaceable(output: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    if any(file.exists() and output.samefile(file) for file in inputs):
        raise InputError(f"{output} is read by this command. Choose another --output")
    try:
        rows = RowReader(output, Draft.column, _ADDED).read()
    except InputError:
        rows = []
    if not rows or any(name not in (*_ADDED, *Entry.model_fields, "") for row in rows for name, _ in row.cells):
        raise InputError(f"{output} exists, and is not as `ce-eval generate` writes it. Choose another --output")
    if not overwrite:
        raise InputError(f"{output} exists. Choose another --output, or add --overwrite")


def generate(terms: Path, output: Path, recipe: Recipe, overwrite: bool = False) -> None:
    """Finished terms are noted beside the output as they come, so the same command goes on where it stopped."""
    require_writable(output)
    if output.exists():
        _require_replaceable(output, [terms, Path(recipe.pool or terms).expanduser()], overwrite)
    drafts = read_records(terms, Draft, recipe.encoding)
    entries = [Entry(**draft.model_dump()) for draft in drafts if not draft.tree]
    if not entries:
        raise InputError(f"Every term of {terms} has a tree. Empty the cells that are to be filled")
    require_language(terms, drafts, recipe.language)
    writer = _Writer(recipe, [Term(**draft.model_dump()) for draft in drafts if draft.tree])
    keys = {entry.id: fingerprint(writer.run, entry.model_dump()) for entry in entries}

    output.parent.mkdir(parents=True, exist_ok=True)
    journal, lock = (output.with_name(f"{output.name}.{ending}") for ending in ("progress", "lock"))
    with lock_output(output, lock), journal.open("a+b") as notes:
        notes.seek(0)
        if not b'\n{"'.startswith(notes.read(3)):
            raise InputError(f"{journal} is not this command's record of its progress. Choose another --output")
        notes.seek(0)
        done = {}
        for line in notes:
            with suppress(ValueError):  # A kill may have cut a line.
                done.update(json.loads(line))
        left = [entry for entry in entries if keys[entry.id] not in done]
        waiting = iter(left)
        with tqdm(total=len(entries), initial=len(entries) - len(left), desc="Terms") as bar:
            for rows in writer.rows(left) if left else ():
                new = {keys[entry.id]: row for row, entry in zip(rows, waiting, strict=False)}
                notes.write(b"\n" + json.dumps(new).encode())
                notes.flush()
                done.update(new)
                bar.update(len(new))
        columns = {name for entry in entries for name in entry.model_dump(exclude_defaults=True)}
        write_rows(output, [entry.model_dump(include=columns) | done[keys[entry.id]] for entry in entries])
        journal.unlink()
    lock.unlink(missing_ok=True)
    failed = sum(not done[key]["tree"] for key in keys.values())
    print(f"{len(entries) - failed} of {len(entries)} terms have a tree in {output}", file=sys.stderr)
