"""How a grammar reaches a back end, and the proof that the back end applies it."""

from typing import Any

from lm_eval.api.instance import Instance

from ce_tasks.errors import InputError
from ce_tasks.harness.prompting import Layout
from ce_tasks.hashing import fingerprint

_UNGUESSABLE = "q7 zebra"


def under(grammar: str, settings: dict[str, Any]) -> dict[str, Any]:
    """In the form that a vLLM server takes. lm-eval batches requests whose settings differ only inside a dictionary
    and gives all the first one's, so a stop string that no answer has keeps grammars apart."""
    return settings | {
        "structured_outputs": {"grammar": grammar},
        "until": [*settings["until"], fingerprint(grammar)[:16]],
    }


def require_support(model: Any, layout: Layout) -> None:
    """By a trial, since a server may ignore a field that it does not know."""
    settings = under(f'start: "{_UNGUESSABLE}"', {"until": [], "do_sample": False, "max_gen_toks": 16})
    try:
        [answer] = model.generate_until(
            [Instance("generate_until", {}, (layout.ask("Say hello.", "\nAnswer:"), settings), 0)]
        )
        cause = "" if answer == _UNGUESSABLE else "it ignored a trial grammar"
    except Exception as error:  # Each back end rejects an unknown setting in its own way.
        cause = f"a trial failed: {error}"
    if cause:
        raise InputError(f"constrained needs ce-hf, ce-vllm or a vLLM server. This back end cannot apply it: {cause}")
