"""A trainer's flags, on top of a YAML file of the same settings."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from ce_tasks.configs import read_settings
from ce_tasks.errors import refuse


def option(default: Any, text: str) -> Any:
    """A dataclass's field, with its help for HfArgumentParser."""
    return field(default=default, metadata={"help": text})


def parse_with_config(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None, recipes: Mapping[str, Path] | None = None
) -> argparse.Namespace:
    """Flags win over --config, which wins over the defaults."""
    known = set(vars(parser.parse_args([])))
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    named = f", or a recipe: {', '.join(recipes)}" if recipes else ""
    for one in (early, parser):
        one.add_argument("--config", default=argparse.SUPPRESS, help=f"A YAML file of these settings{named}.")
    chosen, flags = early.parse_known_args(argv)
    if "config" in chosen:
        path = (recipes or {}).get(chosen.config, Path(chosen.config))
        settings = read_settings(path)
        refuse(path, [f"{name} is not a setting" for name in settings if name not in known])
        parser.set_defaults(**settings)
    return parser.parse_args(flags)
