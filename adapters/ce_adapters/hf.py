"""The back end. Tokenizing, truncating and cutting answers stay lm-eval's, so only the arithmetic is ours."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.models.utils_hf import stop_sequences_criteria
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm
from transformers import RepetitionPenaltyLogitsProcessor

from ce_adapters.batching import Batching, TokenRequest, in_parts
from ce_runtime.engine import constraint
from ce_runtime.engine.decoding import Choose, Job, decode
from ce_runtime.engine.network import Network
from ce_runtime.engine.scoring import score
from ce_runtime.kernels import speed_up
from ce_runtime.loading import apply_adapter
from ce_runtime.transformers_internals import changed_generation_settings
from ce_tasks.harness.cache_owner import OwnsCache
from ce_tasks.harness.lm_eval_internals import require_methods

_PROMPTS_AT_ONCE = 1024
_WINDOWS_AT_ONCE = 64
_GREEDY_SETTINGS = {
    *("until", "max_gen_toks", "do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty"),
    "structured_outputs",
}
"""The settings of a request that we apply, or that greedy decoding ignores."""
_MODEL_SETTINGS = _GREEDY_SETTINGS | {
    *("bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens", "use_cache"),
    *("output_attentions", "output_hidden_states", "transformers_version", "_from_model_config"),
}

_log = logging.getLogger("lm_eval.models.ce_hf")


class FastHF(Batching, OwnsCache, HFLM):
    @wraps(HFLM.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_methods(HFLM, "_create_model", "_loglikelihood_tokens", "_model_generate")
        super().__init__(*args, **kwargs)
        self.network = Network(self.model, torch.device(self.device), self.mixed_precision_dtype)
        self._stock_batch_size = self.batch_size
        self._reasons: set[str] = set()
        self._bar: Any = None
        self._matchers: Any = None
        if self.backend != "causal":
            obstacle: str | None = "it is an encoder-decoder"
        elif kwargs.get("tp_plan"):
            obstacle = "it is split by tp_plan"
        else:
            obstacle = self.network.obstacle()
        self.fast = obstacle is None
        if self.fast:
            speed_up(self.model)
        else:
            self._note(f"this model, because {obstacle}")

    def _create_model(self, pretrained: str, *, peft: str | None = None, **arguments: Any) -> None:
        """lm-eval loads the base model, since ce-hf takes all of its arguments. Our loader applies the adapter."""
        if not peft or arguments.get("delta"):
            super()._create_model(pretrained, peft=peft, **arguments)
            return
        super()._create_model(pretrained, **arguments)
        if self.model.config.get_text_config().vocab_size != len(self.tokenizer):  # As `hf` does, for added tokens.
            self.model.resize_token_embeddings(len(self.tokenizer))
        self._model = apply_adapter(self.model, peft, arguments.get("revision"))

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> Any:
        with self._batch_size(_WINDOWS_AT_ONCE if self.fast else self._stock_batch_size):
            return super().loglikelihood_rolling(requests, disable_tqdm)

    def _loglikelihood_tokens(
        self, requests: Sequence[TokenRequest], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> Any:
        stock = partial(super()._loglikelihood_tokens, disable_tqdm=disable_tqdm)
        if not self.fast:
            return stock(requests, override_bs=override_bs)

        def fits(request: TokenRequest) -> bool:
            _, context, continuation = request
            length = min(len(context) + len(continuation) - 1, self.max_length)
            # lm-eval has its own errors for a request with an empty side, or a continuation that is too long.
            return bool(context) and 0 < len(continuation) <= self.max_length and self._within_window(length)

        def slowly(others: list[TokenRequest]) -> Any:
            with self._batch_size(self._stock_batch_size):
                return stock(others)

        return in_parts(requests, fits, self._score, slowly)

    def _score(self, requests: list[TokenRequest]) -> list[tuple[float, bool]]:
        wholes = [context + continuation for _, context, continuation in requests]
        if max(map(len, wholes)) > self.max_length + 1:
            _log.warning(f"Inputs longer than the model's {self.max_length} tokens are cut from the left.")
        pairs = [
            (whole[-self.max_length - 1 : -1], request[2]) for whole, request in zip(wholes, requests, strict=True)
        ]
        answers = self.network.within_memory(partial(score, self.network, pairs, self.softmax_dtype or torch.float32))
        return self.remember(requests, answers)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> Any:
        stock = partial(super().generate_until, disable_tqdm=disable_tqdm)
        if not self.fast:
            return stock(requests)

        def quickly(share: list[Instance]) -> Any:
            with self._batch_size(len(share)), self.encoded(request.args[0] for request in share):
                return stock(share, disable_tqdm=True)

        def in_shares(greedy: list[Instance]) -> Any:
            with tqdm(total=len(greedy), desc="Generating", disable=disable_tqdm or self.rank != 0) as self._bar:
                try:
                    return self.in_shares(greedy, _PROMPTS_AT_ONCE, quickly)
                finally:
                    self._bar = None

        own = changed_generation_settings(self.model.generation_config)
        return in_parts(requests, partial(self._decodes, own - _MODEL_SETTINGS), in_shares, stock)

    def _decodes(self, unknown: set[str], request: Instance) -> bool:
        prompt, settings = request.args[0], normalize_gen_kwargs(request.args[1], self.max_gen_toks)
        if (
            unknown := unknown
            | (settings.keys() - _GREEDY_SETTINGS)
            | ({"do_sample"} if settings["do_sample"] else set())
        ):
            self._note(f"generation with {', '.join(sorted(unknown))}")
            return False
        limit = self.model.generation_config.max_new_tokens or settings["max_gen_toks"]
        if self.network.window >= self.max_length + limit:
            return bool(prompt)
        return bool(prompt) and self._within_window(min(len(self.tok_encode(prompt)), self.max_length) + limit)

    def _model_generate(self, context: Tensor, max_length: int, stop: list[str], **settings: Any) -> Any:
        grammar = settings.pop("structured_outputs", {}).get("grammar")
        config = self.model.generation_config
        ends = set(np.atleast_1d(config.eos_token_id).tolist()) - {None}
        if grammar and not self._matchers:
            self._matchers = constraint.matchers(self.tokenizer, self.model.config.get_text_config().vocab_size, ends)
        if self._bar is None:
            if grammar:
                settings["logits_processor"] = [constraint.processor(partial(self._matchers, grammar), settings)]
            return super()._model_generate(context, max_length, stop, **settings)
        limit = config.max_new_tokens or max_length - context.shape[1]  # As in transformers, the model's own wins.
        penalty = settings.get("repetition_penalty", config.repetition_penalty) or 1.0

        def chooser() -> Choose | None:
            pick = partial(constraint.choose, self._matchers(grammar)) if grammar else _likeliest
            return partial(_choose, float(penalty), pick) if grammar or penalty != 1 else None

        prompts = [
            row[mask.bool()].tolist() for row, mask in zip(context.cpu(), settings["attention_mask"].cpu(), strict=True)
        ]
        counted = self._bar.n

        def work() -> list[Job]:
            self._bar.n = counted
            jobs = [
                Job(
                    prompt, limit, partial(_stops, ends, stop_sequences_criteria(self.tokenizer, stop, 0, 1)), chooser()
                )
                for prompt in prompts
            ]
            decode(self.network, jobs, self._bar.update)
            return jobs

        answers = [torch.tensor(job.answer) for job in self.network.within_memory(work)]
        return torch.cat([context.cpu(), pad_sequence(answers, True, self.tokenizer.pad_token_id)], dim=1)

    def _within_window(self, length: int) -> bool:
        if length > self.network.window:
            self._note(f"inputs longer than the sliding window of {self.network.window} tokens")
        return length <= self.network.window

    def _note(self, what: str) -> None:
        if what not in self._reasons:
            self._reasons.add(what)
            _log.warning(f"ce-hf takes the stock hf path for {what}.")

    @contextmanager
    def _batch_size(self, size: int | str) -> Iterator[None]:
        before, self.batch_size_per_gpu = self.batch_size, size
        try:
            yield
        finally:
            self.batch_size_per_gpu = before


def _stops(ends: set[int], criteria: Any, answer: list[int]) -> bool:
    recent = (np.array([answer[-criterion.sequence_id_len :]]) for criterion in criteria)
    return answer[-1] in ends or any(criterion(ids, None) for criterion, ids in zip(criteria, recent, strict=True))


def _choose(penalty: float, pick: Callable[[Tensor], int], tokens: list[int], logits: Tensor) -> int:
    if penalty != 1:
        logits = RepetitionPenaltyLogitsProcessor(penalty)(
            torch.tensor([tokens], device=logits.device), logits[None].float()
        )[0]
    return pick(logits)


def _likeliest(logits: Tensor) -> int:
    return int(logits.argmax())
