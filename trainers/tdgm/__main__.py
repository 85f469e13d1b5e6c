"""The command line."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from transformers import HfArgumentParser
from transformers.hf_argparser import string_to_bool

from ce_runtime.devices import using_device
from ce_tasks.errors import InputError, exit_status, refuse
from ce_tasks.sememe import metrics
from ce_tasks.sememe.records import Glossary
from ce_tasks.sememe.source import Source
from trainers import storing
from trainers.settings import parse_with_config
from trainers.tdgm.model import FILE, TDGM
from trainers.tdgm.settings import Settings
from trainers.tdgm.store import trained


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = HfArgumentParser(Settings, prog="python -m trainers.tdgm", allow_abbrev=False)
    parser.add_argument("--terms", default="bundled", help="Whose pool to train on: bundled, hownet or a file.")
    parser.add_argument("--encoding", help="That file's, if it is text and not UTF-8, such as gbk.")
    parser.add_argument("--pool", choices=["domain", "full"], default="domain", help="For hownet.")
    parser.add_argument("--language", choices=["en", "zh", "mixed"], default="en")
    parser.add_argument("--device", help="By default the machine's accelerator, if it has one.")
    parser.add_argument("--output_dir", help="Also save the model here, for ce-tdgm's argument pretrained=DIR.")
    parser.add_argument(
        "--overwrite_output_dir",
        type=string_to_bool,
        nargs="?",
        const=True,
        default=False,
        help="Replace the model that is there.",
    )
    return parse_with_config(parser, argv)


def _refuse_idle_flags(args: argparse.Namespace) -> None:
    problems = []
    if args.pool != "domain" and args.terms != "hownet":
        problems.append("--pool needs --terms hownet")
    if args.encoding and args.terms in ("bundled", "hownet"):
        problems.append("--encoding needs a file in --terms")
    if args.overwrite_output_dir and not args.output_dir:
        problems.append("--overwrite_output_dir needs --output_dir")
    refuse("These flags would have no effect", problems)


def _dev_report(model: TDGM, glossary: Glossary) -> dict[str, object]:
    dev = [term for term in glossary.terms if term.split == "dev"]
    comparisons = [
        metrics.compare(analysis.tree, term.golds) for analysis, term in zip(model.analyse(dev), dev, strict=True)
    ]
    scores = {f"dev_{name}": value for name, value in metrics.summarise(comparisons).items() if value is not None}
    return {"pool_terms": len(model.pool), "dev_terms": len(dev), **scores}


def _train(argv: Sequence[str] | None) -> None:
    args = _parse_arguments(argv)
    settings = Settings(**{field.name: getattr(args, field.name) for field in fields(Settings)})
    _refuse_idle_flags(args)
    if args.output_dir and Path(args.output_dir, FILE).exists():
        storing.require_replaceable(Path(args.output_dir, FILE))
        if not args.overwrite_output_dir:
            raise InputError(f"{args.output_dir} holds a model. Choose another, or add --overwrite_output_dir")
    glossary = Source(terms=args.terms, pool=args.pool, language=args.language, encoding=args.encoding).glossary()
    with using_device(args.device):
        model = trained(glossary.pool(), args.language, settings)
    if args.output_dir:
        model.save(Path(args.output_dir, FILE))
    print(json.dumps(_dev_report(model, glossary), indent=2))


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status("trainers.tdgm", lambda: _train(argv))


if __name__ == "__main__":
    sys.exit(main())
