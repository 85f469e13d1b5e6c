"""The four ways to write a tree."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from ce_tasks.sememe import brackets, kdml, quintuple
from ce_tasks.sememe.answers import find_answer
from ce_tasks.sememe.tree import Answer, Mention, Repair, Tree

FormatName = Literal["quintuple", "kdml", "list", "json"]


class Format(NamedTuple):
    name: FormatName
    write: Callable[[Tree], str]
    find: Callable[[str], list[Mention]]
    """Every tree of a text, in order."""

    def answer(self, output: str) -> Mention:
        """The tree that a model's text gives as its answer. Any text gives one, if only an empty one."""
        return find_answer(output, self.name, self.find)

    def read(self, output: str, repair: Repair = str) -> Answer:
        return self.answer(output).read(repair)


FORMATS: dict[str, Format] = {
    "quintuple": Format("quintuple", quintuple.write, quintuple.find),
    "kdml": Format("kdml", kdml.write, brackets.find_kdml),
    "list": Format("list", brackets.write_list, brackets.find_lists),
    "json": Format("json", brackets.write_json, brackets.find_json),
}
