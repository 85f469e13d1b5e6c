"""The command line."""

import sys
from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError
from transformers import HfArgumentParser

from ce_tasks.errors import InputError, exit_status
from trainers.enrich.config import EnrichConfig
from trainers.enrich.report import read_report
from trainers.enrich.report_card import render_report_card, render_summary
from trainers.enrich.run import enrich
from trainers.settings import parse_with_config

RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}
_PRINTED_CONCEPTS = 10


def parse(argv: Sequence[str] | None = None) -> EnrichConfig:
    parser = HfArgumentParser(EnrichConfig, prog="python -m trainers.enrich", allow_abbrev=False)
    settings = vars(parse_with_config(parser, argv, RECIPES))
    try:
        return EnrichConfig(**settings)
    except (TypeError, ValueError) as error:  # TrainingArguments has checks of its own.
        raise InputError(str(error)) from None


def _train(argv: Sequence[str] | None) -> None:
    config = parse(argv)
    record = enrich(config)
    if config.process_index != 0:
        return
    print(f"The model is in {config.output_dir}")
    if "after" in record:
        report = read_report(Path(config.output_dir))
        card = render_report_card(report, _PRINTED_CONCEPTS) if report else render_summary(record, None)
        encoding = sys.stdout.encoding or "utf-8"  # That of a log file on Windows may lack the concepts' script.
        print(card.encode(encoding, "replace").decode(encoding))


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status("trainers.enrich", lambda: _train(argv), SafetensorError)


if __name__ == "__main__":
    sys.exit(main())
