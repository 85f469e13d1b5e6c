"""If lm-eval's insides change, we fail loudly, and a fault of ours leaves stock lm-eval working."""

import inspect
import re
import subprocess
import sys

import lm_eval
import lm_eval.evaluator
import pytest
from conftest import Scripted, evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from ce_adapters.hf import FastHF
from ce_tasks.errors import InputError
from ce_tasks.harness import lm_eval_internals
from ce_tasks.harness.model_functions import FUNCTIONS, model_function


@pytest.mark.parametrize(
    ("old", "new", "module"),
    [("lm", "language_model", "evaluator"), ("eval_tasks", "todo", "evaluator"), ("evaluate", "run", "pipeline")],
)
def test_a_renamed_variable_or_function_is_an_error_and_cuts_no_prompt(old, new, module):
    source = inspect.getsource(lm_eval.evaluator.evaluate.__wrapped__)
    names = vars(lm_eval.evaluator) | {"__name__": f"lm_eval.{module}"}
    exec("from __future__ import annotations\n" + re.sub(rf"\b{old}\b", new, source), names)
    run = names["run" if old == "evaluate" else "evaluate"].__wrapped__
    with pytest.raises(InputError, match=r"cannot run on lm-eval .*: its evaluator has no"):
        run(Scripted(), TaskManager(include_defaults=False).load(["sememe_kdml"]), limit=1)


def test_standard_errors_that_would_not_show_are_an_error(monkeypatch):
    lm_eval_internals._require_standard_errors_shown.cache_clear()
    monkeypatch.setattr("lm_eval.evaluator_utils._compute_task_aggregations", lambda *_: ({"a_stderr,none": "N/A"}, 1))
    with pytest.raises(InputError, match="would not show our standard errors"):
        evaluate(Scripted(), "conceptenrich", limit=1)


def test_grammars_that_would_share_a_batch_are_an_error(monkeypatch):
    lm_eval_internals._require_batches_by_stop_string.cache_clear()
    monkeypatch.setattr("lm_eval.models.utils.Collator.get_batched", lambda self, n: [["one batch"]])
    with pytest.raises(InputError, match="one another's grammar"):
        lm_eval_internals.with_grammar({"until": []}, 'start: "a"')


def test_a_method_that_we_override_must_be_there(monkeypatch, tiny_gpt2):
    monkeypatch.delattr(HFLM, "_model_generate")
    with pytest.raises(InputError, match="its HFLM has no _model_generate"):
        FastHF(tiny_gpt2, device="cpu")


def test_a_fault_in_the_hook_leaves_stock_lm_eval_working(tmp_path):
    code = """
import sys
sys.modules["ce_tasks.registration"] = None
import lm_eval._cli, lm_eval.models
from lm_eval.api.registry import get_model
from lm_eval.tasks import TaskManager
print(get_model("dummy").__name__, TaskManager(include_defaults=False).all_tasks)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "DummyLM []" and "could not hook into lm_eval.tasks" in done.stderr


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_that_a_task_looks_up_is_there(name):
    assert model_function(name).__name__ == FUNCTIONS[name].split(":")[1]
