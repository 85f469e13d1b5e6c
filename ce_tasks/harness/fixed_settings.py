"""Has every back end answer our requests under the same settings. Other tasks of the run keep the model's own."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from lm_eval.api.instance import Instance

from ce_tasks.errors import InputError
from ce_tasks.harness.lm_eval_internals import is_completions_server, transformers_model_of
from ce_tasks.harness.model_functions import model_function
from ce_tasks.harness.routing import route_requests


class TaskRequest(Instance):
    """A request of one of our tasks."""


def fix_settings(back_end: Any) -> None:
    """A transformers model then ignores its generation_config.json, and gives the scored logits in float32."""
    if transformers_model_of(back_end) is None or getattr(back_end.generate_until, "func", None) is _answer:
        return
    for method, setting in (("generate_until", "plain_decoding"), ("loglikelihood", "float32_logits")):
        setattr(back_end, method, partial(_answer, back_end, getattr(back_end, method), model_function(setting)))


def decoding_defaults(back_end: Any) -> Mapping[str, Any]:
    """What a request must state, since a server would take it from the model's generation_config.json."""
    return {"repetition_penalty": 1.0} if is_completions_server(back_end) else {}


def require_open_contexts(back_end: Any) -> None:
    """lm-eval would take the end token for a part of the context, and not score the continuation's first token."""
    if transformers_model_of(back_end) is None or getattr(back_end, "backend", None) != "causal":
        return
    if back_end.tok_encode("a")[-1] == back_end.eot_token_id:
        raise InputError("The tokenizer ends every text with its end token, which spoils the scores. Use --model ce-hf")


def _answer(
    back_end: Any,
    answer: Callable[..., list[Any]],
    setting: Callable[[Any], AbstractContextManager[None]],
    requests: list[Instance],
    *args: Any,
    **kwargs: Any,
) -> list[Any]:
    def answer_ours(ours: list[Instance]) -> list[Any]:
        with setting(transformers_model_of(back_end)):
            return answer(ours, *args, **kwargs)

    return route_requests(
        requests, lambda one: isinstance(one, TaskRequest), answer_ours, lambda others: answer(others, *args, **kwargs)
    )
