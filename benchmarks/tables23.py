"""The concept paper's Tables 2 and 3, VUA by the probe for each arm: `python benchmarks/tables23.py DIR`.

DIR is as for table1.py, whose first seed's models are used, or trained if they are not there. A second call goes on
where the first stopped. Other flags go to every training run.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import lm_eval
from lm_eval.tasks import TaskManager
from table1 import ARMS, format_points, make_config

from ce_adapters.baseline import Baseline
from ce_adapters.probe import ProbeModel
from ce_tasks.files.atomic import write_atomically
from ce_tasks.metaphor.metrics import merge_by_text
from ce_tasks.stats.comparison import mean_interval, paired_difference
from ce_tasks.stats.intervals import Estimate, auc, ratio
from trainers.enrich.run import enrich

TASKS = {"vua_verb": "Table 2, verbs", "vua_allpos": "Table 3, all content words"}
METRICS = {"acc": ratio, "auc": auc, "f1": ratio}


def observe_texts(model: Any) -> dict[str, Any]:
    """What each text gives each metric of each task."""
    results = lm_eval.simple_evaluate(model, tasks=list(TASKS), task_manager=TaskManager(include_defaults=False))
    observations = {}
    for task in TASKS:
        samples = results["samples"][task]
        observations[task] = {name: merge_by_text([sample[name] for sample in samples]) for name in METRICS}
    return observations


def estimate_metrics(texts_by_metric: dict[str, Any]) -> dict[str, list[Estimate]]:
    """For each metric, the estimate of the only seed. Every text counts as one cluster."""
    estimates = {}
    for name, statistic in METRICS.items():
        texts = texts_by_metric[name]
        estimates[name] = [statistic(texts)._replace(clusters=len(texts))]
    return estimates


def probe_arm(folder: Path, arm: str, flags: list[str]) -> dict[str, Any]:
    config = make_config(folder, arm, 1, flags)
    if ARMS[arm] is None:
        model = ProbeModel(config.model_name_or_path)
    else:
        enrich(config)
        adapter = config.use_peft and not config.merge
        model = ProbeModel(config.model_name_or_path, config.output_dir) if adapter else ProbeModel(config.output_dir)
    saved = folder / f"vua-{model.probe.cache_path.stem}.json"
    if not saved.exists():
        with write_atomically(saved) as draft:
            draft.write_text(json.dumps(observe_texts(model)))
    return json.loads(saved.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path, metavar="DIR")
    args, flags = parser.parse_known_args()
    runs = {arm: probe_arm(args.folder, arm, flags) for arm in ARMS} | {"word lookup": observe_texts(Baseline())}
    for task, title in TASKS.items():
        print(f"\n| {title} | acc | auc | f1 | acc over untrained | auc over untrained | auc over mem |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        arms = {arm: estimate_metrics(run[task]) for arm, run in runs.items()}
        for arm, estimates in arms.items():
            cells = [format_points(mean_interval(estimates[name])) for name in METRICS]
            for rival, name in (("untrained", "acc"), ("untrained", "auc"), ("mem", "auc")):
                gain = paired_difference(estimates[name], arms[rival][name])
                cells.append("" if arm == rival else format_points(gain, "+"))
            print(f"| {arm} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
