"""Trees from a language model that is shown each term's neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

from lm_eval.utils import simple_parse_args_string

from ce_adapters.loading import load
from ce_tasks.errors import InputError
from ce_tasks.harness.chat import ChatTemplate
from ce_tasks.harness.fixed_settings import TaskRequest, fix_settings
from ce_tasks.harness.generation import Output, count_cuts
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.sememe import hownet, kdml
from ce_tasks.sememe.asking import TreeAsker
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.prompts import Prompt
from ce_tasks.sememe.records import Entry, Glossary, Term
from ce_tasks.sememe.tree import Tree
from lm_eval_concepts.commands.generate.recipe import Recipe


class Written(NamedTuple):
    tree: Tree
    examples: Sequence[Term]
    cut: bool = False
    """Whether the token limit left the term without a whole tree."""


class LanguageModelWriter:
    def __init__(self, recipe: Recipe, pool: Sequence[Term]) -> None:
        back_end, arguments = recipe.back_end()
        self._recipe, self._model = recipe, load(back_end, arguments)
        fix_settings(self._model)
        template = None
        if recipe.apply_chat_template:
            template = ChatTemplate.of_back_end(self._model, self._model.apply_chat_template)
        layout = Layout(None, template, multiturn=True, may_think=True)
        prompt, window = Prompt(recipe.language, format=recipe.format), Window.find(arguments, self._model)
        generation = prompt.generation(simple_parse_args_string(recipe.gen_kwargs), self._model, layout, window)
        self._asker = TreeAsker(prompt, layout, generation)
        if recipe.constrained:
            self._asker = self._asker.constrained(pool)
        self._inventory = Glossary("", pool).inventory(hownet.inventory().sememes if recipe.pool == "hownet" else None)
        self._asked, self._without_room = 0, 0

    def write(self, entries: Sequence[Entry], examples: Sequence[Sequence[Term]]) -> list[Written]:
        generation = self._asker.generation
        requests = list(map(self._asker.request, entries, examples, strict=True))
        instances = [TaskRequest("generate_until", {}, (request.prompt, request.settings), 0) for request in requests]
        texts = self._model.generate_until(instances, disable_tqdm=True)
        outputs = [generation.read(request.prompt, text) for request, text in zip(requests, texts, strict=True)]
        trees = [self._read_tree(output) for output in outputs]

        self._asked += len(entries)
        self._without_room += count_cuts(outputs, [bool(tree.nodes) for tree in trees]).unanswered
        generation.require_room(self._recipe.model, self._without_room, self._asked)
        return [
            Written(tree, request.examples, cut=output.cut and not tree.nodes)
            for tree, request, output in zip(trees, requests, outputs, strict=True)
        ]

    def _read_tree(self, output: Output) -> Tree:
        """A part of a tree would look like a finished one in the file, so none is given."""
        tree, well_formed = FORMATS[self._recipe.format].read(output.text, self._inventory.repair)
        if (output.cut and not well_formed) or not _survives_kdml(tree):
            return Tree()
        return self._inventory.repair_roles(tree)


def _survives_kdml(tree: Tree) -> bool:
    """A model may write a label that KDML cannot hold."""
    try:
        read_back = kdml.parse(kdml.write(tree))
    except InputError:
        return False
    return [sorted(parsed.triples()) for parsed in read_back] == [sorted(tree.triples())]
