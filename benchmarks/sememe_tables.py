"""The sememe paper's Tables 2 to 7 and 10: `python benchmarks/sememe_tables.py DIR --model ce-hf --model_args ...`.

Each run's answers are kept in DIR, so a second call goes on where the first stopped. Tables 2 to 4 and 10 use the 400
bundled terms, 100 a domain, and the others the first 100. `--tables 11` compares free and constrained decoding.
"""

import argparse
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import lm_eval
from lm_eval.tasks import TaskManager
from lm_eval.utils import simple_parse_args_string

from ce_adapters.loading import load
from ce_tasks.files.atomic import write_atomically
from ce_tasks.harness.cache_owner import identity
from ce_tasks.hashing import fingerprint
from ce_tasks.sememe.metrics import F1S
from ce_tasks.stats.intervals import ratio

DOMAINS = ("atmospheric", "mechanical", "computer", "electric")
LANGUAGES = {2: ("Chinese", "_zh"), 3: ("English", ""), 4: ("both languages", "_mixed")}
FIXED_WITHOUT_STEPS = {"examples": "fixed", "cot": False}
ROWS = {
    5: {
        "NSS and steps": ("quintuple", {}),
        "NSS": ("quintuple", {"cot": False}),
        "Steps": ("quintuple", {"examples": "none"}),
    },
    6: {"NSS": ("quintuple", {"cot": False}), "Fixed examples": ("quintuple", FIXED_WITHOUT_STEPS)},
    7: {name: (name, FIXED_WITHOUT_STEPS) for name in ("json", "list", "kdml", "quintuple")},
    11: {"Free": ("quintuple", {}), "Constrained": ("quintuple", {"constrained": True})},
}
TITLES = {5: "Table 5, ablation", 6: "Table 6, examples", 7: "Table 7, formats", 11: "Decoding"}


def load_with_large_cache(back_end: str, arguments: dict[str, Any]) -> Any:
    model = load(back_end, arguments)
    if hasattr(model, "network"):  # More answers at once than ce-hf's thrifty default for a CPU.
        model.network.cache_tokens = max(model.network.cache_tokens, 2**15)
    return model


class Runs:
    def __init__(self, folder: Path, back_end: str, arguments: dict[str, Any], chat: bool = False) -> None:
        self._folder, self._chat, self._identity = folder, chat, identity(back_end, arguments)
        self._model = cache(lambda: load_with_large_cache(back_end, arguments))

    def samples(self, task: str, options: dict[str, Any], count: int) -> list[dict[str, Any]]:
        """In blocks of 100 terms, which the tables share."""
        manager = TaskManager(include_defaults=False, metadata=options)
        settings = manager.load([task])["tasks"][task].config.metadata
        result = []
        for start in range(0, count, 100):
            block = list(range(start, min(count, start + 100)))
            saved = self._folder / f"{task}-{fingerprint(self._identity, self._chat, settings, block)[:16]}.json"
            if not saved.exists():
                run = lm_eval.simple_evaluate(
                    self._model(),
                    tasks=[task],
                    task_manager=manager,
                    samples={task: block},
                    apply_chat_template=self._chat,
                )
                with write_atomically(saved) as draft:
                    draft.write_text(json.dumps(run["samples"][task]))
            result += json.loads(saved.read_text())
        return result


def format_row(label: str, samples: list[dict[str, Any]], metrics: Iterable[str]) -> str:
    cells = []
    for metric in metrics:
        estimate = ratio([sample[metric] for sample in samples if sample.get(metric)], empty=1.0)
        if estimate.value is None:
            cells.append("N/A")
        else:
            cells.append(f"{100 * estimate.value:.1f} ± {100 * (estimate.stderr or 0):.1f}")
    return f"| {label} | {' | '.join(cells)} |"


def print_table(title: str, rows: list[str], more_columns: tuple[str, ...] = ()) -> None:
    columns = ("Triple", "Sememe", "Relation", "First", *more_columns)
    print("", f"| {title} | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns), *rows, sep="\n", flush=True)


def print_language_table(number: int, systems: dict[str, tuple[Runs, dict[str, Any]]], limit: int) -> None:
    language, suffix = LANGUAGES[number]
    task = f"sememe_quintuple{suffix}"
    samples = {name: runs.samples(task, options, limit) for name, (runs, options) in systems.items()}
    rows = []
    for domain in DOMAINS:
        metrics = [f"{f1}_{domain}" for f1 in F1S]
        rows += [format_row(f"{domain}, {name}", samples[name], metrics) for name in systems]
    rows += [format_row(f"all, {name}", samples[name], F1S) for name in systems]
    print_table(f"Table {number}, {language}", rows)


def print_decile_table(model: Runs, limit: int) -> None:
    samples = model.samples("sememe_quintuple", {}, limit)
    rows = []
    for decile in range(1, 11):
        rows.append(format_row(str(decile), samples, [f"{f1}_decile{decile:02}" for f1 in F1S]))
    print_table("Table 10, deciles from the most frequent terms", rows)


def print_settings_table(number: int, model: Runs, limit: int) -> None:
    count = limit if number == 11 else min(100, limit)
    rows = []
    for label, (format_name, options) in ROWS[number].items():
        samples = model.samples(f"sememe_{format_name}", options, count)
        rows.append(format_row(label, samples, (*F1S, "well_formed", "hit_token_limit")))
    print_table(TITLES[number], rows, ("Well formed", "At the token limit"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--model", default="ce-hf")
    parser.add_argument("--model_args", default="pretrained=HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--apply_chat_template", action="store_true")
    parser.add_argument("--tables", nargs="+", type=int, default=[2, 3, 4, 5, 6, 7, 10], choices=[2, 3, 4, *ROWS, 10])
    parser.add_argument("--limit", type=int, default=400, help="fewer terms, for a trial")
    args = parser.parse_args()
    model = Runs(args.folder, args.model, simple_parse_args_string(args.model_args), args.apply_chat_template)
    systems = {
        "model": (model, {}),
        "ce-tdgm": (Runs(args.folder, "ce-tdgm", {}), {}),
        "copying": (Runs(args.folder, "ce-baseline", {}), {"examples": "dense"}),
    }
    for number in args.tables:
        if number in LANGUAGES:
            print_language_table(number, systems, args.limit)
        elif number == 10:
            print_decile_table(model, args.limit)
        else:
            print_settings_table(number, model, args.limit)


if __name__ == "__main__":
    main()
