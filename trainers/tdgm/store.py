"""The model for a pool, from the cache or trained at first use. No term is analysed by a model trained on it."""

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
    # Sorting by a hash is a shuffle that does not depend on the order of the file.
    shuffled = sorted({term.names for term in pool}, key=lambda names: fingerprint(sorted(names)))
    fold_of = {name: index % FOLDS for index, names in enumerate(shuffled) for name in names}

    def fold_for(entry: Entry) -> int | None:
        """None for an entry that is not in the pool."""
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
        members = [index for index, entry_fold in enumerate(folds) if entry_fold == fold]
        # The whole fold is held out, not only the entries asked for, so that --limit changes no model.
        held_out = [entries[index] for index in members] + [term for term in pool if fold_for(term) == fold]
        held_out_names = {name for name, name_fold in fold_of.items() if name_fold == fold}
        for entry in held_out:
            held_out_names.update(entry.names)
        model = trained([term for term in pool if not term.names & held_out_names], language)
        result.update(zip(members, model.analyse([entries[index] for index in members]), strict=True))
    return [result[index] for index in range(len(entries))]
