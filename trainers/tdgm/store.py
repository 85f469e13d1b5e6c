"""The model for a pool: from the cache, or trained at first use. No entry meets a model that was trained on it."""

import sys
from collections.abc import Sequence
from dataclasses import asdict

from ce_tasks.files.cache import cache_dir
from ce_tasks.files.weights import weights_hash
from ce_tasks.hashing import fingerprint
from ce_tasks.sememe.records import Entry, Language, Term
from trainers.storing import cached
from trainers.tdgm.model import FORMAT, TDGM, Analysis
from trainers.tdgm.settings import Settings

FOLDS = 5


def trained(pool: Sequence[Term], language: Language, settings: Settings | None = None) -> TDGM:
    settings = settings or Settings()
    data = [(term.id, term.domain, sorted(term.names), term.text(language), term.tree) for term in pool]
    name = fingerprint(FORMAT, data, language, asdict(settings), weights_hash(settings.model_name_or_path))[:24]
    return cached(cache_dir() / "tdgm" / f"{name}.safetensors", TDGM, lambda: TDGM.train(pool, language, settings))


def analyse(entries: Sequence[Entry], pool: Sequence[Term], language: Language) -> list[Analysis]:
    """A glossary without splits is its own pool. Each of its folds is then read by a model trained on the others."""
    dealt = sorted({term.names for term in pool}, key=lambda names: fingerprint(sorted(names)))
    fold_of = {name: at % FOLDS for at, names in enumerate(dealt) for name in names}

    def fold_for(entry: Entry) -> int | None:
        return next((fold_of[name] for name in sorted(entry.names) if name in fold_of), None)

    folds = list(map(fold_for, entries))
    if len(set(folds)) > 1:
        print(
            f"These terms have no splits, so NNP-TDGM is trained for {len(set(folds))} folds of them, and cached. "
            "A split column needs one training, and examples=dense none.",
            file=sys.stderr,
        )
    result: dict[int, Analysis] = {}
    for fold in dict.fromkeys(folds):
        members = [index for index, own in enumerate(folds) if own == fold]
        # By the whole fold, so that --limit changes no model.
        held_out = [*(entries[index] for index in members), *(term for term in pool if fold_for(term) == fold)]
        barred = {name for name, own in fold_of.items() if own == fold}.union(*(one.names for one in held_out))
        model = trained([term for term in pool if not term.names & barred], language)
        result.update(zip(members, model.analyse([entries[index] for index in members]), strict=True))
    return [result[index] for index in range(len(entries))]
