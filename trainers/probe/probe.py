"""Fits the probe on the training texts, once for each model, and applies it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ce_runtime.devices import choose_device
from ce_runtime.loading import Checkpoint
from ce_tasks.errors import InputError
from ce_tasks.files.cache import cache_dir
from ce_tasks.files.weights import weights_hash
from ce_tasks.hashing import fingerprint
from ce_tasks.metaphor import corpus
from ce_tasks.stats.intervals import auc
from trainers import storing
from trainers.probe import head
from trainers.probe.features import Block, FrozenModel, Words, blocks

FORMAT = 1
FILE = "probe.safetensors"
_DEPTHS = (1 / 3, 1 / 2, 2 / 3)
"""The candidate layers, as shares of the model's depth. The last third of the model is never run."""
_MEMBERS = 3
"""The size of the final ensemble."""


class Use(NamedTuple):
    """One word in its sentence."""

    words: Words
    position: int


@dataclass(frozen=True)
class Fit:
    facts: dict[str, Any]
    heads: dict[str, head.Head]
    """By the split that each may score: the one for `dev` has not seen the dev texts."""

    def save(self, path: Path) -> None:
        tensors: dict[str, torch.Tensor] = {}
        for split, weights in self.heads.items():
            tensors |= {f"{split}/{name}": tensor for name, tensor in weights.items()}
        storing.write(path, self.facts, tensors)

    @classmethod
    def load(cls, path: Path) -> Fit:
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
        self._device = choose_device(device)
        dtype = dtype or ("float32" if self._device.type == "cpu" else "auto")
        self._model_arguments = (pretrained, peft, revision, dtype, self._device)
        self._seed, self._folder = seed, folder
        found = Checkpoint.find(pretrained, peft, revision)
        adapter_hash = found.adapter and weights_hash(found.adapter, found.adapter_revision)
        self._weights = fingerprint(weights_hash(found.base, found.revision), adapter_hash)
        name = fingerprint(FORMAT, self._weights, corpus.training_hash(), dtype, seed)[:24]
        self.cache_path = cache_dir() / "probes" / f"{name}.safetensors"
        """The file in which the fit is cached."""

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
        return storing.cached(self.cache_path, Fit, self._train)

    def log_odds(self, uses: Iterable[Use], split: str) -> dict[Use, float]:
        """The log-odds of a metaphor for each use. The threshold for them is `fit.facts["thresholds"][subset]`."""
        wanted = blocks(self.fit.facts["layer"])
        ordered, features = self._features(uses, wanted)
        scores = head.log_odds(self.fit.heads[split], [features[block] for block in wanted])
        return dict(zip(ordered, scores.tolist(), strict=True))

    def _features(self, uses: Iterable[Use], wanted: Sequence[Block]) -> tuple[list[Use], dict[Block, torch.Tensor]]:
        """The distinct uses, grouped by sentence, and their features in that order."""
        targets: dict[Words, list[int]] = defaultdict(list)
        for words, position in dict.fromkeys(uses):
            targets[words].append(position)
        ordered = [Use(words, position) for words, positions in targets.items() for position in positions]
        return ordered, self.model.features(targets, set(wanted))

    def _training_features(self, uses: Sequence[Use], layers: Sequence[int]) -> dict[Block, torch.Tensor]:
        """A row for each of `uses`, in their order, even where a sentence occurs twice."""
        ordered, features = self._features(uses, [block for layer in layers for block in blocks(layer)])
        row_of = {use: row for row, use in enumerate(ordered)}
        for block, rows in features.items():
            if not rows.isfinite().all():
                raise InputError("The model's hidden states are not finite. Try dtype=float32")
            features[block] = rows[[row_of[use] for use in uses]]
        return features

    def _train(self) -> Fit:
        """Choose the layer and the thresholds on the dev texts, then train on the training and dev texts together.

        Every verb is also among the content words, so one classifier serves both tasks.
        """
        train, dev = _labelled_uses(corpus.labelled("allpos")), _labelled_uses(corpus.sentences("allpos", "dev"))
        layers = sorted({max(1, round(self.model.depth * depth)) for depth in _DEPTHS})
        features = self._training_features([use for use, _ in train + dev], layers)
        labels = torch.tensor([is_metaphor for _, is_metaphor in train + dev])
        train_labels, dev_labels = labels[: len(train)], labels[len(train) :]
        seeds = range(_MEMBERS * self._seed, _MEMBERS * (self._seed + 1))

        heads, dev_scores, aucs = {}, {}, {}
        for layer in layers:
            layer_features = [features[block] for block in blocks(layer)]
            heads[layer] = head.fit(layer_features, train_labels, seeds[:1], self._device)
            scores = head.log_odds(heads[layer], [rows[len(train) :] for rows in layer_features])
            aucs[layer] = auc([[scores[dev_labels].tolist(), scores[~dev_labels].tolist()]]).value or 0.0
            dev_scores[layer] = scores
        best = max(layers, key=lambda layer: aucs[layer])
        thresholds = _thresholds([use for use, _ in dev], dev_scores[best], dev_labels)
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


def _thresholds(dev_uses: Sequence[Use], scores: torch.Tensor, labels: torch.Tensor) -> dict[str, float]:
    """For each subset, the best threshold on its dev targets."""
    thresholds: dict[str, float] = {}
    for subset in corpus.SUBSETS:
        subset_uses = {use for use, _ in _labelled_uses(corpus.sentences(subset, "dev"))}
        in_subset = torch.tensor([use in subset_uses for use in dev_uses])
        thresholds[subset] = head.best_threshold(scores[in_subset], labels[in_subset])
    return thresholds


def _labelled_uses(sentences: Iterable[corpus.Sentence]) -> list[tuple[Use, bool]]:
    labelled = []
    for sentence in sentences:
        labelled += [(Use(sentence.words, position), is_metaphor) for position, is_metaphor in sentence.targets]
    return labelled
