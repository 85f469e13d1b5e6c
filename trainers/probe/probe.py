"""Fits the probe on the training texts, once for each model, and applies it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ce_tasks.errors import InputError
from ce_tasks.files.cache import cache_dir
from ce_tasks.files.weights import weights_hash
from ce_tasks.hashing import fingerprint
from ce_tasks.metaphor import corpus
from ce_tasks.stats.intervals import auc
from trainers import storing
from trainers.probe import head
from trainers.probe.features import FrozenModel, Words, blocks

FORMAT = 1
FILE = "probe.safetensors"
_DEPTHS = (1 / 3, 1 / 2, 2 / 3)
"""Where the layer is looked for. The last third of the model is never run."""
_MEMBERS = 3

Use = tuple[Words, int]
"""A sentence and a position in it."""


@dataclass(frozen=True)
class Fit:
    facts: dict[str, Any]
    heads: dict[str, head.Head]
    """By the split that each may score: the one for `dev` has not seen the dev texts."""

    def save(self, path: Path) -> None:
        tensors = {f"{split}/{name}": value for split, own in self.heads.items() for name, value in own.items()}
        storing.write(path, self.facts, tensors)

    @classmethod
    def load(cls, path: Path) -> "Fit":
        facts, tensors = storing.read(path, FORMAT)
        heads: dict[str, head.Head] = defaultdict(dict)
        for key, tensor in tensors.items():
            split, name = key.split("/")
            heads[split][name] = tensor.clone()  # Aligned as a fresh fit's weights are, so that it rounds as they do.
        return cls(facts, heads)


class Probe:
    def __init__(
        self,
        pretrained: str,
        peft: str | None = None,
        revision: str = "main",
        dtype: str | None = None,
        device: str | None = None,
        seed: int = 0,
        folder: str | None = None,
    ) -> None:
        """With `folder`, the fit is read from there and never made."""
        usable = device and not device.startswith("cuda")
        self._device = torch.device(
            str(device) if usable else (device or "cuda") if torch.cuda.is_available() else "cpu"
        )
        dtype = dtype or ("float32" if self._device.type == "cpu" else "auto")
        self._model_arguments = (pretrained, peft, revision, dtype, self._device)
        self._seed, self._folder = seed, folder
        self._weights = fingerprint(weights_hash(pretrained, revision), peft and weights_hash(peft))
        name = fingerprint(FORMAT, self._weights, corpus.training_hash(), dtype, seed)[:24]
        self.cached = cache_dir() / "probes" / f"{name}.safetensors"

    @cached_property
    def model(self) -> FrozenModel:
        return FrozenModel(*self._model_arguments)

    @cached_property
    def fit(self) -> Fit:
        if self._folder:
            fit = Fit.load(Path(self._folder, FILE).expanduser())
            if fit.facts["weights"] != self._weights:
                raise InputError(f"The probe in {self._folder} was fitted on another model or adapter")
            return fit
        return storing.cached(self.cached, Fit, self._fitted)

    def log_odds(self, uses: Iterable[Use], split: str) -> dict[Use, float]:
        """Before the threshold, which is `fit.facts["thresholds"][subset]`."""
        wanted = blocks(self.fit.facts["layer"])
        ordered, features = self._features(uses, wanted)
        scores = head.log_odds(self.fit.heads[split], [features[block] for block in wanted])
        return dict(zip(ordered, scores.tolist(), strict=True))

    def _features(self, uses: Iterable[Use], wanted: Sequence[Any]) -> tuple[list[Use], dict[Any, torch.Tensor]]:
        targets: dict[Words, list[int]] = defaultdict(list)
        for words, position in dict.fromkeys(uses):
            targets[words].append(position)
        ordered = [(words, position) for words, positions in targets.items() for position in positions]
        return ordered, self.model.features(targets, set(wanted))

    def _fitted(self) -> Fit:
        """Every verb is also among the content words, so one classifier serves both tasks."""
        train, dev = _uses(corpus.labelled("allpos")), _uses(corpus.sentences("allpos", "dev"))
        layers = sorted({max(1, round(self.model.depth * depth)) for depth in _DEPTHS})
        uses = [use for use, _ in train + dev]
        ordered, features = self._features(uses, [block for layer in layers for block in blocks(layer)])
        row_of = {use: row for row, use in enumerate(ordered)}
        for block, rows in features.items():  # A sentence may occur twice.
            if not rows.isfinite().all():
                raise InputError("The model's hidden states are not finite. Try dtype=float32")
            features[block] = rows[[row_of[use] for use in uses]]
        labels = torch.tensor([metaphor for _, metaphor in train + dev])
        truth = labels[len(train) :]
        seeds = range(_MEMBERS * self._seed, _MEMBERS * (self._seed + 1))

        heads, scores, aucs = {}, {}, {}
        for layer in layers:
            own = [features[block] for block in blocks(layer)]
            heads[layer] = head.fit(own, labels[: len(train)], seeds[:1], self._device)
            scores[layer] = head.log_odds(heads[layer], [rows[len(train) :] for rows in own])
            aucs[layer] = auc([[scores[layer][truth].tolist(), scores[layer][~truth].tolist()]]).value or 0.0
        best = max(layers, key=aucs.__getitem__)
        thresholds = {}
        for subset in corpus.SUBSETS:
            members = dict(_uses(corpus.sentences(subset, "dev")))
            among = torch.tensor([use in members for use, _ in dev])
            thresholds[subset] = head.best_threshold(scores[best][among], truth[among])
        final = head.fit([features[block] for block in blocks(best)], labels, seeds, self._device)
        facts = {
            "format": FORMAT,
            "weights": self._weights,
            "seed": self._seed,
            "layer": best,
            "thresholds": thresholds,
            "dev_auc_by_layer": {str(layer): round(value, 4) for layer, value in aucs.items()},
        }
        return Fit(facts, {"dev": heads[best], "test": final})


def _uses(sentences: Iterable[corpus.Sentence]) -> list[tuple[Use, bool]]:
    return [((one.words, position), metaphor) for one in sentences for position, metaphor in one.targets]
