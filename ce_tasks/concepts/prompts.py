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


def after_definition(concept: str, definition: str, text: str) -> str:
    """The text after a sentence that defines the word, as `defined` has it in every task. Without one, the text."""
    if not definition:
        return text
    return f'Here "{concept}" means {definition.rstrip(".")}. {text}'


def question(concept: str, definition: str, thing: str, layout: Layout) -> Any:
    asked = f"Is {thing} an example of {with_article(concept)}? Answer Yes or No."
    return layout.ask(after_definition(concept, definition, asked), "\nAnswer:")


def requests(concept: str, definition: str, thing: str, style: Style, layout: Layout) -> list[tuple[Any, str]]:
    """Two (context, continuation) pairs. `definition` is empty unless the prompt is to have it."""
    if style == "yesno":
        return yesno.choices(question(concept, definition, thing, layout), layout)
    named = after_definition(concept, definition, _NAMED.format(a_concept=with_article(concept)))
    return [(layout.begin(sentence, _REQUEST), f" {thing}") for sentence in (named, _UNNAMED)]
