"""The concept paper's Table 1 with our extra arms, on the test concepts: `python benchmarks/table1.py DIR`.

Models and scores are kept in DIR, so a second call goes on where the first stopped. Other flags go to every
training run, for example `--model_name_or_path openai-community/gpt2-xl`.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from ce_tasks.concepts import metrics
from ce_tasks.concepts.records import in_split, read_concepts
from ce_tasks.files.atomic import write_atomically
from ce_tasks.hashing import fingerprint
from ce_tasks.stats import comparison
from ce_tasks.stats.intervals import Estimate
from trainers.enrich import report
from trainers.enrich.__main__ import parse
from trainers.enrich.config import EnrichConfig
from trainers.enrich.measures import summarise
from trainers.enrich.opening import open_model
from trainers.enrich.run import enrich

ARMS = {
    "untrained": None,
    "mem": "--objective mem",
    "mem+ref, own explanations": "--explanations self",
    "mem+ref, given explanations": "",
    "mem+ref, shuffled explanations": "--explanations shuffled",
    "mem+ref+distill": "--objective mem+ref+distill",
}


def make_config(folder: Path, arm: str, seed: int, flags: list[str]) -> EnrichConfig:
    name = f"{arm.replace(', ', '-').removesuffix(' explanations')}-{seed}"
    arm_flags = ["--output_dir", str(folder / name), "--seed", str(seed), "--no_report", *(ARMS[arm] or "").split()]
    return parse(["--model_name_or_path", "openai-community/gpt2", *flags, *arm_flags])


def train_and_score(folder: Path, arm: str, seed: int, flags: list[str]) -> dict[str, Any]:
    config = make_config(folder, arm, seed, flags)
    trained = ARMS[arm] is not None
    run = enrich(config) if trained else [config.model_name_or_path, config.apply_chat_template]
    concepts = in_split(read_concepts(config.concepts), "test")
    saved = Path(f"{config.output_dir}-{fingerprint(run, [concept.model_dump() for concept in concepts])[:12]}.json")
    if not saved.exists():
        lm = open_model(config, trained)
        observed = report.observe_instances(lm, concepts)
        contrasts = {metric: [contrast for _, contrast in pairs] for metric, pairs in observed.items()}
        with write_atomically(saved) as draft:
            draft.write_text(json.dumps(summarise(report.observe_perplexities(lm, concepts)) | contrasts))
    return json.loads(saved.read_text())


def estimate_each_seed(runs: list[dict[str, Any]], metric: str) -> list[Estimate]:
    return [metrics.STATISTICS[metric](run[metric]) for run in runs]


def format_points(interval: comparison.Interval, sign: str = "") -> str:
    return f"{100 * interval.value:{sign}.1f} ± {100 * interval.margin:.1f}"


def format_mean(runs: list[dict[str, Any]], metric: str) -> str:
    """With the seeds' mean standard error."""
    seeds = [Estimate(seed.value, seed.stderr) for seed in estimate_each_seed(runs, metric)]
    return format_points(comparison.mean_interval(seeds, len(runs[0][metric])))


def format_gain(runs: list[dict[str, Any]], others: list[dict[str, Any]], metric: str) -> str:
    if runs is others:
        return ""
    gain = comparison.paired_difference(estimate_each_seed(runs, metric), estimate_each_seed(others, metric))
    return format_points(gain, "+")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=3)
    args, flags = parser.parse_known_args()
    runs: dict[str, list[dict[str, Any]]] = {arm: [] for arm in ARMS}
    for seed in range(1, args.seeds + 1):
        for arm in reversed(ARMS):
            if ARMS[arm] is not None or seed == 1:
                runs[arm].append(train_and_score(args.folder, arm, seed, flags))

    print("\n| Arm | acc | auc | auc_hard | auc_old | Definitions' perplexity | Unrelated perplexity |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for arm, seeds in runs.items():
        cells = [format_mean(seeds, metric) for metric in ("acc", "auc", "auc_hard", "auc_old")]
        cells += [
            f"{np.mean([run[f'{name}_perplexity'] for run in seeds]):.1f}" for name in ("definition", "unrelated")
        ]
        print(f"| {arm} | {' | '.join(cells)} |")
    print("\n| Arm | auc over untrained | auc over mem | auc over shuffled | auc_old over untrained |")
    print("|---|--:|--:|--:|--:|")
    rivals = [("untrained", "auc"), ("mem", "auc"), ("mem+ref, shuffled explanations", "auc"), ("untrained", "auc_old")]
    for arm, seeds in list(runs.items())[1:]:
        print(f"| {arm} | {' | '.join(format_gain(seeds, runs[rival], metric) for rival, metric in rivals)} |")


if __name__ == "__main__":
    main()
