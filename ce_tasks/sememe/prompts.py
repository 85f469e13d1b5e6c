"""The sememe prompt, in the paper's five parts: instruction, format rule, reasoning steps, examples, input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ce_tasks.errors import InputError
from ce_tasks.harness.generation import Generation
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.sememe import cues
from ce_tasks.sememe.formats import FORMATS, FormatName
from ce_tasks.sememe.records import Entry, Language, Term

ANSWER_TOKENS = 512
"""Room for every gold answer of the bundled and HowNet items, steps included, in GPT-2's wasteful tokens."""


@dataclass(frozen=True)
class _Wording:
    instruction: str
    formats: dict[str, tuple[str, str]]
    """For each format: its rule, and the last reasoning step."""
    rule_ending: str
    """The end of every format's rule."""
    steps: str
    definition: str
    step_names: tuple[str, str, str]


_ENGLISH = _Wording(
    instruction="Describe each technical term as a tree of HowNet sememes, the smallest units of meaning, "
    "each written English|Chinese.",
    formats={
        "quintuple": (
            "Write one quintuple a node, parents first: <depth,sememe,role,parent depth,parent sememe>. "
            "The root has depth 0, role none, parent depth -1 and parent root. A child with no role has the role none",
            "End with the quintuples.",
        ),
        "kdml": (
            "Write the tree in KDML: {root:role={child},role={child:role={grandchild}}}. "
            "A child with no role stands without one",
            "End with the KDML.",
        ),
        "list": (
            'Write the tree as a nested list: ["root", ["role", "child"], ["role", "child", ["role", "grandchild"]]]. '
            "A child with no role has the role none",
            "End with the list.",
        ),
        "json": (
            'Write the tree as JSON: {"sememe": "root", "children": [{"role": "role", "sememe": "child"}]}. '
            "A child may have children too. A child with no role has the role none",
            "End with the JSON.",
        ),
    },
    rule_ending=", and ~ stands for the term itself.",
    steps="First name the root, the term's category. Then list all sememes, then the roles that link them. ",
    definition="Definition:",
    step_names=("Root:", "Sememes:", "Roles:"),
)
_CHINESE = _Wording(
    instruction="用知网义原树描述每个术语。义原是最小的意义单位，写作“英文|中文”。",
    formats={
        "quintuple": (
            "每个节点写一个五元组，父节点在前：<深度,义原,角色,父深度,父义原>。"
            "根的深度为0，角色为none，父深度为-1，父义原为root。无角色的子节点记none",
            "最后写五元组。",
        ),
        "kdml": (
            "用KDML写出树：{根:角色={子节点},角色={子节点:角色={孙节点}}}。无角色的子节点不写角色",
            "最后写KDML。",
        ),
        "list": (
            '用嵌套列表写出树：["根", ["角色", "子节点"], ["角色", "子节点", ["角色", "孙节点"]]]。'
            "无角色的子节点记none",
            "最后写列表。",
        ),
        "json": (
            '用JSON写出树：{"sememe": "根", "children": [{"role": "角色", "sememe": "子节点"}]}。'
            "子节点也可以有children。无角色的子节点记none",
            "最后写JSON。",
        ),
    },
    rule_ending="，~指术语本身。",
    steps="先写根，即术语的类别；再列出全部义原和连接它们的角色；",
    definition="定义:",
    step_names=("根:", "义原:", "角色:"),
)


@dataclass(frozen=True)
class Prompt:
    language: Language = "en"
    cot: bool = True
    format: FormatName = "quintuple"

    @property
    def wording(self) -> _Wording:
        return _CHINESE if self.language == "zh" else _ENGLISH

    def _cue(self, by_language: Mapping[str, str]) -> str:
        return by_language["zh" if self.language == "zh" else "en"]

    @property
    def step_names(self) -> list[str]:
        return [*self.wording.step_names, self._cue(cues.TREE[self.format])]

    def fit_to_budget(
        self, entry: Entry, shots: Sequence[Term], layout: Layout, window: Window, budget: int | None
    ) -> tuple[Any, int]:
        """The prompt, and the number of examples in it. `shots` has the best first, and is cut from the end to fit."""
        worked = [(self.question(shot), self.answer(shot)) for shot in shots]
        for kept in range(len(shots), -1, -1):
            best_last = worked[:kept][::-1]  # So that the best example stands next to the input.
            text = layout.ask(self.question(entry), f"\n{self._cue(cues.ANSWER)}", self.preamble(), best_last)
            if window.fits(text, budget):
                return text, kept
        raise InputError(
            f"The prompt for {entry.id!r} is over {budget} tokens even with no example. "
            "Raise max_prompt_tokens or max_length, lower max_gen_toks, or shorten the definition"
        )

    def preamble(self) -> str:
        rule, last_step = self.wording.formats[self.format]
        lines = [self.wording.instruction, rule + self.wording.rule_ending]
        if self.cot:
            lines.append(self.wording.steps + last_step)
        return "\n".join(lines)

    def question(self, term: Entry) -> str:
        name, definition = (" ".join(text.split()) for text in term.text(self.language))
        return f"{self._cue(cues.NEXT_TERM)} {name}\n{self.wording.definition} {definition}"

    def answer(self, term: Term) -> str:
        """A worked example's answer, from the first of its trees."""
        tree = term.golds[0]
        written = FORMATS[self.format].write(tree)
        if not self.cot:
            return written
        steps = (tree.roots(), tree.sememes(), tree.relations() or ["-"], [written])
        return "\n".join(f"{name} {', '.join(step)}" for name, step in zip(self.step_names, steps, strict=True))

    def generation(self, given: Mapping[str, Any], model: Any, layout: Layout, window: Window) -> Generation:
        """A short window such as GPT-2's gives the answer less room, or no example would fit."""
        room = ANSWER_TOKENS if window.length is None else min(ANSWER_TOKENS, window.length * 3 // 8)
        return Generation.plan(given, room, model, layout, window, stop=f"\n{self._cue(cues.NEXT_TERM)}")
