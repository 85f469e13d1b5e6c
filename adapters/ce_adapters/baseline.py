"""ce-baseline: what can be scored with no language model."""

import re
from typing import Any, NoReturn

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from ce_tasks.errors import InputError
from ce_tasks.sememe import kdml, quintuple


class Baseline(LM):
    """Word overlap for concepts, and the nearest example's tree for sememes."""

    def __init__(self, **_: Any) -> None:
        super().__init__()

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        return [(_overlap(request), False) for request in requests]

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        nearest = (_field(request, "examples")[:1] for request in requests)
        return ["".join(quintuple.write(kdml.parse(example["tree"])[0]) for example in one) for one in nearest]

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> NoReturn:
        raise _unsupported(requests[0])

    def set_cache_hook(self, cache_hook: Any) -> NoReturn:
        raise InputError("ce-baseline takes no --use_cache: the file would mix its answers with another model's")


def _overlap(request: Instance) -> float:
    """The share of a candidate's words that the definition has. Its second request is the zero to compare with."""
    index, is_reference = divmod(request.idx, 2)
    item = _field(request, "items")[index]
    words, definition = _words(item["text"]), _words(request.doc[f"{item['sense']}_definition"])
    return 0.0 if is_reference or not words else len(words & definition) / len(words)


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w+", text.casefold())} - {"a", "an", "the", "of", ""}


def _field(request: Instance, name: str) -> Any:
    if name not in request.doc:
        raise _unsupported(request)
    return request.doc[name]


def _unsupported(request: Instance) -> InputError:
    return InputError(f"ce-baseline runs the conceptenrich and sememe tasks, not {request.task_name}")
