"""Lays a prompt out for the model being run, and knows how much of it the model can read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ce_tasks.harness.model_functions import model_function

WINDOW_ARGUMENTS = ("pretrained", "tokenizer", "max_length", "max_model_len")
"""The model's arguments that `Window.find` reads."""
_SPECIAL_TOKENS = 8
"""More than any tokenizer adds to a text."""


@dataclass(frozen=True)
class Layout:
    """lm-eval's --system_instruction, --apply_chat_template and --fewshot_as_multiturn."""

    system: str | None = None
    chat_template: Callable[..., Any] | None = None
    multiturn: bool = False

    def ask(self, question: str, cue: str, preamble: str = "", shots: Sequence[tuple[str, str]] = ()) -> Any:
        """A question, after worked ones. In running text `cue` opens each answer; in a chat the turn does.

        A cue starts with its own line break, if it is to have one.
        """
        opening = [preamble] if preamble else []
        if self.chat_template and self.multiturn:
            turns = [*(text for shot in shots for text in shot), question]
            return self._chat(["\n\n".join([*opening, turns[0]]), *turns[1:]])
        body = "\n\n".join([*opening, *(f"{asked}{cue} {answer}" for asked, answer in shots), question])
        return self._chat([body]) if self.chat_template else self._text(f"{body}{cue}")

    def begin(self, sentence: str, request: str) -> Any:
        """A sentence for the model to go on with. In a chat it opens the reply to `request`."""
        return self._chat([request, sentence]) if self.chat_template else self._text(sentence)

    def _text(self, text: str) -> str:
        return f"{self.system}\n\n{text}" if self.system else text

    def _chat(self, turns: list[str]) -> Any:
        assert self.chat_template
        messages = [{"role": "system", "content": self.system}] if self.system else []
        messages += [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]
        return self.chat_template(messages, add_generation_prompt=len(turns) % 2 == 1)


@dataclass(frozen=True)
class Window:
    """The model's context length and tokenizer, where they are known."""

    length: int | None = None
    encode: Callable[[str], Sequence[int]] | None = None

    @classmethod
    def find(cls, arguments: Mapping[str, Any], model: Any) -> "Window":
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
        limits = [max_prompt_tokens, None if self.length is None else self.length - answer_tokens]
        return min((limit for limit in limits if limit is not None), default=None)

    def fits(self, prompt: Any, budget: int | None) -> bool:
        """A token is a byte at least, so bytes settle short prompts, and stand in when there is no tokenizer."""
        text = prompt_text(prompt)
        if budget is None or len(text.encode()) + _SPECIAL_TOKENS <= budget:
            return True
        return self.encode is not None and len(self.encode(text)) <= budget


def prompt_text(prompt: Any) -> str:
    """Chat APIs wrap their messages in a JsonChatStr."""
    return str(getattr(prompt, "prompt", prompt))
