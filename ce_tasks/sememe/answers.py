"""Finds the answer among the trees of a model's text, without looking at the gold."""

import re
from collections.abc import Callable, Sequence
from functools import cache

from ce_tasks.harness.thinking import without_thinking
from ce_tasks.sememe import cues
from ce_tasks.sememe.kdml import TO_ASCII
from ce_tasks.sememe.tree import Answer, Mention, Tree

MAX_READ = 1_000_000
"""The last characters of an answer that are read, once its thinking is removed."""

_TO_ASCII = TO_ASCII | str.maketrans("＜＞〈〉〈〉⟨⟩《》－−–０１２３４５６７８９＂│丨", '<><><><><>---0123456789"||')
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[lr]angle ?|boxed|text\w*|math\w+|n|[^\w\s\[\]\\])|&(?:lt|gt|quot);|\*\*|`")
_UNESCAPED = {"\\n": "\n", "\\langle": "<", "\\rangle": ">", "&lt;": "<", "&gt;": ">", "&quot;": '"'}
_COMMENT = re.compile(r"(?m)(?:(?<=[,\]}\[{])|\n)[ \t]+(?://|#) .*$")
"""As in code: after a bracket or a comma, or on an indented line."""
_NEXT_TERM = re.compile("|".join(rf"\n[#> ]*{cue}" for cue in cues.NEXT_TERM.values()))
_FINAL = r"(?:\b(?:final|corrected|revised|updated) (?:\w+ )?|最终的?|修正后的?)"
_INTRODUCTION = re.compile(
    r"(?is)(?!.*(?:root|根))\W*+(?:(?:\w++\W++){0,5}?(?:\w++ *+:|is\b)\W*+)?(?:json|text|kdml)?\W*+"
)
"""What may stand between a hint and its tree, such as "Here is the tree:" and the opening of a block of code."""
_NOTHING = Mention.at(0, lambda repair: Answer(Tree(), False))
_PLACEHOLDERS_OF_THE_RULE = {"root", "child", "grandchild", "根", "子节点", "孙节点"}


def find_answer(output: str, format: str, find: Callable[[str], Sequence[Mention]]) -> Mention:
    """The first tree after the last cue for it. With no cue, the largest tree, and of equals the later."""
    text = _normalised(without_thinking(output).text.rstrip()[-MAX_READ:])
    mentions = [mention for mention in find(text) if not _repeats_the_rule(mention)]
    if mentions and (invented := _NEXT_TERM.search(text, mentions[0].start)):
        text = text[: invented.start()]
        mentions = [mention for mention in mentions if mention.start < len(text)]

    after_cue = _end_of_last(_cue(format), text)
    after_hint = _end_of_last(_hint(format), text)
    hinted = [mention for mention in mentions if mention.start >= after_hint][:1]
    if after_hint > after_cue and hinted and _INTRODUCTION.fullmatch(text[after_hint : hinted[0].start][:200]):
        mentions = hinted
    elif after_cue:
        mentions = [mention for mention in mentions if mention.start >= after_cue][:1]
    return max(mentions, key=_rank, default=_NOTHING)


def _normalised(text: str) -> str:
    """Without full-width marks, and without what Markdown, LaTeX, HTML and a JSON string put around them."""
    return _COMMENT.sub("", _ESCAPE.sub(_unescaped, text.replace("\r", "")).translate(_TO_ASCII))


def _unescaped(found: re.Match[str]) -> str:
    escape = found[0].rstrip()
    if escape in _UNESCAPED:
        return _UNESCAPED[escape]
    if escape.startswith("\\u"):
        return chr(int(escape[2:], 16))
    return escape[1] if len(escape) == 2 and escape[0] == "\\" else ""


@cache
def _cue(format: str) -> re.Pattern[str]:
    """The prompt's own cue for the tree, as a label. "An explanation of the KDML:" only speaks of the tree."""
    names = _names_of_the_tree(format)
    as_label = rf"(?:^[-*#>\d.) \t]*+(?:step \d+[:.] *+)?|[.。;!:] *+|{_FINAL})(?:{names})\*? *+:"
    as_in_the_prompt = rf"(?<![a-z] )(?<![^\W\d])(?-i:{names}):"
    return re.compile(f"{as_label}|{as_in_the_prompt}", re.IGNORECASE | re.MULTILINE)


@cache
def _hint(format: str) -> re.Pattern[str]:
    """A model's own way to announce its answer. It counts only if a tree follows at once."""
    as_heading = rf"^[#\d. ]*+{_FINAL}?(?:{_names_of_the_tree(format)}) *+$"
    as_answer = [*cues.ANSWER.values(), "答案[是为]?:", rf"{_FINAL}(?:answer|tree)(?: is)?(?::| *$)"]
    return re.compile("|".join([as_heading, *as_answer]), re.IGNORECASE | re.MULTILINE)


def _names_of_the_tree(format: str) -> str:
    return "|".join(dict.fromkeys(cue.removesuffix(":") for cue in cues.TREE[format].values()))


def _end_of_last(cue: re.Pattern[str], text: str) -> int:
    return max((found.end() for found in cue.finditer(text)), default=0)


def _repeats_the_rule(mention: Mention) -> bool:
    """Whether it is the pattern that the prompt's format rule shows."""
    labels = {node.label for node in mention.as_written.tree.nodes}
    return len(labels) > 1 and labels <= _PLACEHOLDERS_OF_THE_RULE


def _rank(mention: Mention) -> tuple[int, bool, int]:
    """A word in brackets, such as [1] or a link's text, does not tie with a tree of one English|Chinese sememe."""
    nodes = mention.as_written.tree.nodes
    return len(nodes), "|" in nodes[0].label, mention.start
