"""ce-hf: lm-eval's `hf` on our engine. Tokenizing, truncating and cutting answers stay lm-eval's."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from enum import Enum, auto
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

from ce_adapters.batching import Batching, TokenRequest
from ce_adapters.hf_loading import CheckpointLM, left_as_it_is
from ce_runtime.engine import constraint
from ce_runtime.engine.decoding import Choose, Job, decode
from ce_runtime.engine.network import Network
from ce_runtime.engine.scoring import Request, score
from ce_runtime.kernels import speed_up
from ce_runtime.precision import float32_logits
from ce_runtime.transformers_internals import changed_generation_settings
from ce_tasks.harness.cache_owner import OwnsCache
from ce_tasks.harness.lm_eval_internals import require_methods
from ce_tasks.harness.routing import route_requests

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


class _Decoder(Enum):
    STOCK = auto()
    """transformers' `generate`."""
    ENGINE = auto()
    """Our greedy decoding."""


class FastHF(Batching, OwnsCache, CheckpointLM):
    @wraps(HFLM.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_methods(HFLM, "_loglikelihood_tokens", "_model_call", "_model_generate")
        super().__init__(*args, **kwargs)
        self.network = Network(self.model, torch.device(self.device), self.mixed_precision_dtype)
        self._is_split = bool(kwargs.get("tp_plan"))
        self._stock_batch_size = self.batch_size
        self._warned_of: set[str] = set()
        self._decoder = _Decoder.STOCK
        """Which one `_model_generate` uses. lm-eval calls that method, so this cannot be an argument."""
        self._progress: Any = None
        self._new_matcher: Any = None
        with left_as_it_is(self.model):
            self._choose_path()

    def _choose_path(self) -> None:
        if self.backend != "causal":
            obstacle: str | None = "it is an encoder-decoder"
        elif self._is_split:
            obstacle = "it is split by tp_plan"
        else:
            obstacle = self.network.obstacle()
        self.fast = obstacle is None
        if obstacle:
            self._warn_of_stock_path(f"this model, because {obstacle}")

    @contextmanager
    def _running(self) -> Iterator[None]:
        """The caller may edit the model between calls, so the path is chosen for each, and our changes are undone."""
        with left_as_it_is(self.model):
            self._choose_path()
            with speed_up(self.model) if self.fast else nullcontext():
                yield

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> Any:
        with self._running():
            return super().loglikelihood(requests, disable_tqdm)

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> Any:
        with self._running(), self._batch_size(_WINDOWS_AT_ONCE if self.fast else self._stock_batch_size):
            return super().loglikelihood_rolling(requests, disable_tqdm)

    def _model_call(self, *args: Any, **kwargs: Any) -> Any:
        with float32_logits(self.model):
            return super()._model_call(*args, **kwargs)

    def _loglikelihood_tokens(
        self, requests: Sequence[TokenRequest], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> Any:
        stock = partial(super()._loglikelihood_tokens, disable_tqdm=disable_tqdm)
        if not self.fast:
            return stock(requests, override_bs=override_bs)

        def engine_can_score(request: TokenRequest) -> bool:
            _, context, continuation = request
            length = min(len(context) + len(continuation) - 1, self.max_length)
            # lm-eval has its own errors for a request with an empty side, or a continuation that is too long.
            return bool(context) and 0 < len(continuation) <= self.max_length and self._within_window(length)

        def score_by_stock(others: list[TokenRequest]) -> Any:
            with self._batch_size(self._stock_batch_size):
                return stock(others)

        return route_requests(requests, engine_can_score, self._score, score_by_stock)

    def _score(self, requests: list[TokenRequest]) -> list[tuple[float, bool]]:
        if any(len(context) + len(continuation) > self.max_length + 1 for _, context, continuation in requests):
            _log.warning(f"Inputs longer than the model's {self.max_length} tokens are cut from the left.")
        truncated = [
            Request(inputs=(context + continuation)[-self.max_length - 1 : -1], targets=continuation)
            for _, context, continuation in requests
        ]
        dtype = self.softmax_dtype or torch.float32
        answers = self.network.within_memory(partial(score, self.network, truncated, dtype))
        return self.save_to_cache(requests, answers)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> Any:
        stock = partial(super().generate_until, disable_tqdm=disable_tqdm)
        with self._running():
            if not self.fast:
                return stock(requests)
            unsupported = changed_generation_settings(self.model.generation_config) - _MODEL_SETTINGS
            by_engine = partial(self._generate_until_by_engine, disable_tqdm=disable_tqdm)
            return route_requests(requests, partial(self._engine_can_decode, unsupported), by_engine, stock)

    def _generate_until_by_engine(self, requests: list[Instance], disable_tqdm: bool) -> list[str]:
        """lm-eval prepares each chunk as one batch, and hands it to `_model_generate`."""
        generate_until = super().generate_until

        def answer(chunk: list[Instance]) -> Any:
            with self._batch_size(len(chunk)), self.pretokenized(request.args[0] for request in chunk):
                return generate_until(chunk, disable_tqdm=True)

        self._progress = tqdm(total=len(requests), desc="Generating", disable=disable_tqdm or self.rank != 0)
        with self._progress, self._decoding_with(_Decoder.ENGINE):
            return self.answer_in_chunks(requests, _PROMPTS_AT_ONCE, answer)

    def _engine_can_decode(self, unsupported_model_settings: set[str], request: Instance) -> bool:
        prompt = request.args[0]
        settings = normalize_gen_kwargs(request.args[1], self.max_gen_toks)
        unsupported = unsupported_model_settings | (settings.keys() - _GREEDY_SETTINGS)
        if settings["do_sample"]:
            unsupported.add("do_sample")
        if unsupported:
            self._warn_of_stock_path(f"generation with {', '.join(sorted(unsupported))}")
            return False
        if not prompt:
            return False
        limit = self.model.generation_config.max_new_tokens or settings["max_gen_toks"]
        if self.network.window >= self.max_length + limit:  # Any prompt fits, so this one need not be tokenized.
            return True
        return self._within_window(min(len(self.tok_encode(prompt)), self.max_length) + limit)

    def _model_generate(self, context: Tensor, max_length: int, stop: list[str], **settings: Any) -> Any:
        grammar = settings.pop("structured_outputs", {}).get("grammar")
        if grammar and self._new_matcher is None:
            vocabulary_size = self.model.config.get_text_config().vocab_size
            self._new_matcher = constraint.matcher_factory(self.tokenizer, vocabulary_size, self._end_tokens())
        if self._decoder is _Decoder.ENGINE:
            return self._decode_by_engine(context.cpu(), max_length, stop, grammar, settings)
        if grammar:
            settings["logits_processor"] = [constraint.logits_processor(partial(self._new_matcher, grammar), settings)]
        return super()._model_generate(context, max_length, stop, **settings)

    def _decode_by_engine(
        self, context: Tensor, max_length: int, stop: list[str], grammar: str | None, settings: dict[str, Any]
    ) -> Tensor:
        """As transformers' `generate`: each row of the padded `context`, followed by its padded answer."""
        config = self.model.generation_config
        limit = config.max_new_tokens or max_length - context.shape[1]  # As in transformers, the model's own wins.
        penalty = float(settings.get("repetition_penalty", config.repetition_penalty) or 1.0)
        end_tokens = self._end_tokens()
        masks = settings["attention_mask"].cpu().bool()
        prompts = [row[mask].tolist() for row, mask in zip(context, masks, strict=True)]
        finished_before = self._progress.n

        def decode_all() -> list[Job]:
            self._progress.n = finished_before  # This starts again if memory runs out.
            jobs = []
            for prompt in prompts:
                stops = partial(_has_stopped, end_tokens, stop_sequences_criteria(self.tokenizer, stop, 0, 1))
                jobs.append(Job(prompt, limit, stops, self._token_chooser(grammar, penalty)))
            decode(self.network, jobs, on_finish=self._progress.update)
            return jobs

        answers = [torch.tensor(job.answer) for job in self.network.within_memory(decode_all)]
        padded = pad_sequence(answers, batch_first=True, padding_value=self.tokenizer.pad_token_id)
        return torch.cat([context, padded], dim=1)

    def _token_chooser(self, grammar: str | None, penalty: float) -> Choose | None:
        """None for plain greedy decoding, which the engine does for all sequences at once."""
        if not grammar and penalty == 1:
            return None
        return partial(_choose, penalty, self._new_matcher(grammar) if grammar else None)

    def _end_tokens(self) -> set[int]:
        return set(np.atleast_1d(self.model.generation_config.eos_token_id).tolist()) - {None}

    def _within_window(self, length: int) -> bool:
        if length > self.network.window:
            self._warn_of_stock_path(f"inputs longer than the sliding window of {self.network.window} tokens")
        return length <= self.network.window

    def _warn_of_stock_path(self, subject: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            _log.warning(f"ce-hf takes the stock hf path for {subject}.")

    @contextmanager
    def _decoding_with(self, decoder: _Decoder) -> Iterator[None]:
        before, self._decoder = self._decoder, decoder
        try:
            yield
        finally:
            self._decoder = before

    @contextmanager
    def _batch_size(self, size: int | str) -> Iterator[None]:
        before, self.batch_size_per_gpu = self.batch_size, size
        try:
            yield
        finally:
            self.batch_size_per_gpu = before


def _has_stopped(end_tokens: set[int], stop_criteria: Any, answer: list[int]) -> bool:
    if answer[-1] in end_tokens:
        return True
    for criterion in stop_criteria:
        last_tokens = np.array([answer[-criterion.sequence_id_len :]])
        if criterion(last_tokens, None):
            return True
    return False


def _choose(penalty: float, matcher: Any, tokens: list[int], logits: Tensor, likeliest: int) -> int:
    if penalty != 1:
        penalise = RepetitionPenaltyLogitsProcessor(penalty)
        logits = penalise(torch.tensor([tokens], device=logits.device), logits[None].float())[0]
        likeliest = int(logits.argmax())
    return likeliest if matcher is None else constraint.choose(matcher, logits, likeliest)
