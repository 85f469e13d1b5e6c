"""What a server's response means: an answer, or a failure of one of three kinds."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

_NO_CREDIT = ("insufficient_quota", "billing_hard_limit_reached", "exceeded_current_quota", "insufficient balance")
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
"""In the finish_reason with which OpenRouter, vLLM and DeepSeek end a failed answer."""


@dataclass(frozen=True)
class Completion:
    text: str
    cut: bool = False
    """By the token limit."""
    model: str = ""


class Failure(Exception):
    """The request may succeed if it is sent again."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class RateLimit(Failure):
    """All requests must wait."""


class Rejection(Exception):
    """Sending the request again will not help."""


def read_response(status: int, headers: Mapping[str, str], content: str) -> Completion:
    """Gateways report failures with status 200 too, so the body counts as much as the status."""
    try:
        body = json.loads(content)
    except ValueError:
        body = None
    choices = body.get("choices") if isinstance(body, dict) else None
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    if status == 200 and choice and not body.get("error") and not choice.get("error"):
        message, reason = choice.get("message"), choice.get("finish_reason")
        if reason == "content_filter":
            return Completion("", model=str(body.get("model") or ""))
        if isinstance(message, dict) and _has_ended(message, reason):
            return _completion(body, message, reason)
    return _without_an_answer(status, headers, choice.get("error") or body or content)


def _has_ended(message: dict[str, Any], reason: object) -> bool:
    """Whether the model ended its turn. With neither content nor a reason, the server lost the answer."""
    if reason is None:
        return message.get("content") is not None or bool(message.get("refusal"))
    return not any(word in str(reason) for word in _BROKEN_OFF)


def _completion(body: dict[str, Any], message: dict[str, Any], reason: object) -> Completion:
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    text = "".join(map(_text_of_part, parts))
    cut = reason in ("length", "max_tokens", "model_length")
    return Completion(text, cut, str(body.get("model") or ""))


def _text_of_part(part: Any) -> str:
    if isinstance(part, dict):
        return str(part.get("text") or "") if part.get("type", "text") in ("text", "output_text") else ""
    return str(part)


def _without_an_answer(status: int, headers: Mapping[str, str], body: Any) -> Completion:
    """Raises, except for the two errors that tell how the model's turn ended."""
    error = body[0] if isinstance(body, list) and body else body
    error = error.get("error") or error if isinstance(error, dict) else error
    details = error if isinstance(error, dict) else {"message": error}
    everything = json.dumps(details).lower()
    message = " ".join(str(details.get("message") or json.dumps(details, ensure_ascii=False)).split())
    if details.get("param") and str(details["param"]) not in message:
        message += f" ({details['param']})"
    code = str(details.get("code") or details.get("status") or "")
    if status == 200 and len(code) == 3 and code.isdigit():
        status = int(code)

    if code == "content_filter":
        return Completion("")
    if status == 400 and "output limit was reached" in everything:
        return Completion("", cut=True)
    if status == 402 or any(mark in everything for mark in _NO_CREDIT):
        raise Rejection(f"the quota is used up: {message}")
    if status == 429 and "request too large" in everything:
        raise Rejection(f"one request is over the rate limit: {message}")
    if status == 429 or (status == 200 and "rate_limit" in everything):
        raise RateLimit(f"status {status}: {message}", _retry_after(headers))
    if status in (200, 408, 409) or status >= 500:
        raise Failure(f"status {status}, and no answer: {message}", _retry_after(headers))
    raise Rejection(f"status {status}: {message}")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. The header may hold a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
