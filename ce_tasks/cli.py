"""The ce-eval command. Each subcommand imports what it needs when it runs, so that --help is quick."""

import argparse
import json
import sys
from collections.abc import Sequence

from ce_tasks.errors import InputError


def _score(args: argparse.Namespace) -> None:
    from ce_tasks.sememe.rescoring import score_file

    print(json.dumps(score_file(args.terms, args.predictions, args.split, args.inventory), indent=2))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ce-eval", description="Tools for the lm-eval-concepts benchmarks.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    score = commands.add_parser("score", help="score saved answers against sememe trees, and print one JSON object")
    score.add_argument("terms", metavar="TERMS", help="a file with term, definition and tree; or bundled, or hownet")
    score.add_argument("predictions", metavar="PREDICTIONS", help="a file with id and output, the model's raw text")
    score.add_argument("--format", choices=["quintuple"], default="quintuple", help="how the answers write a tree")
    score.add_argument("--split", choices=["test", "dev"], default="test", help="the terms to score (default: test)")
    score.add_argument(
        "--inventory", choices=["file", "hownet"], default="file", help="the sememes to repair to (default: TERMS' own)"
    )
    score.set_defaults(run=_score)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except InputError as error:
        print(f"ce-eval: {error}", file=sys.stderr)
        return 2
    return 0
