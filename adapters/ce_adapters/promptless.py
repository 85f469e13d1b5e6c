"""Back ends that answer from a request's item and never read its prompt."""

from typing import Any, ClassVar, NoReturn

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from ce_tasks.errors import InputError
from ce_tasks.harness import yesno


class Promptless(LM):
    NAME: ClassVar[str]
    TASKS: ClassVar[str]
    reads_prompts = False
    tokenizer_name = ""

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        """So that the command for a chat model serves here too. The prompt is only logged."""
        return "\n\n".join(turn["content"] for turn in chat_history)

    def chat_template(self, chat_template: bool | str = False) -> None:
        """None, so that the results claim no template."""

    def log_odds(self, requests: list[Instance]) -> list[float]:
        """Of Yes, for each request's question."""
        raise self.unsupported(requests[0])

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        """The second request of a pair is the zero to compare with, so that equal scores stay exactly equal."""
        pairs = zip(requests, self.log_odds(requests), strict=True)
        return [(0.0 if request.idx % 2 else score, False) for request, score in pairs]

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
        """An item has two requests for log-likelihoods, or one for text."""
        return int(request.idx // 2 if request.request_type == "loglikelihood" else request.idx)

    def unsupported(self, request: Instance) -> InputError:
        return InputError(f"{self.NAME} runs the {self.TASKS} tasks, not {request.task_name}")
