"""What ce-hf and ce-vllm have in common: requests are sorted, cut into chunks and tokenized a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from tqdm import tqdm

from ce_runtime.tokenizing import tokenize_as_lm_eval

TokenRequest = tuple[tuple[str, str] | None, list[int], list[int]]
"""lm-eval's: the key for --use_cache, the context and the continuation."""


class Batching(TemplateLM):
    fast = True
    """If not, every request takes the stock path."""
    requests_at_once: int | None = 2048
    """Bounds the tokens in memory, and the work that an interrupted run with --use_cache loses."""
    _encoded: dict[str, list[int]] | None = None

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> Any:
        stock = super().loglikelihood
        if not self.fast:
            return stock(requests, disable_tqdm)

        def answer(chunk: list[Instance]) -> Any:
            texts = []
            for request in chunk:
                context, continuation = request.args
                texts += [context.rstrip(), context + continuation]  # The two that lm-eval tokenizes.
            with self.pretokenized(texts):
                answers = stock(chunk, disable_tqdm=True)
            bar.update(len(chunk))
            return answers

        with tqdm(total=len(requests), desc="Scoring", disable=disable_tqdm or self.rank != 0) as bar:
            chunk_size = self.requests_at_once or max(len(requests), 1)
            return self.answer_in_chunks(requests, chunk_size, answer)

    @staticmethod
    def answer_in_chunks[R](
        requests: list[Instance], size: int, answer: Callable[[list[Instance]], list[R]]
    ) -> list[R]:
        """The requests are sorted by their text first, so that those with a common prefix fall into one chunk."""
        order = sorted(range(len(requests)), key=lambda index: requests[index].args[0])
        answers: dict[int, R] = {}
        for start in range(0, len(order), size):
            chunk = order[start : start + size]
            answers.update(zip(chunk, answer([requests[index] for index in chunk]), strict=True))
        return [answers[index] for index in range(len(requests))]

    @contextmanager
    def pretokenized(self, texts: Iterable[str]) -> Iterator[None]:
        """Tokenize the texts in batches, and have `tok_encode` look them up."""
        bos = None if self.prefix_token_id is None else self.tokenizer.decode(self.prefix_token_id)
        wants_bos = self.add_bos_token is None or bool(self.add_bos_token)
        self._encoded = tokenize_as_lm_eval(self.tokenizer, filter(None, texts), bos, wants_bos)
        try:
            yield
        finally:
            self._encoded = None

    def tok_encode(self, string: Any, *args: Any, **kwargs: Any) -> Any:
        if self._encoded and not args and not kwargs and isinstance(string, str) and string in self._encoded:
            return self._encoded[string]
        return super().tok_encode(string, *args, **kwargs)

    def save_to_cache[R](self, requests: Sequence[TokenRequest], answers: list[R]) -> list[R]:
        for (key, _, _), answer in zip(requests, answers, strict=True):
            if key is not None:
                self.cache_hook.add_partial("loglikelihood", key, answer)
        return answers
