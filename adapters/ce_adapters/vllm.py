"""ce-vllm: lm-eval's `vllm`, with scoring that uses the prefix cache and adapters that configure it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from lm_eval.models.vllm_causallms import VLLM
from vllm import SamplingParams
from vllm.platforms import current_platform
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS, StructuredOutputsParams

from ce_adapters.batching import Batching, TokenRequest
from ce_adapters.vllm_settings import FLOAT32_LOGITS, prepare, require_room_on_gpus
from ce_runtime.loading import Checkpoint, append_no_end_token
from ce_tasks.harness.cache_owner import OwnsCache
from ce_tasks.harness.lm_eval_internals import require_methods
from ce_tasks.harness.routing import route_requests

_BLOCK = 32
"""vLLM caches whole blocks, so a request runs up to this many shared tokens again."""


class _Prediction(NamedTuple):
    prefix: tuple[int, ...]
    token: int
    """The one that follows the prefix."""


class FastVLLM(Batching, OwnsCache, VLLM):
    def __init__(self, pretrained: str, peft: str | None = None, **arguments: Any) -> None:
        """`peft` is another name for `lora_local_path`. vLLM batches by itself, so `batch_size` is ignored."""
        require_methods(VLLM, "_loglikelihood_tokens", "_model_generate", "modify_gen_kwargs")
        adapter = arguments.pop("lora_local_path", None) or peft
        served = prepare(Checkpoint.find(pretrained, adapter, arguments.pop("revision", None)))
        if arguments.get("dtype", "auto") == "auto":
            arguments["dtype"] = served.dtype
        if not arguments.get("tokenizer"):
            arguments["tokenizer"] = served.tokenizer
            arguments.setdefault("tokenizer_revision", served.tokenizer_revision)
        arguments["hf_overrides"] = FLOAT32_LOGITS | arguments.get("hf_overrides", {})
        arguments = served.lora_settings | arguments | {"lora_local_path": served.adapter, "revision": served.revision}
        if not (arguments.get("quantization") or arguments.get("cpu_offload_gb")):
            gpus = int(arguments.get("tensor_parallel_size", 1)) * int(arguments.get("pipeline_parallel_size", 1))
            require_room_on_gpus(served, arguments["dtype"], gpus)
        if current_platform.is_cpu():
            arguments.setdefault("block_size", _BLOCK)  # Its own 128 is more than most of our prompts share.
        super().__init__(served.model, **arguments | {"batch_size": "auto"})
        append_no_end_token(self.tokenizer)
        if self.data_parallel_size > 1:
            self.requests_at_once = None  # lm-eval starts the replicas anew for every call.

    @staticmethod
    def modify_gen_kwargs(*args: Any, **kwargs: Any) -> Any:
        """A grammar comes in the form that the server takes."""
        settings, until, limit = VLLM.modify_gen_kwargs(*args, **kwargs)
        if isinstance(settings.get("structured_outputs"), dict):
            settings["structured_outputs"] = StructuredOutputsParams(**settings["structured_outputs"])
        return settings, until, limit

    def _loglikelihood_tokens(self, requests: Sequence[TokenRequest], disable_tqdm: bool = False) -> Any:
        """Stock scoring asks for `prompt_logprobs`, which bypasses the prefix cache. We ask for the next token's."""

        def is_faster_by_token(request: TokenRequest) -> bool:
            _, context, continuation = request
            if not context or not continuation:
                return False
            length = len(context) + len(continuation)
            tokens_run_again = _BLOCK * (len(continuation) - 1)
            return tokens_run_again < length < self.max_length

        stock = partial(super()._loglikelihood_tokens, disable_tqdm=disable_tqdm)
        return route_requests(requests, is_faster_by_token, self._score, stock)

    def _score(self, requests: list[TokenRequest]) -> list[tuple[float, bool]]:
        predictions_by_request = [_predictions(context, continuation) for _, context, continuation in requests]
        logprobs, is_greedy = self._predict(chain(*predictions_by_request))
        answers = []
        for predictions in predictions_by_request:
            total = sum(logprobs[prediction] for prediction in predictions)
            answers.append((total, all(is_greedy[prediction] for prediction in predictions)))
        return self.save_to_cache(requests, answers)

    def _predict(self, predictions: Iterable[_Prediction]) -> tuple[dict[_Prediction, float], dict[_Prediction, bool]]:
        """Each token's log-probability after its prefix, and whether it is the likeliest there."""
        tokens_after = defaultdict(set)
        for prefix, token in predictions:
            tokens_after[prefix].add(token)
        queries = []
        for prefix, candidates in sorted(tokens_after.items()):
            for start in range(0, len(candidates), MAX_LOGPROB_TOKEN_IDS):
                queries.append((prefix, sorted(candidates)[start : start + MAX_LOGPROB_TOKEN_IDS]))
        outputs = self._model_generate(
            [list(prefix) for prefix, _ in queries],
            generate=True,
            sampling_params=[
                SamplingParams(temperature=0, max_tokens=1, detokenize=False, logprob_token_ids=tokens)
                for _, tokens in queries
            ],
        )
        logprobs, is_greedy = {}, {}
        for (prefix, tokens), output in zip(queries, outputs, strict=True):
            completion = output.outputs[0]
            for token in tokens:
                prediction = _Prediction(prefix, token)
                logprobs[prediction] = completion.logprobs[0][token].logprob
                is_greedy[prediction] = completion.token_ids[0] == token
        return logprobs, is_greedy


def _predictions(context: list[int], continuation: list[int]) -> list[_Prediction]:
    return [_Prediction((*context, *continuation[:index]), token) for index, token in enumerate(continuation)]
