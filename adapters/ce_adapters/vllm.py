"""ce-vllm: lm-eval's `vllm`, with scoring that uses the prefix cache and adapters that configure it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from lm_eval.models.vllm_causallms import VLLM
from vllm import SamplingParams
from vllm.platforms import current_platform
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS, StructuredOutputsParams

from ce_adapters import lora
from ce_adapters.batching import Batching, TokenRequest, in_parts
from ce_tasks.harness.cache_owner import OwnsCache
from ce_tasks.harness.lm_eval_internals import require_methods

_BLOCK = 32
"""vLLM caches whole blocks, so a request runs up to this many shared tokens again."""


class FastVLLM(Batching, OwnsCache, VLLM):
    def __init__(self, pretrained: str, peft: str | None = None, **arguments: Any) -> None:
        """`peft` is another name for `lora_local_path`. vLLM batches by itself, so `batch_size` is ignored."""
        require_methods(VLLM, "_loglikelihood_tokens", "_model_generate", "modify_gen_kwargs")
        if adapter := arguments.pop("lora_local_path", None) or peft:
            if settings := lora.engine_settings(adapter):
                arguments = settings | arguments | {"lora_local_path": adapter}
            else:
                pretrained = lora.merged(pretrained, adapter, arguments.pop("revision", None))
        if current_platform.is_cpu():
            arguments.setdefault("block_size", _BLOCK)  # Its own 128 is more than most of our prompts share.
        super().__init__(pretrained, **arguments | {"batch_size": "auto"})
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

        def gains(request: TokenRequest) -> bool:
            _, context, continuation = request
            whole = len(context) + len(continuation)
            return bool(context and continuation) and _BLOCK * (len(continuation) - 1) < whole < self.max_length

        return in_parts(requests, gains, self._score, partial(super()._loglikelihood_tokens, disable_tqdm=disable_tqdm))

    def _score(self, requests: list[TokenRequest]) -> list[tuple[float, bool]]:
        steps = [
            [((*context, *continuation[:at]), token) for at, token in enumerate(continuation)]
            for _, context, continuation in requests
        ]
        wanted = defaultdict(set)
        for prefix, token in (step for own in steps for step in own):
            wanted[prefix].add(token)
        asked = [
            (prefix, sorted(tokens)[start : start + MAX_LOGPROB_TOKEN_IDS])
            for prefix, tokens in sorted(wanted.items())
            for start in range(0, len(tokens), MAX_LOGPROB_TOKEN_IDS)
        ]
        outputs = self._model_generate(
            [list(prefix) for prefix, _ in asked],
            generate=True,
            sampling_params=[
                SamplingParams(temperature=0, max_tokens=1, detokenize=False, logprob_token_ids=tokens)
                for _, tokens in asked
            ],
        )
        known = {
            (prefix, token): (output.outputs[0].logprobs[0][token].logprob, output.outputs[0].token_ids[0] == token)
            for (prefix, tokens), output in zip(asked, outputs, strict=True)
            for token in tokens
        }
        answers = [(sum(known[step][0] for step in own), all(known[step][1] for step in own)) for own in steps]
        return self.remember(requests, answers)
