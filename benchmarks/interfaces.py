"""Times each feature as users call it, on a small input and a large one: `python benchmarks/interfaces.py DIR`.

The large inputs are made from the bundled ones by renaming and shuffling words. Language models are tiny and random,
so the figures are this package's own cost. `--only WORD` keeps the rows that have the word.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from ce_tasks.concepts.records import read_concepts
from ce_tasks.files.writing import write_rows
from ce_tasks.sememe.records import Glossary

TESTS = Path(__file__).parent.parent / "tests"
SIZES = {"small": (24, 80), "large": (2400, 40_000)}
"""Concepts and terms."""
CONCEPTS = 'lm_eval --tasks conceptenrich --model {} --metadata \'{{"concepts": "concepts.csv"}}\''
TERMS = 'lm_eval --tasks sememe_quintuple --model {} --metadata \'{{"terms": "terms.csv"{}}}\''
TINY = "ce-hf --model_args pretrained=../model"
COMMANDS = {
    "check, concepts as CSV": "ce-eval check concepts.csv",
    "check, terms as CSV": "ce-eval check terms.csv",
    "check, terms as xlsx": "ce-eval check terms.xlsx",
    "score": "ce-eval score terms.csv answers.jsonl",
    "Python, tree_f1": "python ../tree_f1.py",
    "lm_eval, conceptenrich": CONCEPTS.format(TINY),
    "lm_eval, sememe_quintuple on ce-baseline": TERMS.format("ce-baseline", ', "examples": "random"'),
    "lm_eval, sememe_quintuple on ce-hf, --limit 20": TERMS.format(f"{TINY} --limit 20", ', "examples": "random"'),
    "run": "ce-eval run models.yaml --output run",
    "run, with all work done": "ce-eval run models.yaml --output run",
    "leaderboard": "ce-eval leaderboard run --output page",
    "trainers.enrich": "python -m trainers.enrich --model_name_or_path ../model --concepts concepts.csv "
    "--output_dir out",
    "trainers.tdgm, one epoch": "python -m trainers.tdgm --terms terms.csv --model_name_or_path ../encoder "
    "--trained_layers 1 --num_train_epochs 1 --output_dir tdgm",
    "generate": "ce-eval generate drafts.csv --tdgm tdgm --output trees.csv",
    "lm_eval, sememe_quintuple on ce-tdgm": TERMS.format("ce-tdgm --model_args pretrained=tdgm", ""),
}
FIXED = {
    "ce-eval --help": "ce-eval --help",
    "ce-eval serve, a hosted preset": "ce-eval serve gpt-4o",
    "trainers.probe, on all of VUA": "python -m trainers.probe --model_name_or_path model",
    "lm_eval, both VUA tasks on that probe": "lm_eval --tasks vua_verb,vua_allpos --model ce-probe "
    "--model_args pretrained=model",
    "lm_eval, both VUA tasks on ce-hf": "lm_eval --tasks vua_verb,vua_allpos --model ce-hf "
    "--model_args pretrained=model",
}
"""These read no file of the user's."""
TREE_F1 = """import evaluate, json
from ce_tasks.sememe import TREE_F1
rows = [json.loads(line) for line in open("answers.jsonl")]
evaluate.load(TREE_F1).compute(predictions=[row["output"] for row in rows], references=[row["tree"] for row in rows])
"""
MODELS = """import sys
from tiny import save_tiny
save_tiny("gpt2", sys.argv[1] + "/model"), save_tiny("bert", sys.argv[1] + "/encoder")
"""


def prepare(folder: Path, concepts: int, terms: int) -> None:
    from ce_tasks.sememe.quintuple import write

    rng = random.Random(concepts)

    def shuffled(text: str) -> str:
        return " ".join(rng.sample(text.split(), len(text.split())))

    rows, stock = [], read_concepts()
    for index in range(concepts):
        original, copy = stock[index % len(stock)], index // len(stock)
        row = {name: shuffled(getattr(original, name)) for name in ("old_definition", "new_definition", "explanation")}
        lists = ("instances", "old_instances", "hard_negatives")
        row |= {name: [f"{thing} {copy};" for thing in getattr(original, name)] for name in lists}
        rows.append(row | {"concept": f"{original.concept} {copy}"})
    write_rows(folder / "concepts.csv", rows)
    glossary = Glossary.bundled().terms
    drawn = [rng.choice(glossary) for _ in range(terms)]
    rows = [
        {"term": f"{original.term} {index}", "definition": shuffled(original.definition)}
        | {"tree": original.tree, "domain": original.domain, "split": "test" if index % 2 == 0 else "pool"}
        for index, original in enumerate(drawn)
    ]
    for name in ("terms.csv", "terms.xlsx"):
        write_rows(folder / name, rows)
    write_rows(folder / "drafts.csv", [{"term": f"new {row['term']}", "definition": row["definition"]} for row in rows])
    answers = [{"id": row["term"], "output": write(rng.choice(drawn).golds[0]), "tree": row["tree"]} for row in rows]
    write_rows(folder / "answers.jsonl", answers[::2])
    options = {"concepts": "concepts.csv", "terms": "terms.csv", "examples": "random"}
    config = {"models": ["ce-baseline"], "tasks": ["conceptenrich", "sememe_quintuple"], "options": options}
    (folder / "models.yaml").write_text(json.dumps(config))


def run_in_subprocess(work: Any, *arguments: Any) -> None:
    """A command inherits the peak memory of the process that starts it, so that one must stay small."""
    with ProcessPoolExecutor(1) as other:
        other.submit(work, *arguments).result()


def time_command(command: str, folder: Path) -> str:
    """Seconds, and the peak memory of the largest process."""
    start = time.perf_counter()
    with (folder / "log").open("w") as log:
        environment = os.environ | {"CE_CACHE_DIR": str(folder / "cache")}
        child = subprocess.Popen(command, shell=True, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        print((folder / "log").read_text()[-2000:], file=sys.stderr)
        return "failed"
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB"


def time_hostile_answers() -> str:
    from ce_tasks.sememe import metrics
    from ce_tasks.sememe.formats import FORMATS

    glossary = Glossary.bundled()
    golds, inventory = glossary.terms[0].golds, glossary.inventory()
    pieces = [
        "word ",
        "<1,",
        "\n",
        '"',
        "{a:",
        "{a}",
        '["r", "a"], ',
        '{"sememe": "a"}',
        "<0,a,none,-1,root>,<1,b,r,0,a>",
    ]
    texts = [piece * (10**6 // len(piece)) for piece in pieces] + [bracket * 100_000 for bracket in "<{["]
    slowest = (0.0, "")
    for text in texts:
        for name in FORMATS:
            start = time.perf_counter()
            metrics.score(text, golds, inventory, format=name)
            slowest = max(slowest, (time.perf_counter() - start, f"{name}, {text[:12]!r}"))
    return f"{slowest[0]:.2f} s ({slowest[1]})"


def time_import_hook() -> str:
    """What Python's own import timer gives the hook, and the empty package that holds it."""
    microseconds = []
    for _ in range(21):
        log = subprocess.run([sys.executable, "-Ximporttime", "-c", ""], capture_output=True, text=True).stderr
        microseconds += [int(line.split("|")[1]) for line in log.splitlines() if line.endswith("ce_tasks.hook")]
    return f"{statistics.median_high(microseconds) / 1000:.2f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new folder")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD")
    args = parser.parse_args()
    folder = args.folder.absolute()
    folder.mkdir(parents=True)
    subprocess.run([sys.executable, "-c", MODELS, folder], cwd=TESTS, check=True, capture_output=True)
    (folder / "tree_f1.py").write_text(TREE_F1)
    for size in args.sizes:
        run_in_subprocess(prepare, folder / size, *SIZES[size])
    print("| Command | " + " | ".join("{:,} concepts, {:,} terms".format(*SIZES[size]) for size in args.sizes) + " |")
    print("|---|" + "--:|" * len(args.sizes))
    for name, command in COMMANDS.items():
        if any(word in name for word in args.only):
            print(f"| {name} | {' | '.join(time_command(command, folder / size) for size in args.sizes)} |", flush=True)
    print("\n| Also | Takes |\n|---|--:|")
    for name, command in FIXED.items():
        if any(word in name for word in args.only):
            print(f"| {name} | {time_command(command, folder)} |", flush=True)
    print(f"| The import hook, in any Python program | {time_import_hook()} |")
    print(f"| The slowest answer of a megabyte or of 100,000 brackets | {time_hostile_answers()} |")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
