"""The command line."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from ce_tasks.errors import InputError, exit_status
from trainers.settings import parse_with_config


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m trainers.probe",
        description="Fit the metaphor probe that --model ce-probe uses.",
        allow_abbrev=False,
    )
    parser.add_argument("--model_name_or_path", help="The frozen model: a hub name or a folder.")
    parser.add_argument("--model_revision", default="main", help="Its branch, tag or commit on the hub.")
    parser.add_argument("--peft", help="An adapter to apply to it.")
    parser.add_argument("--output_dir", help="Also save the probe here, for ce-probe's argument probe=DIR.")
    parser.add_argument("--dtype", help="By default float32 on a CPU, and the model's own on a GPU.")
    parser.add_argument("--device", help="By default the machine's accelerator, if it has one.")
    parser.add_argument("--seed", type=int, default=0, help="The seed of the classifier.")
    return parse_with_config(parser, argv)


def _train(argv: Sequence[str] | None) -> None:
    args = _parse_arguments(argv)
    if not args.model_name_or_path:
        raise InputError("--model_name_or_path is required")
    # Imported here, so that --help and a wrong flag do not wait for torch.
    from trainers import storing
    from trainers.probe.probe import FILE, Probe

    if args.output_dir and Path(args.output_dir, FILE).exists():
        storing.require_replaceable(Path(args.output_dir, FILE))
    probe = Probe(args.model_name_or_path, args.peft, args.model_revision, args.dtype, args.device, args.seed)
    path = Path(args.output_dir, FILE) if args.output_dir else probe.cache_path
    if args.output_dir:
        probe.fit.save(path)
    print(json.dumps(probe.fit.facts | {"path": str(path)}, indent=2))


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status("trainers.probe", lambda: _train(argv))


if __name__ == "__main__":
    sys.exit(main())
