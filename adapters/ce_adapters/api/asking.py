"""One question to a model, with the parameters that it accepts and the room that it needs to think."""

import logging
import re
import ssl
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openai

from ce_adapters.api.pacing import Pacer
from ce_adapters.api.responses import Completion, Failure, Rejection, read_response
from ce_adapters.api.saved import Saved
from ce_tasks.harness.generation import repeats_itself
from ce_tasks.harness.thinking import without_thinking

HIGHER_LIMITS = (2048, 8000, 25_000)
"""Tried in turn for a text that is cut off. Providers count the limit against the rate, so it starts low."""
_LISTING_SECONDS = 30
_HIGHEST_START = 8000

_log = logging.getLogger("lm_eval.models.ce_api")


@dataclass(frozen=True)
class Question:
    messages: list[dict[str, Any]]
    parameters: dict[str, Any]
    """All but the token limit. Stop strings are never sent: they fire inside thinking, and some models refuse them."""
    limit: int
    may_think: bool

    @property
    def limits(self) -> list[int]:
        """Those that it may be asked under, in rising order."""
        higher = [limit for limit in HIGHER_LIMITS if limit > self.limit] if self.may_think else []
        return [self.limit, *higher]


def make_client(url: str, key: str, timeout: float, headers: dict[str, str] | None, verify: bool | str) -> Any:
    """`url` may end in /chat/completions, and may have a query, as Azure's does. Proxies come from the environment."""
    parts = urlsplit(url)
    for name in ("httpx", "httpx2"):  # They log a line a request.
        logging.getLogger(name).setLevel(logging.WARNING)
    trusted = ssl.create_default_context(cafile=verify) if isinstance(verify, str) else verify
    client = openai.OpenAI(
        api_key=key,
        base_url=parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions"), query="").geturl(),
        default_query=dict(parse_qsl(parts.query)),
        default_headers=headers,
        timeout=timeout,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(verify=trusted),
    )
    if parts.hostname != "api.openai.com":  # The environment's account at OpenAI is not for other providers to see.
        client.organization = client.project = None
    return client


class Asker:
    """What one request shows about the model holds for the later ones."""

    def __init__(self, client: Any, model: str) -> None:
        self._client, self._model = client, model
        self._limit_name = "max_tokens"  # A server that does not know the newer name would ignore it.
        self._left_out: frozenset[str] = frozenset()
        self._start_limit = 0

    def ask(self, question: Question, pacer: Pacer) -> Saved:
        """Thinking may have no tags, so any text that is cut off is asked for again, unless it only repeats itself."""
        answer = None
        for limit in [limit for limit in question.limits if limit >= self._start_limit] or question.limits[-1:]:
            try:
                completion, left_out = self._complete(question, limit, pacer)
            except Rejection as rejection:
                if answer and re.search(r"max_(completion_)?tokens|context length|one request", str(rejection)):
                    break  # The model allows no more.
                raise
            answer = Saved(completion.text, completion.cut, completion.model, question.limits[-1], limit, left_out)
            if limit > question.limit:
                self._start_limit = max(self._start_limit, min(limit, _HIGHEST_START))
            said = without_thinking(completion.text)
            if not completion.cut or (repeats_itself(said.text) and not said.unfinished):
                break
        assert answer
        return answer

    def _complete(self, question: Question, limit: int, pacer: Pacer) -> tuple[Completion, list[str]]:
        while True:
            optional = self._optional(question.parameters)
            left_out = optional & self._left_out
            sent = {name: value for name, value in question.parameters.items() if name not in left_out}
            sent[self._limit_name] = limit
            if self._serves_local_weights:
                sent.setdefault("repetition_penalty", 1.0)
            try:
                return pacer.send(partial(self._send, question.messages, sent)), sorted(left_out)
            except Rejection as rejection:
                if not self._adapt(str(rejection), sent, optional - left_out):
                    raise

    @cached_property
    def _serves_local_weights(self) -> bool:
        """vLLM and SGLang apply the penalty of a model's generation_config.json. Other hosts may reject the setting."""
        try:
            cards = self._client.models.with_raw_response.list(timeout=_LISTING_SECONDS).http_response.json()["data"]
            return any(card["owned_by"] in ("vllm", "sglang") for card in cards)
        except openai.OpenAIError, ValueError, KeyError, TypeError:
            return False

    @staticmethod
    def _optional(parameters: dict[str, Any]) -> set[str]:
        """The parameters that only make a run repeatable. A temperature that the user chose is not among them."""
        return {"seed", "temperature"} if parameters.get("temperature") == 0 else {"seed"}

    def _adapt(self, complaint: str, sent: dict[str, Any], optional: set[str]) -> bool:
        """Whether the request can be changed to suit the server."""
        if not complaint.startswith(("status 400", "status 422")):
            return False
        if "max_tokens" in sent and re.search(
            r"max_completion_tokens|(?i:support).*max_tokens|max_tokens.*support", complaint
        ):
            self._limit_name = "max_completion_tokens"
            return True
        refused = {name for name in optional if re.search(rf"\b{name}\b", complaint, re.IGNORECASE)}
        for name in refused - self._left_out:
            _log.warning(f"{self._model} does not take the {name} that makes a run repeatable, so it is left out.")
        self._left_out |= refused
        return bool(refused)

    def _send(self, messages: list[dict[str, Any]], parameters: dict[str, Any]) -> Completion:
        completions = self._client.chat.completions.with_raw_response
        try:
            response = completions.create(model=self._model, messages=messages, extra_body=parameters).http_response
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIConnectionError as error:
            raise Failure(f"no response: {error.__cause__ or error}") from None
        return read_response(response.status_code, response.headers, response.text)
