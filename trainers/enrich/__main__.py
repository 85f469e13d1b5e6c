"""The command line."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from transformers import HfArgumentParser

from ce_tasks.errors import InputError, refuse
from trainers.enrich.config import EnrichConfig
from trainers.enrich.report import table
from trainers.enrich.run import enrich

RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}


def parse(argv: Sequence[str] | None = None) -> EnrichConfig:
    """Flags win over --config, which wins over the defaults."""
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--config", help=f"A YAML file of these settings, or a recipe: {', '.join(RECIPES)}.")
    chosen, flags = early.parse_known_args(argv)
    parser = HfArgumentParser(EnrichConfig, prog="python -m trainers.enrich", parents=[early], allow_abbrev=False)
    if chosen.config:
        parser.set_defaults(**_read(RECIPES.get(chosen.config, Path(chosen.config))))
    settings = vars(parser.parse_args(flags))
    del settings["config"]
    try:
        return EnrichConfig(**settings)
    except (TypeError, ValueError) as error:  # TrainingArguments has checks of its own.
        raise InputError(str(error)) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"--config {path} cannot be read: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"--config {path} must have lines of the form `setting: value`")
    known = {field.name for field in fields(EnrichConfig)}
    refuse(path, [f"{name} is not a setting" for name in settings if name not in known])
    return settings


def main(argv: Sequence[str] | None = None) -> int:
    try:
        config = parse(argv)
        record = enrich(config)
    except (InputError, OSError) as error:
        print(f"trainers.enrich: {error}", file=sys.stderr)
        return 2
    if config.process_index == 0:
        print(f"The model is in {config.output_dir}")
        if "after" in record:
            print(table(record["before"], record["after"], record["measured_on"]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
