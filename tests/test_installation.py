import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def python(code, cwd, *flags, **environment):
    command = [sys.executable, *flags, "-c", code]
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_takes_no_other_top_level_names(wheel):
    names = {path.name for path in wheel.iterdir() if path.suffix != ".dist-info"}
    assert names == {"ce_adapters", "ce_runtime", "ce_tasks", "lm_eval_concepts", "lm_eval_concepts.pth", "trainers"}


def test_the_stock_command_runs_from_the_wheel_in_any_folder(wheel, tiny_gpt2, tmp_path):
    code = f"""
import site, sys
site.addsitedir({str(wheel)!r})
sys.path += {[path for path in sys.path if not Path(path).is_relative_to(ROOT) or "site-packages" in path]!r}
sys.argv = "lm_eval --tasks conceptenrich,sememe_quintuple --model hf --limit 2".split()
sys.argv += ["--model_args", "pretrained={tiny_gpt2}", "--device", "cpu"]
from lm_eval.__main__ import cli_evaluate
cli_evaluate()
print(sys.modules["ce_tasks.sememe.task"].__file__)
"""
    output = python(code, tmp_path, "-S").replace(" ", "")
    for metric in ("auc", "triple_f1"):
        assert re.search(rf"\|{metric}\|↑\|[\d.]+\|±\|[\d.]+\|", output), output
    assert str(wheel) in output and output.count("|none|") == 13


def test_lm_evals_own_tasks_and_back_ends_still_load(tmp_path):
    (tmp_path / "mine.yaml").write_text("task: mine\ndataset_path: json\n")
    code = """
import sys
from lm_eval.tasks import TaskManager
from lm_eval.api.registry import get_model
assert {"hellaswag", "mine", "conceptenrich"} <= set(TaskManager(include_path=".").all_tasks)
import ce_tasks.concepts.task, ce_tasks.sememe.task
print(get_model("ce-baseline").__name__, "torch" in sys.modules, get_model("hf").__name__)
"""
    assert python(code, tmp_path).split() == ["Baseline", "False", "HFLM"]


def test_the_hook_can_be_switched_off_and_include_path_still_works(tmp_path):
    code = """
from lm_eval.tasks import TaskManager
from ce_tasks.registration import TASK_DIR
print([len(TaskManager(include_defaults=False, include_path=path).all_tasks) > 0 for path in (None, TASK_DIR)])
"""
    assert python(code, tmp_path, CE_NO_HOOK="1").strip() == "[False, True]"
