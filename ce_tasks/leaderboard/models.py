"""Identifies the model behind a result and names its row. Of its arguments, only name and precision are shown."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ce_tasks.harness.provenance import NEUTRAL_ARGUMENTS, WEIGHT_ARGUMENTS, is_unchanged_since, read_training
from ce_tasks.hashing import fingerprint

_LABEL_TEMPLATES = {"ce-probe": "{}, probe", "ce-tdgm": "ce-tdgm {}", "ce-baseline": "ce-baseline"}
"""For the back ends that are more than a way to run a language model. {} stands for the names of the weights."""
_NOT_SETUP = {*NEUTRAL_ARGUMENTS, *WEIGHT_ARGUMENTS, "seed", "dtype"}


class RowKey(NamedTuple):
    recipe: str
    setup: str


class Weights(NamedTuple):
    names: tuple[str, ...]
    """Of the model, and of what is applied to it."""
    sha256: str | None = None

    def is_same_as(self, other: Weights) -> bool:
        """Without both hashes, a name's last part decides, since a folder may be named from different places."""
        if self.sha256 and other.sha256:
            return self.sha256 == other.sha256
        return [Path(name).name for name in self.names] == [Path(name).name for name in other.names]


@dataclass(frozen=True)
class Model:
    label: str
    recipe: str
    """A hash that is equal for models that differ only in their seed."""
    seed: str
    """A hash that tells a recipe's models apart."""
    setup: str
    """A hash of how the weights were run: chat template, precision and other arguments that can change answers."""
    chat: bool
    precision: str
    training: Mapping[str, Any] | None
    training_unknown: bool
    """Whether the model's folder is gone or was trained again, so that its training record cannot be read."""
    weights: Weights
    base: Weights | None
    """What it was taught from, if that is known."""
    is_named: bool
    """Whether the label is one that the user gave."""
    defined: bool = False
    """Whether the prompts had the definitions."""

    @classmethod
    def from_results(
        cls, config: Mapping[str, Any], chat: bool, date: float, manifest_entry: Mapping[str, Any]
    ) -> Model:
        """`config` is lm-eval's. `manifest_entry` is empty unless `ce-eval run` made the results."""
        arguments = _parse_arguments(config.get("model_args") or {})
        back_end = str(config.get("model", ""))
        weight_names = [str(arguments[name]) for name in WEIGHT_ARGUMENTS if arguments.get(name)]
        template = _LABEL_TEMPLATES.get(back_end, "{}")
        given_name = manifest_entry.get("name")
        if manifest_entry:
            training, training_unknown = manifest_entry["training"], False
        else:
            training = read_training(arguments, date)
            folders = [name for name in weight_names if _shorten_path(name) != name]
            training_unknown = not all(is_unchanged_since(folder, date) for folder in folders)

        weights = (weight_names or back_end, str(arguments.get("revision", "main")), arguments.get("base_url"))
        if given_name:
            recipe, seed = given_name, weights
        elif training:
            recipe, seed = (template, training["recipe"]), training["seed"]
        else:
            recipe, seed = (template, weights), weights

        precision = _find_precision(config, arguments)
        setup_arguments = {name: str(value) for name, value in arguments.items() if name not in _NOT_SETUP}
        return cls(
            label=make_printable(given_name or _make_label(back_end, weight_names)),
            recipe=fingerprint(recipe),
            seed=fingerprint(seed, arguments.get("seed")),
            setup=fingerprint(setup_arguments, chat, precision),
            chat=chat,
            precision=make_printable(precision),
            training=training,
            training_unknown=training_unknown,
            weights=Weights(tuple(weight_names), manifest_entry.get("weights")),
            base=_find_base(weight_names, training),
            is_named=bool(given_name),
        )

    def with_definitions(self) -> Model:
        """The same model under the option `defined`, which is a row of its own."""
        label = self.label if self.is_named else f"{self.label}, defined"
        return replace(self, label=label, recipe=fingerprint(self.recipe, "defined"), defined=True)

    @property
    def row_key(self) -> RowKey:
        return RowKey(self.recipe, self.setup)

    def was_trained_on(self, taught_keys: set[str]) -> bool:
        """A training record that lists no concepts may have had any of them."""
        if not self.training:
            return False
        return not taught_keys.isdisjoint(self.training["concepts"] or taught_keys)


def name_rows(runs: Iterable[tuple[Model, str]]) -> dict[RowKey, str]:
    """A row's name for each recipe and setup, given each run's model and column.

    A recipe's setups share a row, unless two of them meet in a column.
    """
    models_by_recipe, setups_in_column = defaultdict(list), defaultdict(set)
    for model, column in runs:
        models_by_recipe[model.recipe].append(model)
        setups_in_column[model.recipe, column].add(model.setup)
    split_recipes = {recipe for (recipe, _), setups in setups_in_column.items() if len(setups) > 1}

    names: dict[RowKey, str] = {}
    times_used: Counter[str] = Counter()

    def make_unique(name: str) -> str:
        times_used[name] += 1
        return name if times_used[name] == 1 else f"{name} #{times_used[name]}"

    for recipe, models in models_by_recipe.items():
        label = _merge_labels([model.label for model in models])
        one_for_each_setup = list({model.setup: model for model in models}.values())
        if recipe in split_recipes:
            for model in one_for_each_setup:
                names[model.row_key] = make_unique(label + _describe_what_differs(model, one_for_each_setup))
        else:
            name = make_unique(label)
            names |= {model.row_key: name for model in one_for_each_setup}
    return names


def make_printable(text: object) -> str:
    """The text on one line, without control characters that a terminal would obey."""
    printable = "".join(char if char.isprintable() else " " for char in str(text))
    return " ".join(printable.split())


def _parse_arguments(model_args: Any) -> dict[str, Any]:
    """lm-eval records them as it got them: as "a=1,b=2", or as a dictionary."""
    if isinstance(model_args, str):
        return dict(re.findall(r"([^,=]+)=([^,]*)", model_args))
    return dict(model_args)


def _find_base(weight_names: Sequence[str], training: Mapping[str, Any] | None) -> Weights | None:
    """As the training record has it or, for an adapter, the model that it is applied to."""
    if training and training.get("base"):
        return Weights((training["base"],), training.get("base_sha256"))
    return Weights((weight_names[0],)) if len(weight_names) > 1 else None


def _make_label(back_end: str, weight_names: Sequence[str]) -> str:
    weights = " + ".join(map(_shorten_path, weight_names))
    if back_end in _LABEL_TEMPLATES:
        return _LABEL_TEMPLATES[back_end].format(weights).strip()
    return (weights or back_end).strip()


def _find_precision(config: Mapping[str, Any], arguments: Mapping[str, Any]) -> str:
    for bits in (4, 8):
        if arguments.get(f"load_in_{bits}bit"):
            return f"{bits}-bit"
    return str(config.get("model_dtype") or arguments.get("dtype") or "").removeprefix("torch.")


def _describe_what_differs(model: Model, others: Sequence[Model]) -> str:
    """A suffix for the row's name, such as " (chat template)"."""
    parts = []
    if model.chat and not all(other.chat for other in others):
        parts.append("chat template")
    if model.precision and any(other.precision != model.precision for other in others):
        parts.append(model.precision)
    return f" ({', '.join(parts)})" if parts else ""


def _merge_labels(labels: Sequence[str]) -> str:
    """`mem-1` and `mem-2` give `mem-*`. Labels that differ in more than their last number give the first by name."""
    if len(set(labels)) == 1:
        return labels[0]
    patterns = {re.sub(r"\d+(?=\D*$)", "*", label) for label in labels}
    return patterns.pop() if len(patterns) == 1 else min(labels)


def _shorten_path(name: str) -> str:
    """A folder's last name. A hub name, such as org/model, stays as it is."""
    is_path = name.startswith(("/", ".", "~")) or name.count("/") > 1 or ":\\" in name
    if is_path and Path(name).name:
        return Path(name).name
    return name
