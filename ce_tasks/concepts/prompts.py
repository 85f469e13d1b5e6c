"""How a concept is asked about. An item's score is the first request's log-likelihood less the second's."""

import re
from typing import Any, Literal

from ce_tasks.concepts.articles import with_article
from ce_tasks.harness import yesno
from ce_tasks.harness.prompting import Layout

Style = Literal["likelihood", "yesno", "defined"]

NEXT_QUESTION = re.compile(r"(?m)^Is .{1,200}? an example of .{1,200}?\?")
"""How `question` begins."""

_NAMED = "An example of {a_concept} is"
_UNNAMED = "An example is"
_REQUEST = "Give an example."


def _state_definition(concept: str, definition: str) -> str:
    return f'Here "{concept}" means {definition.rstrip(".")}.'


def question(concept: str, thing: str, layout: Layout) -> Any:
    return layout.ask(f"Is {thing} an example of {with_article(concept)}? Answer Yes or No.", "\nAnswer:")


def requests(concept: str, definition: str, thing: str, style: Style, layout: Layout) -> list[tuple[Any, str]]:
    """Two (context, continuation) pairs."""
    if style == "yesno":
        return yesno.choices(question(concept, thing, layout), layout)
    named = _NAMED.format(a_concept=with_article(concept))
    if style == "defined":
        named = f"{_state_definition(concept, definition)} {named}"
    return [(layout.begin(sentence, _REQUEST), f" {thing}") for sentence in (named, _UNNAMED)]
