"""Lays a prompt out for the model being run, and knows how much of it the model can read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from ce_tasks.harness.chat import ChatTemplate
from ce_tasks.harness.model_functions import model_function

WINDOW_ARGUMENTS = ("pretrained", "tokenizer", "max_length", "max_model_len")
"""The model's arguments that `Window.find` reads."""
_SPECIAL_TOKENS = 8
"""More than any tokenizer adds to a text."""


@dataclass(frozen=True)
class Layout:
    """lm-eval's --system_instruction, --apply_chat_template and --fewshot_as_multiturn."""

    system: str | None = None
    chat_template: ChatTemplate | None = None
    multiturn: bool = False
    may_think: bool = False
    """Whether the model writes its reply. If not, a question ends where the answer stands, past any thinking."""

    def ask(self, question: str, cue: str, preamble: str = "", shots: Sequence[tuple[str, str]] = ()) -> Any:
        """The prompt for a question, after the preamble and the few-shot (question, answer) pairs.

        `cue`, such as "\\nAnswer:", stands between a question and its answer, except where a chat turn ends there.
        """
        opening = [preamble] if preamble else []
        if self.chat_template and self.multiturn:
            first_turn, *later_turns = *chain.from_iterable(shots), question
            return self._format_chat(["\n\n".join([*opening, first_turn]), *later_turns])
        examples = [f"{asked}{cue} {answer}" for asked, answer in shots]
        body = "\n\n".join([*opening, *examples, question])
        return self._format_chat([body]) if self.chat_template else self._format_text(f"{body}{cue}")

    def begin(self, sentence: str, request: str) -> Any:
        """A sentence for the model to go on with. In a chat it opens the reply to `request`."""
        if self.chat_template:
            return self.chat_template.to_answer(self.system, [request], sentence)
        return self._format_text(sentence)

    def _format_text(self, text: str) -> str:
        return f"{self.system}\n\n{text}" if self.system else text

    def _format_chat(self, turns: list[str]) -> Any:
        assert self.chat_template
        render = self.chat_template.to_write if self.may_think else self.chat_template.to_answer
        return render(self.system, turns)


@dataclass(frozen=True)
class Window:
    """The model's context length and tokenizer, where they are known."""

    length: int | None = None
    encode: Callable[[str], Sequence[int]] | None = None

    @classmethod
    def find(cls, arguments: Mapping[str, Any], model: Any) -> Window:
        """From the model being evaluated or, if that has no tokenizer, from the model's arguments."""
        stated = arguments.get("max_length") or arguments.get("max_model_len")
        if getattr(model, "tokenizer", None) is not None and hasattr(model, "max_length"):
            return cls(min(int(stated or model.max_length), model.max_length), model.tok_encode)
        if (name := arguments.get("pretrained")) and getattr(model, "reads_prompts", True):
            tokenizer, length = model_function("tokenizer_and_length")(name, arguments.get("tokenizer"))
            return cls(int(stated or length), tokenizer.encode)
        return cls(stated and int(stated))

    def budget(self, max_prompt_tokens: int | None, answer_tokens: int) -> int | None:
        """The most tokens that a prompt may have. Asking for more than the model reads would get it cut."""
        if self.length is None:
            return max_prompt_tokens
        room = self.length - answer_tokens
        return room if max_prompt_tokens is None else min(max_prompt_tokens, room)

    def fits(self, prompt: Any, budget: int | None) -> bool:
        """No text has more tokens than bytes, so a short one is not tokenized. Without a tokenizer, bytes count."""
        text = prompt_text(prompt)
        if budget is None or len(text.encode()) + _SPECIAL_TOKENS <= budget:
            return True
        return self.encode is not None and len(self.encode(text)) <= budget


def prompt_text(prompt: Any) -> str:
    """Chat APIs wrap their messages in a JsonChatStr."""
    return str(getattr(prompt, "prompt", prompt))
