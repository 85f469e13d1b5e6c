"""Whose results these are. Of the model's arguments, only its name and precision are ever shown."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ce_tasks.harness.provenance import NEUTRAL, WEIGHTS, training_of, unchanged
from ce_tasks.hashing import fingerprint

_OWN_KINDS = {"ce-probe": "{}, probe", "ce-tdgm": "ce-tdgm {}", "ce-baseline": "ce-baseline"}


@dataclass(frozen=True)
class Model:
    label: str
    recipe: str
    """Equal for the seeds of one recipe."""
    seed: str
    setup: str
    """Differs if the same weights were asked in another way."""
    chat: bool
    precision: str
    training: Mapping[str, Any] | None
    unchecked: bool
    """Whether it is a folder whose training record cannot be looked for."""

    @classmethod
    def of(cls, config: Mapping[str, Any], chat: bool, date: float, listed: Mapping[str, Any]) -> "Model":
        """`config` is lm-eval's, and `listed` what `ce-eval run` noted of the model."""
        given = config.get("model_args") or {}
        arguments = dict(re.findall(r"([^,=]+)=([^,]*)", given)) if isinstance(given, str) else dict(given)
        back_end = str(config.get("model", ""))
        kind = _OWN_KINDS.get(back_end, "{}")
        names = [str(arguments[name]) for name in WEIGHTS if arguments.get(name)]
        label = kind.format(" + ".join(map(_short, names)) or ("" if back_end in _OWN_KINDS else back_end)).strip()
        training = listed["training"] if listed else training_of(arguments, date)
        weights = (names or back_end, str(arguments.get("revision", "main")), arguments.get("base_url"))
        recipe = fingerprint(listed.get("name") or (kind, training["recipe"] if training else weights))
        seed = fingerprint(training["seed"] if training and not listed.get("name") else weights, arguments.get("seed"))
        precision = str(config.get("model_dtype") or arguments.get("dtype") or "").removeprefix("torch.")
        precision = next((f"{bits}-bit" for bits in (4, 8) if arguments.get(f"load_in_{bits}bit")), precision)
        others = {
            key: str(value) for key, value in arguments.items() if key not in {*NEUTRAL, *WEIGHTS, "seed", "dtype"}
        }
        unchecked = not listed and any(_short(name) != name and not unchanged(name, date) for name in names)
        setup = fingerprint(others, chat, precision)
        return cls(plain(listed.get("name") or label), recipe, seed, setup, chat, plain(precision), training, unchecked)


def row_names(runs: Iterable[tuple[Model, str]]) -> dict[tuple[str, str], str]:
    """A row's name for each recipe and setup, given each run's model and column.

    A recipe's setups share a row, unless two of them meet in a column.
    """
    members, setups = defaultdict(list), defaultdict(set)
    for model, column in runs:
        members[model.recipe].append(model)
        setups[model.recipe, column].add(model.setup)
    divided = {recipe for (recipe, _), own in setups.items() if len(own) > 1}
    names: dict[tuple[str, str], str] = {}
    taken: Counter[str] = Counter()
    for recipe, models in members.items():
        ways = {model.setup: model for model in models}
        for group in [[way] for way in ways.values()] if recipe in divided else [list(ways.values())]:
            apart = _apart(group[0], list(ways.values())) if recipe in divided else ""
            name = _common([model.label for model in models]) + apart
            taken[name] += 1
            names |= {(recipe, way.setup): name + f" #{taken[name]}" * (taken[name] > 1) for way in group}
    return names


def plain(text: object) -> str:
    """On one line, with nothing that a terminal would obey."""
    return " ".join("".join(char if char.isprintable() else " " for char in str(text)).split())


def _apart(model: Model, others: Sequence[Model]) -> str:
    parts = ["chat template"] * (model.chat and not all(other.chat for other in others))
    parts += [model.precision] * any(model.precision not in ("", other.precision) for other in others)
    return f" ({', '.join(parts)})" if parts else ""


def _common(labels: Sequence[str]) -> str:
    """`mem-1` and `mem-2` give `mem-*`."""
    if len(set(labels)) == 1:
        return labels[0]
    shapes = {re.sub(r"\d+(?=\D*$)", "*", label) for label in labels}
    return shapes.pop() if len(shapes) == 1 else min(labels)


def _short(name: str) -> str:
    """A folder without the path to it. A hub name stays whole."""
    return Path(name).name or name if name.startswith(("/", ".", "~")) or name.count("/") > 1 or ":\\" in name else name
