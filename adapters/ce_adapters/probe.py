"""ce-probe: VUA by a classifier on a frozen model's hidden states."""

from typing import Any

from lm_eval.api.instance import Instance

from ce_adapters.arguments import refuse_unknown
from ce_adapters.promptless import Promptless
from ce_tasks.errors import InputError
from trainers.probe.probe import Probe, Use


class ProbeModel(Promptless):
    NAME = "ce-probe"
    BENCHMARKS = ("vua",)

    def __init__(
        self,
        pretrained: str | None = None,
        peft: str | None = None,
        revision: str = "main",
        dtype: str | None = None,
        device: str | None = None,
        seed: int = 0,
        probe: str | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        refuse_unknown(self.NAME, others, type(self))
        if not pretrained:
            raise InputError("ce-probe needs --model_args pretrained=MODEL")
        self.probe = Probe(pretrained, peft, str(revision), dtype, device, seed, probe)
        self._scores: dict[str, dict[Use, float]] = {"dev": {}, "test": {}}

    def log_odds(self, requests: list[Instance]) -> list[float]:
        docs = [request.doc for request in requests]
        uses = [self._word_use(request) for request in requests]
        for split, scores in self._scores.items():
            unscored = [use for doc, use in zip(docs, uses, strict=True) if doc["split"] == split and use not in scores]
            if unscored:
                scores.update(self.probe.log_odds(unscored, split))
        thresholds = self.probe.fit.facts["thresholds"]
        return [
            self._scores[doc["split"]][use] - thresholds[doc["subset"]] for doc, use in zip(docs, uses, strict=True)
        ]

    def _word_use(self, request: Instance) -> Use:
        position = self.entry(request, "targets")["position"]
        return Use(tuple(request.doc["words"]), position)

    def get_model_info(self) -> dict[str, Any]:
        return {"probe": self.probe.fit.facts}
