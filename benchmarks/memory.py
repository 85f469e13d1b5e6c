"""The memory estimate: `python benchmarks/memory.py` for the recipes and presets, or `--measure MODEL` against peaks.

A measurement is a process of its own. On a CPU its peak is the resident memory above that after the imports.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import lm_eval
import psutil
import torch
from architectures import SHAPES, make_config
from lm_eval.tasks import TaskManager
from transformers import AutoModelForCausalLM

from ce_adapters.hf import FastHF
from ce_runtime.devices import choose_device
from ce_runtime.engine.network import step_tokens_on
from ce_runtime.loading import load_config
from ce_runtime.memory import GIB, Shape
from ce_runtime.precision import needs_float32, own_dtype
from ce_tasks.concepts.records import BUNDLED
from trainers.enrich.__main__ import parse
from trainers.enrich.opening import memory_plan
from trainers.enrich.run import enrich

CARDS = (24, 48, 80)
_UNUSABLE_GIB = 2
"""Of a card's nominal size: CUDA's context, and what the driver keeps."""
RUNS = {
    "Scoring": None,
    "Full fine-tuning": [],
    "Full, with distillation": ["--objective", "mem+ref+distill"],
    "LoRA": ["--use_peft"],
    "QLoRA": ["--use_peft", "--load_in_4bit", "--gradient_checkpointing"],
}
"""The trainer's flags."""


def print_recipes() -> None:
    print(f"| Model | Run | GiB a device | {' | '.join(f'{size} GB' for size in CARDS)} |\n|---|---|--:|---|---|---|")
    for name in SHAPES:
        config = make_config(name)
        shape, dtype = Shape.of_config(AutoModelForCausalLM, config), own_dtype(config)
        precision = ["--bf16", str(not needs_float32(config)), "--use_cpu", "--output_dir", "unused"]
        plan = memory_plan(parse(["--config", name, *precision]))
        step = step_tokens_on(torch.device("cuda"))
        needs = {"Scoring": shape.inference_bytes(dtype, step)}
        if not needs_float32(config):
            needs["Scoring, 4-bit"] = shape.inference_bytes(dtype, step, quantised=True)
        needs["The recipe"] = plan.bytes_for(shape)
        if not plan.quantised:
            needs["The recipe, FSDP on 2 GPUs"] = replace(plan, shards=2).bytes_for(shape)
        for run, needed in needs.items():
            fits = ["yes" if needed / GIB + _UNUSABLE_GIB <= size else "no" for size in CARDS]
            print(f"| `{name}` | {run} | {needed / GIB:.1f} | {' | '.join(fits)} |")


def measure_here(model: str, flags: Sequence[str] | None) -> tuple[float, float]:
    """The estimate and the peak, in GiB, of scoring or of training with these flags."""
    device, config = choose_device(), load_config(model)
    shape = Shape.of_config(AutoModelForCausalLM, config)
    at_start = psutil.Process().memory_info().rss
    if flags is None:
        dtype = torch.float32 if device.type == "cpu" else own_dtype(config)
        estimate = shape.inference_bytes(dtype, step_tokens_on(device))
        manager = TaskManager(include_defaults=False)
        lm_eval.simple_evaluate(FastHF(model, dtype=dtype), tasks=["conceptenrich"], limit=16, task_manager=manager)
    else:
        with tempfile.TemporaryDirectory() as folder:
            concepts = Path(folder, "concepts.jsonl")
            concepts.write_bytes(b"".join(BUNDLED.read_bytes().splitlines(keepends=True)[:6]))
            files = ["--model_name_or_path", model, "--concepts", str(concepts), "--output_dir", f"{folder}/out"]
            settings = parse([*flags, *files, "--num_train_epochs", "1", "--no_report"])
            estimate = memory_plan(settings).bytes_for(shape)
            enrich(settings)
    if device.type == "cuda":
        return estimate / GIB, torch.cuda.max_memory_allocated() / GIB
    return estimate / GIB, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - at_start) / GIB


def measure(model: str, flags: Sequence[str] | None) -> tuple[float, float]:
    done = subprocess.run([sys.executable, __file__, "--here", json.dumps([model, flags])], capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode()[-1500:])
    estimate, peak = json.loads(done.stdout.splitlines()[-1])
    return estimate, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", nargs="+", metavar="MODEL", default=[])
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--here", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        print("\n" + json.dumps(measure_here(*json.loads(args.here))))
    elif not args.measure:
        print_recipes()
    else:
        print("| Model | Run | Estimate, GiB | Peak, GiB |\n|---|---|--:|--:|")
        for model in args.measure:
            for run in args.runs:
                estimate, peak = measure(model, RUNS[run])
                print(f"| {model} | {run} | {estimate:.2f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main()
