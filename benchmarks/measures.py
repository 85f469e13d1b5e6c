"""What each concept task makes of four versions of one model: `python benchmarks/measures.py DIR`.

They are the untrained model, the same with the definition in the prompt, and one taught by each of two objectives.
Models and scores are kept in DIR, so a second call goes on where the first stopped. DIR/board has the leaderboard.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from ce_tasks.concepts.records import in_split, read_concepts
from ce_tasks.harness.provenance import TRAINING_RECORD
from lm_eval_concepts.cli import main as ce_eval

UNTRAINED, DEFINED = "untrained", "definition in the prompt"
OBJECTIVES = {"mem": "--objective mem --num_train_epochs 6", "distill": "--objective mem+ref+distill"}
TASKS = {
    "bundled": ["conceptenrich", "conceptenrich_usage", "conceptenrich_define"],
    "invented": ["conceptenrich_invented"],
    "newterm": ["newterm"],
}
"""For each set of concepts, the tasks that test what it teaches."""
METRICS = ("auc", "auc_old", "ppl_after_word", "looping")
"""Those that are shown besides each task's first."""


def write_bundled(file: Path, every: int) -> None:
    concepts = in_split(read_concepts(), "test")[::every]
    file.write_text("".join(concept.model_dump_json() + "\n" for concept in concepts), encoding="utf-8")


def train(model: str, concepts: str, objective: str, output: Path) -> None:
    """In a process of its own, which gives its memory back."""
    record = output / TRAINING_RECORD
    if record.exists() and json.loads(record.read_bytes())["finished"]:
        return
    flags = ["--model_name_or_path", model, "--concepts", concepts, "--output_dir", str(output)]
    flags += ["--seed", "1", "--no_report"]
    subprocess.run([sys.executable, "-m", "trainers.enrich", *flags, *OBJECTIVES[objective].split()], check=True)


def format_score(score: dict[str, Any] | None, scale: int = 100) -> str:
    if score is None:
        return ""
    margin = f" ± {scale * score['margin']:.1f}" if score["margin"] else ""
    return f"{scale * score['value']:.1f}{margin}"


def print_table(columns: list[dict[str, Any]]) -> None:
    arms = [UNTRAINED, *OBJECTIVES, DEFINED]
    print(f"\n| Task | Metric | {' | '.join(arms)} |\n|---|---|{'--:|' * len(arms)}")
    for column in columns:
        rows = {row["model"].split(" on ")[0]: row for row in column["rows"]}
        first, *others = column["metrics"]
        for metric in [first, *(name for name in others if name in METRICS)]:
            scale = 1 if metric in column["perplexities"] else 100
            cells = [format_score(rows[arm]["scores"][metric], scale) if arm in rows else "" for arm in arms]
            print(f"| `{column['task']}` | `{metric}` | {' | '.join(cells)} |")
            gaps = [format_score(rows[arm]["gap_closed"]) if arm in rows else "" for arm in OBJECTIVES]
            if metric == first and any(gaps):
                print(f"| | gap closed | | {' | '.join(gaps)} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name, or a folder's full path")
    parser.add_argument("--teach", nargs="*", choices=TASKS, default=[*TASKS], help="the sets to train on (all)")
    parser.add_argument("--every", type=int, default=1, help="2 takes every second of the bundled test concepts")
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    bundled = args.folder.absolute() / "bundled.jsonl"
    write_bundled(bundled, args.every)
    models = [{"model": args.model, "name": UNTRAINED}, {"model": args.model, "name": DEFINED, "defined": True}]
    for concepts in args.teach:
        for objective in OBJECTIVES:
            output = args.folder.absolute() / f"{concepts}-{objective}"
            train(args.model, str(bundled) if concepts == "bundled" else concepts, objective, output)
            models.append({"model": str(output), "name": f"{objective} on {concepts}", "tasks": TASKS[concepts]})
    config, board = args.folder / "models.yaml", args.folder / "board"
    tasks = [{"task": task, "options": {"concepts": str(bundled)}} for task in TASKS["bundled"]]
    config.write_text(yaml.safe_dump({"tasks": [*tasks, *TASKS["invented"], *TASKS["newterm"]], "models": models}))
    if status := ce_eval(["run", str(config), "--output", str(board)]):
        sys.exit(status)
    print_table(json.loads((board / "leaderboard.json").read_bytes())["columns"])


if __name__ == "__main__":
    main()
