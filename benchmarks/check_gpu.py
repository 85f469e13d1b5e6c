"""All that only a GPU can show, on random weights and with no download: `make check-gpu`.

Each part is one check on one model, with a limit of under 10 minutes. Its result is kept, and the report has all parts
that have run so far, so they may be run one at a time: `--checks speed --models gpt2-xl`.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import memory
import torch
import train_speed
from architectures import SHAPES, make_config, save_random_model
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from safetensors.torch import load_file

from ce_adapters.hf import FastHF
from ce_runtime.devices import choose_device
from ce_runtime.precision import needs_float32
from ce_tasks.concepts.records import BUNDLED, read_concepts
from ce_tasks.harness import yesno
from ce_tasks.harness.prompting import Layout
from ce_tasks.metaphor import prompts
from trainers.enrich.__main__ import RECIPES

_PART_SECONDS = 570
_MOST_LAYERS = {"qwen2.5-32b": 16}
"""All 64 would take 65 GB of disk."""
_TESTS = Path(__file__).parent.parent / "tests"


class Finding(NamedTuple):
    subject: str
    result: str
    passed: bool


def metaphor_requests(sentences: int) -> list[Instance]:
    """VUA's question about every second word of some bundled sentences, which is about VUA's share of targets."""
    layout, requests = Layout(), []
    for concept in read_concepts()[:sentences]:
        words = concept.explanation.split()
        for position in range(0, len(words), 2):
            question = layout.ask(prompts.question(words, position), "", prompts.PREAMBLE)
            requests += [Instance("loglikelihood", {}, pair, 0) for pair in yesno.choices(question, layout)]
    return requests


def run_python(*arguments: str) -> str:
    """The last line that it prints."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return done.stdout.strip().rpartition("\n")[2]


def log_odds(back_end: Any, requests: list[Instance]) -> torch.Tensor:
    return torch.tensor(yesno.differences([value for value, _ in back_end.loglikelihood(requests)]))


def check_equality(name: str, model: str, device: torch.device) -> Iterator[Finding]:
    """With two layers, which a CPU can run for comparison."""
    scored, settings = metaphor_requests(4), {"until": [], "max_gen_toks": 12, "do_sample": False}
    written = [Instance("generate_until", {}, (request.args[0], settings), 0) for request in scored[:12:2]]
    on_cpu = HFLM(model, device="cpu", dtype="float32", batch_size=8)
    expected, expected_texts = log_odds(on_cpu, scored), on_cpu.generate_until(written)
    placements: dict[str, dict[str, Any]] = {"one device": {"device": str(device)}}
    if torch.cuda.device_count() > 1:
        too_little = int(0.9 * on_cpu.model.get_memory_footprint())
        placements["parallelize=True"] = {"parallelize": True, "max_memory_per_gpu": too_little}
    for placement, arguments in placements.items():
        ours = FastHF(model, dtype="float32", **arguments)
        gap = float((log_odds(ours, scored) - expected).abs().max())
        yield Finding(f"Scores on {placement}, against the CPU's", f"{gap:.0e} apart", gap < 2e-3 and ours.fast)
        same = sum(map(str.__eq__, ours.generate_until(written), expected_texts, strict=True))
        yield Finding(f"Greedy texts on {placement}", f"{same} of {len(written)} equal", same == len(written))
    found = log_odds(FastHF(model, device=str(device)), scored)
    distinct, correlation = len(found.unique()), float(torch.corrcoef(torch.stack([found, expected]))[0, 1])
    result = f"{distinct} distinct of {len(found)}, correlation {correlation:.3f}"
    yield Finding("Scores in the model's own precision", result, distinct > 0.95 * len(found) and correlation > 0.98)

    with tempfile.TemporaryDirectory() as folder:
        concepts = Path(folder, "concepts.jsonl")
        concepts.write_bytes(b"".join(BUNDLED.read_bytes().splitlines(keepends=True)[:4]))
        command = ["-m", "trainers.enrich", "--model_name_or_path", model, "--concepts", str(concepts)]
        command += ["--use_peft", "--optim", "sgd", "--learning_rate", "0.01", "--bf16", "false", "--no_report"]
        for out, flags in (("cpu", ["--use_cpu"]), ("device", [])):
            run_python(*command, *flags, "--output_dir", f"{folder}/{out}")
        cpu, trained = (load_file(f"{folder}/{out}/adapter_model.safetensors") for out in ("cpu", "device"))
    gap = max(float((trained[key] - cpu[key]).norm() / cpu[key].norm()) for key in cpu)
    yield Finding("LoRA weights after two steps, against the CPU's", f"{gap:.0e} apart, relatively", gap < 1e-2)


def check_memory(name: str, model: str, device: torch.device) -> Iterator[Finding]:
    for run, flags in (("Scoring", None), ("The recipe", ["--config", str(RECIPES[name])])):
        estimate, peak = memory.measure(model, flags)
        yield Finding(f"{run}: peak memory", f"{peak:.1f} GiB, estimated {estimate:.1f}", 0.8 < peak / estimate < 1.2)


def check_speed(name: str, model: str, device: torch.device) -> Iterator[Finding]:
    ours = FastHF(model, device=str(device))
    stock = HFLM(ours.model, tokenizer=ours.tokenizer)
    requests = metaphor_requests(240 if device.type == "cuda" else 8)

    def time_scoring(back_end: Any, share: list[Instance]) -> float:
        back_end.loglikelihood(share[:16])
        start = time.perf_counter()
        back_end.loglikelihood(share)
        return time.perf_counter() - start

    def time_batch_size(size: int) -> float:
        stock.batch_size_per_gpu = size
        try:
            return time_scoring(stock, requests[:512])
        except torch.OutOfMemoryError:
            return float("inf")

    stock.batch_size_per_gpu = min((16, 64, 256), key=time_batch_size)
    stock_seconds, our_seconds = time_scoring(stock, requests), time_scoring(ours, requests)
    ratio = stock_seconds / our_seconds
    result = (
        f"{ratio:.1f}x (aim: 10): {our_seconds:.2f} s, against {stock_seconds:.2f} at batch size {stock.batch_size}"
    )
    yield Finding("VUA's question, against hf", result, ratio >= 10)


def check_training(name: str, model: str, device: torch.device) -> Iterator[Finding]:
    flags = ["--model", model, "--concepts", "96" if device.type == "cuda" else "24"]
    if not needs_float32(make_config(name)):
        flags.append("--lora")
    steps = {}
    for contender in ("ours", "one-row", "flat"):
        steps[contender] = json.loads(run_python(train_speed.__file__, *flags, "--only", contender))["step"]
    ours, best = steps["ours"], min(steps["one-row"], steps["flat"])
    result = f"{best / ours:.1f}x (aim: 4): {1000 * ours:.0f} ms, against {1000 * best:.0f}"
    yield Finding("A mem+ref step, against TRL at its best", result, best / ours >= 4)


def check_tests(name: str, model: str, device: torch.device) -> Iterator[Finding]:
    """On tiny models: CUDA graphs, fp16, QLoRA and FSDP."""
    files = [_TESTS / "test_enrich.py", _TESTS / "test_fast_hf.py"]
    selection = "cuda or fsdp or qlora or mixed_precision"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", selection, *files], capture_output=True, text=True
    )
    yield Finding("The test suite's CUDA tests", done.stdout.splitlines()[-1], done.returncode == 0)


CHECKS = {
    "equality": check_equality,
    "memory": check_memory,
    "speed": check_speed,
    "training": check_training,
    "tests": check_tests,
}


def run_part_here(check: str, name: str, narrow: bool, models: str) -> list[Finding]:
    """`models` is a folder that keeps the random weights from one check to the next."""
    device = choose_device()
    layers = 2 if narrow or check == "equality" else _MOST_LAYERS.get(name)
    folder = Path(models, f"{name}-{layers or 'all'}")
    if check != "tests" and not folder.exists():
        draft = Path(tempfile.mkdtemp(dir=models))
        save_random_model(make_config(name, layers, narrow), draft, device)
        draft.rename(folder)
        torch.cuda.empty_cache()
    suffix = f" ({layers} layers)" if layers and check != "tests" else ""
    return [found._replace(subject=found.subject + suffix) for found in CHECKS[check](name, str(folder), device)]


def run_part(check: str, name: str, narrow: bool, models: str) -> list[Finding]:
    """In a process group of its own, so that the time limit frees the GPU."""
    command = [sys.executable, __file__, "--here", json.dumps([check, name, narrow, models])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as part:
        try:
            output, errors = part.communicate(timeout=_PART_SECONDS)
        except BaseException as interruption:
            os.killpg(part.pid, signal.SIGKILL)
            if not isinstance(interruption, subprocess.TimeoutExpired):
                raise
            return [Finding(check, f"stopped after {_PART_SECONDS} s", False)]
    if part.returncode:
        print(errors.decode()[-4000:], file=sys.stderr)
        return [Finding(check, f"failed: {' '.join(errors.decode().split())[-300:]}".replace("|", "/"), False)]
    return [Finding(*found) for found in json.loads(output.splitlines()[-1])]


def write_report(output: Path) -> bool:
    """Whether all its findings passed."""
    lines, passed = ["| Device | Model | Check | Result | Passed |", "|---|---|---|---|---|"], True
    for file in sorted(output.glob("*.json")):
        part = json.loads(file.read_text(encoding="utf-8"))
        for found in map(Finding._make, part["findings"]):
            cells = [part["device"], part["model"], found.subject, found.result, "yes" if found.passed else "NO"]
            lines.append(f"| {' | '.join(cells)} |")
            passed = passed and found.passed
    (output / "report.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print("\n".join(lines))
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--output", type=Path, default=Path("results/check-gpu"))
    parser.add_argument("--narrow", action="store_true", help="tiny models, to try this script without a GPU")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        print("\n" + json.dumps(run_part_here(*json.loads(args.here))))
        return 0
    if not (torch.cuda.is_available() or args.narrow):
        parser.error("there is no GPU. --narrow tries the script on the CPU")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    args.output.mkdir(parents=True, exist_ok=True)
    checks_by_model = {name: [check for check in args.checks if check != "tests"] for name in args.models}
    if "tests" in args.checks:
        checks_by_model["tiny"] = ["tests"]
    for name, checks in checks_by_model.items():
        with tempfile.TemporaryDirectory() as models:
            for check in checks:
                print(f"{check}: {name}", file=sys.stderr)
                label = f"{name}, narrow" if args.narrow else name
                part = {"device": device, "model": label, "findings": run_part(check, name, args.narrow, models)}
                (args.output / f"{name}-{check}.json").write_text(json.dumps(part), encoding="utf-8")
    return 0 if write_report(args.output) else 1


if __name__ == "__main__":
    sys.exit(main())
