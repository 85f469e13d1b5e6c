"""The ce-eval command. Each subcommand imports what it needs when it runs, so that --help is quick."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import fields
from io import TextIOWrapper
from pathlib import Path

from ce_tasks.errors import exit_status
from ce_tasks.sememe.formats import FORMATS


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _score(args: argparse.Namespace) -> None:
    from lm_eval_concepts.commands.score import score_file

    summary = score_file(args.terms, args.predictions, args.split, args.inventory, args.format, args.encoding)
    print(json.dumps(summary, indent=2))


def _generate(args: argparse.Namespace) -> None:
    from ce_runtime.devices import using_device
    from lm_eval_concepts.commands.generate.command import generate
    from lm_eval_concepts.commands.generate.recipe import Recipe

    recipe = Recipe(**{field.name: getattr(args, field.name) for field in fields(Recipe)})
    with using_device(args.device or recipe.back_end()[1].get("device")):
        generate(args.terms, args.output, recipe, args.overwrite)


def _check(args: argparse.Namespace) -> None:
    from lm_eval_concepts.commands.check import check

    print(check(args.file, args.encoding))


def _run(args: argparse.Namespace) -> int:
    from lm_eval_concepts.commands.run.schedule import run

    output = args.output or Path("results", args.config.stem)
    return 0 if run(args.config, output, not args.no_third_party_text) else 1


def _leaderboard(args: argparse.Namespace) -> None:
    from ce_tasks.leaderboard.publishing import publish

    publish(args.results, args.output or args.results, not args.no_third_party_text)


def _serve(args: argparse.Namespace) -> None:
    from lm_eval_concepts.commands.serve import serve

    serve(args.preset, args.model, args.adapter, args.port, args.passed_on)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ce-eval", description="Tools for the lm-eval-concepts benchmarks.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="evaluate several models, then build the leaderboard")
    run.add_argument("config", metavar="CONFIG", type=_path, help="a YAML file with `models` and `tasks`")
    run.add_argument("--output", metavar="DIR", type=_path, help="default: results/ and CONFIG's name")
    run.set_defaults(run=_run)

    board = commands.add_parser("leaderboard", help="write index.html and leaderboard.{md,csv,tex,json} from results")
    board.add_argument("results", metavar="RESULTS_DIR", type=_path, help="from ce-eval run, or lm_eval --output_path")
    board.add_argument("--output", metavar="DIR", type=_path, help="default: RESULTS_DIR")
    board.set_defaults(run=_leaderboard)
    for command in (run, board):
        command.add_argument("--no_third_party_text", action="store_true", help="show only the bundled data's items")

    check = commands.add_parser("check", help="say what a file supports, and what is wrong with it")
    check.add_argument("file", metavar="FILE", type=_path, help="concepts, terms or predictions")
    check.set_defaults(run=_check)

    score = commands.add_parser("score", help="score saved answers against sememe trees, and print one JSON object")
    score.add_argument("terms", metavar="TERMS", help="a file with term, definition and tree; or bundled, or hownet")
    score.add_argument("predictions", metavar="PREDICTIONS", help="a file with id and output, the model's raw text")
    score.add_argument("--format", choices=FORMATS, default="quintuple", help="how the answers write a tree")
    score.add_argument("--split", choices=["test", "dev"], default="test", help="the terms to score (default: test)")
    score.add_argument(
        "--inventory", choices=["file", "hownet"], default="file", help="the sememes to repair to (default: TERMS' own)"
    )
    score.set_defaults(run=_score)

    generate = commands.add_parser("generate", help="write sememe trees for terms that have none")
    generate.add_argument("terms", metavar="TERMS", type=_path, help="a file with term and definition")
    generate.add_argument("--output", metavar="FILE", type=_path, required=True, help=".jsonl, .csv, .tsv or .xlsx")
    generate.add_argument("--overwrite", action="store_true", help="replace FILE, if this command wrote it")
    generate.add_argument(
        "--model", default="ce-tdgm", help="ce-tdgm (default), a hub name, a folder or an lm-eval back end"
    )
    generate.add_argument("--model_args", default="", help="as for lm_eval")
    generate.add_argument("--gen_kwargs", default="", help="as for lm_eval, such as max_gen_toks=4096")
    generate.add_argument("--apply_chat_template", action="store_true", help="as for lm_eval")
    generate.add_argument(
        "--pool", help="trees to learn from: bundled, hownet or a file (default: TERMS' own, else bundled)"
    )
    generate.add_argument("--tdgm", metavar="DIR", help="a model from trainers.tdgm, in place of a pool")
    generate.add_argument("--language", choices=["en", "zh", "mixed"], default="en", help="of the pool and the prompt")
    generate.add_argument("--format", choices=FORMATS, default="quintuple", help="what the language model writes")
    generate.add_argument("--constrained", action="store_true", help="decode under a grammar of the pool's parts")
    generate.add_argument("--device", help="for every network (default: the machine's accelerator, if it has one)")
    generate.set_defaults(run=_generate)
    for command in (check, score, generate):
        command.add_argument("--encoding", help="of a text file that is not UTF-8, such as gbk or windows-1252")

    serve = commands.add_parser(
        "serve",
        help="start vLLM on 127.0.0.1, and print the lm_eval command for it",
        epilog="Flags after -- go to `vllm serve`, as in: -- --tensor-parallel-size 2",
    )
    serve.add_argument("preset", metavar="PRESET", help="such as gpt2-xl or gpt-4o. An unknown one lists them all")
    serve.add_argument("--adapter", metavar="DIR", help="a LoRA adapter from trainers.enrich")
    serve.add_argument("--model", help="other weights for the preset, such as a fully trained folder")
    serve.add_argument("--port", type=int, default=8000, help="default: 8000")
    serve.set_defaults(run=_serve)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, TextIOWrapper):  # A locale may lack the characters of a term or a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    for_vllm: list[str] = []
    if words[:1] == ["serve"] and "--" in words:
        divider = words.index("--")
        words, for_vllm = words[:divider], words[divider + 1 :]
    args = _parser().parse_args(words, argparse.Namespace(passed_on=for_vllm))
    return exit_status("ce-eval", lambda: args.run(args))
