"""ce-baseline: what can be scored with no language model."""

from typing import Any

from lm_eval.api.instance import Instance

from ce_adapters.arguments import refuse_unknown
from ce_adapters.promptless import Promptless
from ce_tasks.harness import yesno
from ce_tasks.harness.benchmark import all_benchmarks


class Baseline(Promptless):
    """Answers each item by the baseline that its benchmark declares."""

    NAME = "ce-baseline"
    BENCHMARKS = tuple(name for name, benchmark in all_benchmarks().items() if benchmark.has_baseline)

    def __init__(self, **others: Any) -> None:
        super().__init__()
        refuse_unknown(self.NAME, others, type(self))

    def log_odds(self, requests: list[Instance]) -> list[float]:
        return [float(self._answer(request)) for request in requests]

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        answers = map(self._answer, requests)
        return [answer if isinstance(answer, str) else yesno.WORDS[answer > 0] for answer in answers]

    def _answer(self, request: Instance) -> float | str:
        benchmark = all_benchmarks().get(request.doc.get("benchmark"))
        if benchmark is None or not benchmark.has_baseline:
            raise self.unsupported(request)
        return benchmark.baseline(request.doc, self.item_index(request))
