"""ce-tdgm: sememe trees by NNP-TDGM, with no language model."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from lm_eval.api.instance import Instance

from ce_adapters.arguments import refuse_unknown
from ce_adapters.promptless import Promptless
from ce_runtime.devices import using_device
from ce_tasks.errors import refuse
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.records import Entry
from ce_tasks.sememe.source import Source
from trainers.tdgm import store
from trainers.tdgm.model import FILE, TDGM, Analysis


class TreeModel(Promptless):
    NAME = "ce-tdgm"
    BENCHMARKS = ("sememe",)
    reads_examples = False

    def __init__(self, pretrained: str | None = None, device: str | None = None, **others: Any) -> None:
        """By default, a model is trained on each task's own pool."""
        super().__init__()
        refuse_unknown(self.NAME, others, type(self))
        self._requested_device = device
        with using_device(device):
            self._model = TDGM.load(Path(pretrained, FILE).expanduser()) if pretrained else None

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        ids_by_source = defaultdict(list)
        for request in requests:
            if "source" not in request.doc:
                raise self.unsupported(request)
            ids_by_source[Source(**request.doc["source"])].append(request.doc["id"])
        trees = {}
        for source, term_ids in ids_by_source.items():
            for term_id, analysis in zip(term_ids, self._analyse(source, term_ids), strict=True):
                trees[source, term_id] = analysis.tree
        answers = []
        for request in requests:
            tree = trees[Source(**request.doc["source"]), request.doc["id"]]
            answers.append(FORMATS[request.doc["format"]].write(tree))
        return answers

    def _analyse(self, source: Source, term_ids: list[str]) -> list[Analysis]:
        glossary = source.glossary()
        terms = {term.id: term for term in glossary.terms}
        entries = [Entry(**terms[term_id].model_dump()) for term_id in term_ids]  # Without their trees.
        if self._model is None:
            with using_device(self._requested_device):
                return store.analyse(entries, glossary.pool(), source.language)
        problems = [f"it was trained on {entry.term!r}" for entry in entries if self._model.trained_on(entry)]
        if self._model.language != source.language:
            problems.insert(0, f"it was trained with language={self._model.language}")
        refuse(f"This model cannot be scored on {glossary.name}", problems)
        return self._model.analyse(entries)
