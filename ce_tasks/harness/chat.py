"""Renders a conversation in a model's chat template, whatever that template's habits."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property, partial
from itertools import cycle
from typing import Any, NamedTuple

from jinja2 import TemplateError

from ce_tasks.errors import InputError
from ce_tasks.harness.lm_eval_internals import template_arguments
from ce_tasks.harness.thinking import closing_tag, ends_thinking, opens_thinking

Render = Callable[[list[dict[str, Any]], bool, bool], Any]
"""Takes the messages, whether to add the generation prompt, and whether to switch thinking off."""

TODAY = datetime(2024, 7, 26)
"""The date that a template is told. It is the one that Llama 3.1's has built in."""

# Trial texts, which show what a template does with each kind of message.
_SYSTEM, _EXAMPLE, _EXAMPLE_ANSWER, _QUESTION, _ANSWER = (f"Trial{number}text" for number in range(5))


class _Ending(NamedTuple):
    """What a template writes after the last question."""

    of_generation_prompt: str
    before_answer: str


class ChatTemplate:
    """`turns` alternate between the user and the model, and the user has the first and the last."""

    def __init__(self, render: Render, think_end_token: object = None) -> None:
        self._render = render
        self._think_end_token = think_end_token

    @classmethod
    def of_tokenizer(
        cls, tokenizer: Any, arguments: Mapping[str, Any] | None = None, think_end_token: object = None
    ) -> ChatTemplate:
        """`arguments` are the user's variables for the template, which win over ours."""
        arguments = dict(arguments or {})
        if not (getattr(tokenizer, "chat_template", True) or arguments.get("chat_template")):
            raise InputError(f"{tokenizer.name_or_path} has no chat template. Leave out --apply_chat_template")
        if arguments.get("chat_template") or hasattr(tokenizer, "chat_template"):  # Mistral's own has code for it.
            arguments["chat_template"] = _with_fixed_date(tokenizer.get_chat_template(arguments.get("chat_template")))
        return cls(partial(_render_by_tokenizer, tokenizer, arguments), think_end_token)

    @classmethod
    def of_back_end(cls, back_end: Any, apply_chat_template: Callable[..., Any]) -> ChatTemplate:
        """A back end that has a method of its own is asked through it, and can be told no date."""
        think_end_token = getattr(back_end, "think_end_token", None)
        if (arguments := template_arguments(back_end)) is not None:
            return cls.of_tokenizer(back_end.tokenizer, arguments, think_end_token)
        return cls(lambda messages, prompts, _: apply_chat_template(messages, add_generation_prompt=prompts))

    def to_write(self, system: str | None, turns: Sequence[str]) -> Any:
        """The prompt from which the model writes its reply, after thinking if that is its way."""
        return self._prompt(system, turns, without_thinking=False)

    def to_answer(self, system: str | None, turns: Sequence[str], opening: str = "") -> Any:
        """The text up to where the reply's words stand, past any thinking and channel header, and then `opening`."""
        if self._passes_messages_on:
            messages = self._messages(system, [*turns, opening] if opening else turns)
            return self._render(messages, not opening, True)
        prompt = self._prompt(system, turns, without_thinking=True)
        ending = self._ending
        if not prompt.endswith(ending.of_generation_prompt):
            raise InputError(f"The chat template ends this prompt unlike others, so no answer can be placed: {prompt}")
        return prompt.removesuffix(ending.of_generation_prompt) + ending.before_answer + opening

    def _prompt(self, system: str | None, turns: Sequence[str], without_thinking: bool) -> Any:
        if not self._passes_messages_on:
            if len(turns) > 1 and not self._shows_earlier_turns:
                raise InputError(
                    "The chat template leaves out earlier turns, and so the examples. Add --fewshot_as_multiturn false"
                )
            if system and not self._shows_system_message:
                system, turns = None, [f"{system}\n\n{turns[0]}", *turns[1:]]
        return self._render(self._messages(system, turns), True, without_thinking)

    def _messages(self, system: str | None, turns: Sequence[str]) -> list[dict[str, Any]]:
        return _make_messages(system, turns, as_parts=not self._passes_messages_on and self._needs_parts)

    @cached_property
    def _passes_messages_on(self) -> bool:
        """A chat API gets the messages themselves, and its server applies the template."""
        try:
            return type(self._render(_make_messages(None, [_QUESTION]), True, False)) is not str
        except TemplateError, TypeError, ValueError:
            return False

    @cached_property
    def _needs_parts(self) -> bool:
        """Some templates of text-and-vision models read only lists of parts, and silently drop a string."""
        problem = "it leaves out the user's message"
        for as_parts in (False, True):
            try:
                if _QUESTION in self._render(_make_messages(None, [_QUESTION], as_parts), True, False):
                    return as_parts
            except (TemplateError, TypeError, ValueError) as error:
                problem = str(error)
        raise InputError(f"The chat template cannot be used: {problem}. Leave out --apply_chat_template")

    @cached_property
    def _shows_system_message(self) -> bool:
        return _SYSTEM in self._try(_SYSTEM, [_QUESTION])

    @cached_property
    def _shows_earlier_turns(self) -> bool:
        turns = [_EXAMPLE, _EXAMPLE_ANSWER, _QUESTION]
        text = self._try(None, turns)
        return all(turn in text for turn in turns)

    def _try(self, system: str | None, turns: Sequence[str]) -> str:
        """A trial conversation without thinking, or nothing if the template rejects it."""
        messages = self._messages(system, turns)
        try:
            return str(self._render(messages, messages[-1]["role"] == "user", True))
        except TemplateError, TypeError, ValueError:
            return ""

    @cached_property
    def _ending(self) -> _Ending:
        """An answer goes where the template writes a finished one, unless its generation prompt thinks there first."""
        prompted = self._try(None, [_QUESTION]).rpartition(_QUESTION)[2]
        written, has_answer, _ = self._try(None, [_QUESTION, _ANSWER]).rpartition(_QUESTION)[2].partition(_ANSWER)
        if not has_answer or opens_thinking(written):
            raise InputError(
                "The chat template does not show where an answer goes, so none can be scored or trained on there. "
                "Leave out --apply_chat_template, or use a task that asks for text"
            )
        if not prompted.startswith(written.rstrip()) or len(prompted.rstrip()) <= len(written.rstrip()):
            return _Ending(prompted, written)
        # Such a template drops the thinking from finished turns, though the model never answers without it.
        if ends_thinking(prompted):
            return _Ending(prompted, prompted)
        closing = closing_tag(prompted) or self._think_end_token
        if not isinstance(closing, str):
            return _Ending(prompted, written)
        return _Ending(prompted, f"{prompted}\n{closing}\n\n" if prompted.endswith("\n") else prompted + closing)


def _make_messages(system: str | None, turns: Sequence[str], as_parts: bool = False) -> list[dict[str, Any]]:
    texts = [("system", system)] if system else []
    texts += zip(cycle(["user", "assistant"]), turns)
    return [{"role": role, "content": [{"type": "text", "text": text}] if as_parts else text} for role, text in texts]


def _render_by_tokenizer(
    tokenizer: Any, arguments: Mapping[str, Any], messages: list[dict[str, Any]], prompts: bool, without_thinking: bool
) -> Any:
    variables = {"enable_thinking": False, **arguments} if without_thinking else arguments
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=prompts, **variables)


def _with_fixed_date(template: str) -> str:
    """The template after a `strftime_now` of our own. transformers lets no function be passed in."""
    if "strftime_now" not in template:
        return template
    fields = {f"%{code}": TODAY.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpSTuwxXyYzZ"}
    fields |= {f"%-{code}": str(int(fields[f"%{code}"])) for code in "dHIjmMS"}
    filters = "".join(f"|replace({code!r}, {text!r})" for code, text in fields.items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}{{ '' }}" + template
