"""A trainer's flags, on top of a YAML file of the same settings."""

import argparse
import json
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, NoReturn

from ce_tasks.errors import InputError, refuse, suggestion
from ce_tasks.files.settings import read_settings


def option(default: Any, text: str) -> Any:
    """A dataclass's field, with its help for HfArgumentParser."""
    return field(default=default, metadata={"help": text})


def switch(text: str) -> Any:
    """A flag that may stand alone or take true or false. It is None where it is not given."""
    return field(default=None, metadata={"help": text, "nargs": "?", "const": True})


def parse_with_config(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None, recipes: Mapping[str, Path] | None = None
) -> argparse.Namespace:
    """Flags win over --config, which wins over the defaults. The file's settings are checked as the flags are."""
    settings = parser.parse_args([])
    defaults = dict(vars(settings))
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    named = f", or a recipe: {', '.join(recipes)}" if recipes else ""
    for one in (early, parser):
        one.add_argument("--config", default=argparse.SUPPRESS, help=f"A YAML file of these settings{named}.")
        one.error = _refuse_flag  # type: ignore[method-assign]  # argparse would print all of a long usage first.
    chosen, flags = early.parse_known_args(argv)

    if "config" in chosen:
        path = (recipes or {}).get(chosen.config, Path(chosen.config))
        in_file = read_settings(path)
        refuse(
            path, [f"{name} is not a setting.{suggestion(name, defaults)}" for name in in_file if name not in defaults]
        )
        for name, value in in_file.items():
            if value is None:
                continue
            try:
                parser.parse_args(_as_flag(name, value), settings)
            except InputError as error:
                raise InputError(f"{path}, {name}: {error}") from None

    settings, unknown = parser.parse_known_args(flags, settings)
    if unknown:
        name = unknown[0].split("=")[0]
        raise InputError(f"{name} is not a flag.{suggestion(name.lstrip('-'), defaults)} --help lists them")
    return settings


def _as_flag(name: str, value: Any) -> list[str]:
    if isinstance(value, list):
        return [f"--{name}", *map(str, value)]
    if isinstance(value, dict):
        return [f"--{name}={json.dumps(value)}"]
    if value is False and name.endswith("_strategy"):  # YAML reads `no` as false.
        return [f"--{name}=no"]
    return [f"--{name}={value}"]


def _refuse_flag(message: str) -> NoReturn:
    raise InputError(message)
