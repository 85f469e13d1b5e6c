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
PLAIN = {"examples": "fixed", "cot": False}
ROWS = {
    5: {
        "NSS and steps": ("quintuple", {}),
        "NSS": ("quintuple", {"cot": False}),
        "Steps": ("quintuple", {"examples": "none"}),
    },
    6: {"NSS": ("quintuple", {"cot": False}), "Fixed examples": ("quintuple", PLAIN)},
    7: {name: (name, PLAIN) for name in ("json", "list", "kdml", "quintuple")},
    11: {"Free": ("quintuple", {}), "Constrained": ("quintuple", {"constrained": True})},
}
TITLES = {5: "Table 5, ablation", 6: "Table 6, examples", 7: "Table 7, formats", 11: "Decoding"}


def roomy(back_end: str, arguments: dict[str, Any]) -> Any:
    model = load(back_end, arguments)
    if hasattr(model, "network"):  # More answers at once than ce-hf's thrifty default for a CPU.
        model.network.held_tokens = max(model.network.held_tokens, 2**15)
    return model


class Runs:
    def __init__(self, folder: Path, back_end: str, arguments: dict[str, Any], chat: bool = False) -> None:
        self._folder, self._chat, self._identity = folder, chat, identity(back_end, arguments)
        self._model = cache(lambda: roomy(back_end, arguments))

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


def row(label: str, samples: list[dict[str, Any]], names: Iterable[str]) -> str:
    estimates = (ratio([one[name] for one in samples if one.get(name)], empty=1.0) for name in names)
    cells = [
        "N/A" if value is None else f"{100 * value:.1f} ± {100 * (error or 0):.1f}" for value, error, *_ in estimates
    ]
    return f"| {label} | {' | '.join(cells)} |"


def table(title: str, rows: list[str], more: tuple[str, ...] = ()) -> None:
    columns = ("Triple", "Sememe", "Relation", "First", *more)
    print("", f"| {title} | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns), *rows, sep="\n", flush=True)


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
    peers = {
        "model": (model, {}),
        "ce-tdgm": (Runs(args.folder, "ce-tdgm", {}), {}),
        "copying": (Runs(args.folder, "ce-baseline", {}), {"examples": "dense"}),
    }
    for number in args.tables:
        if number in LANGUAGES:
            language, ending = LANGUAGES[number]
            runs = {
                name: own.samples(f"sememe_quintuple{ending}", given, args.limit)
                for name, (own, given) in peers.items()
            }
            rows = [
                row(f"{one}, {name}", runs[name], (f"{f1}_{one}" for f1 in F1S)) for one in DOMAINS for name in runs
            ]
            table(f"Table {number}, {language}", rows + [row(f"all, {name}", runs[name], F1S) for name in runs])
        elif number == 10:
            samples = model.samples("sememe_quintuple", {}, args.limit)
            rows = [row(str(at), samples, (f"{f1}_decile{at:02}" for f1 in F1S)) for at in range(1, 11)]
            table("Table 10, deciles from the most frequent terms", rows)
        else:
            rows = [
                row(
                    label,
                    model.samples(f"sememe_{name}", given, args.limit if number == 11 else min(100, args.limit)),
                    (*F1S, "well_formed", "hit_token_limit"),
                )
                for label, (name, given) in ROWS[number].items()
            ]
            table(TITLES[number], rows, ("Well formed", "At the token limit"))


if __name__ == "__main__":
    main()
