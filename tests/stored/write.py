"""Writes one small file of each stored format into the current folder, with the package that is installed.

Run it from a release's commit, in a new folder under tests/stored, and never change what it wrote.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import lm_eval.evaluator
import pytest
import torch
from lm_eval.utils import sanitize_model_name
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, PreTrainedTokenizerFast

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from results import knowing, save
from small_vua import pin_small_vua

from ce_tasks.concepts.records import BUNDLED
from ce_tasks.sememe.records import DATA
from lm_eval_concepts import cli
from lm_eval_concepts.commands.run import schedule, worker
from trainers.enrich.__main__ import main as enrich
from trainers.probe.__main__ import main as probe
from trainers.tdgm.__main__ import main as tdgm

ENRICH = "--model_name_or_path base --output_dir taught --concepts concepts.jsonl --use_cpu --use_peft --lora_r 2"
TDGM = "--model_name_or_path encoder --terms terms.jsonl --trained_layers 1 --num_train_epochs 2 --output_dir tdgm"
CONFIG = "tasks: [conceptenrich]\noptions: {concepts: concepts.jsonl}\nmodels: [base, taught]\n"


def save_model(folder, kind, architecture, **shape):
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=ByteLevelBPETokenizer()._tokenizer)
    tokenizer = tokenizer.train_new_from_iterator([BUNDLED.read_text()], 300, new_special_tokens=["<|endoftext|>"])
    tokenizer.pad_token = tokenizer.eos_token = "<|endoftext|>"
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 4, "num_attention_heads": 1, "num_hidden_layers": 2}
    config = AutoConfig.for_model(architecture, bos_token_id=0, eos_token_id=0, initializer_range=0.5, **sizes, **shape)
    kind.from_config(config).save_pretrained(folder)


def first_lines(source, count):
    return "".join(source.read_text(encoding="utf-8").splitlines(keepends=True)[:count])


def work_in_this_process(work, folder):
    jobs = {str(folder / key): job.model_dump() for key, job in work.jobs.items()}
    order = {"back_end": work.model.back_end, "arguments": work.model.arguments, "chat": False, "jobs": jobs}
    return worker.evaluate(order) == 0


def main():
    scratch = Path(tempfile.mkdtemp())
    os.environ["CE_CACHE_DIR"] = str(scratch)
    patch = pytest.MonkeyPatch()
    pin_small_vua(scratch, patch)
    patch.setattr(lm_eval.evaluator, "add_env_info", lambda results: None)
    patch.setattr(schedule, "_evaluate", work_in_this_process)

    save_model("base", AutoModelForCausalLM, "gpt2")
    save_model("encoder", AutoModelForMaskedLM, "bert", intermediate_size=8)
    Path("concepts.jsonl").write_text(first_lines(BUNDLED, 3).replace('"dev"', '"test"'), encoding="utf-8")
    Path("terms.jsonl").write_text(first_lines(DATA / "glossary.jsonl", 6), encoding="utf-8")
    Path("new_terms.csv").write_text("term,definition\nsea breeze,a wind from the sea\nfog,a cloud on the ground\n")
    Path("models.yaml").write_text(CONFIG)

    assert enrich(ENRICH.split()) == 0
    assert probe(["--model_name_or_path", "base", "--output_dir", "probe"]) == 0
    assert tdgm(TDGM.split()) == 0
    assert cli.main(["generate", "new_terms.csv", "--tdgm", "tdgm", "--output", "trees.csv"]) == 0
    assert cli.main(["run", "models.yaml", "--output", "run"]) == 0

    results = Path("lm_eval_output")
    tasks = ["conceptenrich_gen", "vua_verb", "vua_verb_gen", "sememe_kdml"]
    for seed, name in enumerate(["weak", "strong"]):
        save(results, knowing(0.2 + 0.6 * seed, seed), name, tasks, limit=3)
    save(results, "ce-probe", {"pretrained": "base", "probe": "probe"}, ["vua_verb"], limit=3, back_end="ce-probe")
    assert cli.main(["leaderboard", str(results)]) == 0

    shutil.rmtree(scratch)
    for lock in Path().rglob(".lock"):
        lock.unlink()
    for file in Path().rglob("results_*.json"):  # `ce-eval run` records full paths.
        text = file.read_text(encoding="utf-8")
        for here in (str(Path.cwd()), sanitize_model_name(str(Path.cwd()))):
            text = text.replace(here, ".")
        file.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
