"""How a model is asked for a tree: the prompt, its length and the grammar. The tasks and `generate` share it."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ce_tasks.errors import InputError
from ce_tasks.harness.fixed_settings import TaskRequest
from ce_tasks.harness.generation import Generation
from ce_tasks.harness.lm_eval_internals import with_grammar
from ce_tasks.harness.prompting import Layout
from ce_tasks.sememe.grammar import grammar
from ce_tasks.sememe.prompts import Prompt
from ce_tasks.sememe.records import Entry, Term

_UNGUESSABLE = "q7 zebra"
_LARGE_GRAMMAR = 10_000
"""In characters."""

_log = logging.getLogger(__name__)


class TreeRequest(NamedTuple):
    prompt: Any
    settings: dict[str, Any]
    examples: Sequence[Term]
    """Those that the prompt had room for."""


@dataclass(frozen=True)
class TreeAsker:
    prompt: Prompt
    layout: Layout
    generation: Generation
    max_prompt_tokens: int | None = None

    def constrained(self, pool: Sequence[Term], more_sememes: Iterable[str] = ()) -> TreeAsker:
        """A copy whose answers must follow a grammar of the pool's sememes and roles."""
        # A grammar allows no thinking, so the prompt must lead up to the answer itself.
        direct = replace(self, layout=replace(self.layout, may_think=False))
        direct._require_grammar_support()
        rules = grammar(self.prompt, [gold for term in pool for gold in term.golds], more_sememes)
        if len(rules) > _LARGE_GRAMMAR:
            _log.warning("The grammar is large. vLLM may take a minute or two to compile it, before its first answer.")
        settings = with_grammar(self.generation.settings, rules)
        return replace(direct, generation=replace(self.generation, settings=settings))

    def request(self, entry: Entry, examples: Sequence[Term]) -> TreeRequest:
        """`examples` has the best first."""
        window = self.generation.window
        budget = window.budget(self.max_prompt_tokens, self.generation.limit)
        text, kept = self.prompt.fit_to_budget(entry, examples, self.layout, window, budget)
        return TreeRequest(text, dict(self.generation.settings), examples[:kept])

    def _require_grammar_support(self) -> None:
        """Send a trial request, since a server may silently ignore a field that it does not know."""
        settings = with_grammar({"until": [], "do_sample": False, "max_gen_toks": 16}, f'start: "{_UNGUESSABLE}"')
        trial = TaskRequest("generate_until", {}, (self.layout.ask("Say hello.", "\nAnswer:"), settings), 0)
        try:
            [answer] = self.generation.model.generate_until([trial])
            cause = "" if answer == _UNGUESSABLE else "it ignored a trial grammar"
        except Exception as error:  # Each back end rejects an unknown setting in its own way.
            cause = f"a trial failed: {error}"
        if cause:
            raise InputError(
                f"constrained needs ce-hf, ce-vllm or a vLLM server. This back end cannot apply it: {cause}"
            )
