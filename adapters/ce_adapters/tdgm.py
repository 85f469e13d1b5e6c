"""ce-tdgm: sememe trees by NNP-TDGM, with no language model."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from lm_eval.api.instance import Instance

from ce_adapters.arguments import refuse_unknown
from ce_adapters.promptless import Promptless
from ce_tasks.errors import refuse
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.records import Entry
from ce_tasks.sememe.source import Source
from trainers.tdgm import store
from trainers.tdgm.model import FILE, TDGM, Analysis


class TreeModel(Promptless):
    NAME = "ce-tdgm"
    TASKS = "sememe"
    reads_examples = False

    def __init__(self, pretrained: str | None = None, **others: Any) -> None:
        """By default, a model is trained on each task's own pool."""
        super().__init__()
        refuse_unknown(self.NAME, others, type(self))
        self._model = TDGM.load(Path(pretrained, FILE).expanduser()) if pretrained else None

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        asked = defaultdict(list)
        for request in requests:
            if "source" not in request.doc:
                raise self.unsupported(request)
            asked[Source(**request.doc["source"])].append(request.doc["id"])
        trees = {
            (source, name): found.tree
            for source, names in asked.items()
            for name, found in zip(names, self._analyse(source, names), strict=True)
        }
        docs = (request.doc for request in requests)
        return [FORMATS[doc["format"]].write(trees[Source(**doc["source"]), doc["id"]]) for doc in docs]

    def _analyse(self, source: Source, names: list[str]) -> list[Analysis]:
        glossary = source.glossary()
        terms = {term.id: term for term in glossary.terms}
        entries = [Entry(**terms[name].model_dump()) for name in names]  # Without their trees.
        if self._model is None:
            return store.analyse(entries, glossary.pool(), source.language)
        problems = [f"it was trained on {entry.term!r}" for entry in entries if self._model.trained_on(entry)]
        if self._model.language != source.language:
            problems.insert(0, f"it was trained with language={self._model.language}")
        refuse(f"This model cannot be scored on {glossary.name}", problems)
        return self._model.analyse(entries)
