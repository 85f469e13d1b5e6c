"""Back ends that answer from a request's item and never read its prompt."""

from typing import Any, ClassVar, NoReturn

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from ce_tasks.errors import InputError
from ce_tasks.harness import yesno


class Promptless(LM):
    NAME: ClassVar[str]
    BENCHMARKS: ClassVar[tuple[str, ...]]
    """The names of those whose tasks it answers."""
    reads_prompts = False
    tokenizer_name = ""

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        """So that the command for a chat model serves here too. The prompt is only logged."""
        return "\n\n".join(turn["content"] for turn in chat_history)

    def chat_template(self, chat_template: bool | str = False) -> None:
        """None, so that the results claim no template."""

    def log_odds(self, requests: list[Instance]) -> list[float]:
        """The log-odds of Yes for each request's question."""
        raise self.unsupported(requests[0])

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        """Requests come in pairs. Yes gets the log-odds and No gets 0, so that equal scores stay exactly equal."""
        answers = []
        for request, log_odds in zip(requests, self.log_odds(requests), strict=True):
            asks_for_yes = request.idx % 2 == 0
            answers.append((log_odds if asks_for_yes else 0.0, False))
        return answers

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        return [yesno.WORDS[score > 0] for score in self.log_odds(requests)]

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> NoReturn:
        raise self.unsupported(requests[0])

    def set_cache_hook(self, cache_hook: Any) -> NoReturn:
        raise InputError(f"{self.NAME} takes no --use_cache: the file would mix its answers with another model's")

    def entry(self, request: Instance, field: str) -> Any:
        """The entry of the item's list `field` that the request asks about."""
        if field not in request.doc:
            raise self.unsupported(request)
        return request.doc[field][self.item_index(request)]

    @staticmethod
    def item_index(request: Instance) -> int:
        """Which of its document's items a request is for. An item has two log-likelihood requests, or one for text."""
        return int(request.idx // 2 if request.request_type == "loglikelihood" else request.idx)

    def unsupported(self, request: Instance) -> InputError:
        return InputError(f"{self.NAME} runs the {', '.join(self.BENCHMARKS)} tasks, not {request.task_name}")
