"""An epoch of mem+ref, ours against TRL's SFTTrainer: `python benchmarks/train_speed.py` (needs `pip install trl`).

Each contender runs in its own process, on the same model, concepts, concepts a step, precision and fused AdamW,
with no dropout and no gradient checkpointing. The first step is left out of the time, as warm-up.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from ce_tasks.concepts.records import read_concepts
from trainers.enrich import texts
from trainers.enrich.config import EnrichConfig
from trainers.enrich.objective import make_lessons
from trainers.enrich.opening import open_model, weights_dtype
from trainers.enrich.run import make_trainer
from trainers.enrich.texts import Sense

CONTENDERS = {
    "ours": "trainers.enrich",
    "two-rows": "TRL, a prompt and completion for each loss",
    "one-row": "TRL, one row with both losses' labels (alpha 0.5 only)",
    "flat": "TRL, the same with padding_free",
}


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.ticks: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ticks.append(time.perf_counter())


def make_trl_trainer(contender: str, config: EnrichConfig, senses: list[Sense]) -> Any:
    from trl import SFTConfig, SFTTrainer

    from ce_runtime.language_model import LanguageModel

    architecture = AutoConfig.from_pretrained(config.model_name_or_path)
    is_gpt2 = architecture.model_type == "gpt2"
    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0} if is_gpt2 else {}
    model = AutoModelForCausalLM.from_pretrained(config.model_name_or_path, dtype=weights_dtype(config), **no_dropout)
    lm = LanguageModel.of(model, AutoTokenizer.from_pretrained(config.model_name_or_path))
    rows = []
    for index, sense in enumerate(senses):
        tokens, mem, ref = make_lessons(lm, sense, with_ref=True)[index % len(texts.FRAMES)]
        for scored in [mem, ref] if contender == "two-rows" else [[*mem, *ref]]:
            ids = tokens[: scored[-1] + 1]
            rows.append({"input_ids": ids, "labels": [token if at in scored else -100 for at, token in enumerate(ids)]})
    settings = SFTConfig(
        config.output_dir,
        per_device_train_batch_size=config.per_device_train_batch_size * len(rows) // len(senses),
        num_train_epochs=1,
        learning_rate=config.learning_rate,
        bf16=config.bf16,
        gradient_checkpointing=False,
        padding_free=contender == "flat",
        train_sampling_strategy="random" if contender == "flat" else "group_by_length",
        max_length=None,
        save_strategy="no",
    )
    lora = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear", fan_in_fan_out=is_gpt2)
    return SFTTrainer(
        model,
        settings,
        train_dataset=Dataset.from_list(rows),
        processing_class=lm.tokenizer,
        peft_config=lora if config.use_peft else None,
    )


def time_contender(args: argparse.Namespace, folder: str) -> dict[str, float]:
    config = EnrichConfig(
        folder,
        model_name_or_path=args.model,
        use_peft=args.lora,
        cuda_graph=torch.cuda.is_available(),
        per_device_train_batch_size=args.batch,
        save_strategy="no",
    )
    senses = [Sense.of(concept) for concept in read_concepts()[: args.concepts]]
    if args.only == "ours":
        trainer = make_trainer(open_model(config), config, senses)
    else:
        trainer = make_trl_trainer(args.only, config, senses)
    clock = Clock()
    trainer.add_callback(clock)
    start = time.perf_counter()
    trainer.train()
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "step": (clock.ticks[-1] - clock.ticks[0]) / (len(clock.ticks) - 1),
        "first": clock.ticks[0] - start,
        "peak": (torch.cuda.max_memory_reserved() if torch.cuda.is_available() else resident) / 2**30,
    }


def compare() -> None:
    print("| Tuning | Trainer | Seconds a step | Against ours | First step | Peak GiB |\n|---|---|--:|--:|--:|--:|")
    for tuning, flags in {"Full": [], "LoRA": ["--lora"]}.items():
        results = {}
        for contender, label in CONTENDERS.items():
            command = [sys.executable, __file__, *sys.argv[1:], "--only", contender, *flags]
            done = subprocess.run(command, capture_output=True)
            if done.returncode:
                print(f"| {tuning} | {label} | failed: {done.stderr.decode()[-1500:]!r} |", flush=True)
                continue
            results[contender] = json.loads(done.stdout.splitlines()[-1])
            step, first, peak = (results[contender][name] for name in ("step", "first", "peak"))
            ratio = step / results["ours"]["step"]
            print(f"| {tuning} | {label} | {step:.3f} | {ratio:.2f} | {first:.1f} | {peak:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--concepts", type=int, default=240)
    parser.add_argument("--batch", type=int, default=8, help="concepts a step")
    parser.add_argument("--only", choices=CONTENDERS, help=argparse.SUPPRESS)
    parser.add_argument("--lora", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.only:
            print("\n" + json.dumps(time_contender(args, folder)))
        else:
            compare()


if __name__ == "__main__":
    main()
