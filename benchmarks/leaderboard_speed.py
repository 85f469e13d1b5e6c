"""Builds and opens the leaderboard of twenty models on every task: `python benchmarks/leaderboard_speed.py DIR`.

The results are copies of one scripted model's under twenty names, so they have the real size. DIR keeps them.
"""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path

from interfaces import TESTS, run_in_subprocess, time_command
from playwright.sync_api import sync_playwright

MODELS = 20


def prepare(folder: Path) -> None:
    sys.path.insert(0, str(TESTS))
    from lm_eval.tasks import TaskManager
    from results import knowing, save

    first = save(folder, knowing(0.5), "model0", TaskManager(include_defaults=False).all_tasks)
    for number in range(1, MODELS):
        copy = Path(shutil.copytree(first.parent, folder / f"model{number}"), first.name)
        results = json.loads(copy.read_bytes())
        results["config"]["model_args"] = {"pretrained": f"model{number}"}
        copy.write_text(json.dumps(results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    folder = parser.parse_args().folder.absolute()
    if not folder.exists():
        run_in_subprocess(prepare, folder)
    size = sum(file.stat().st_size for file in folder.rglob("samples*")) / 2**30
    cost = time_command("ce-eval leaderboard . --output page", folder)
    print(f"Building from {size:.1f} GiB of samples: {cost}")
    index = folder / "page" / "index.html"
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(index.as_uri())
        page.wait_for_selector("#items summary")
        print(f"Opening {index.stat().st_size / 2**20:.1f} MiB, items included: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
