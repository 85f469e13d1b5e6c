"""Our back ends against lm-eval's, in float32: `python benchmarks/backend_speed.py [--back_end vllm] [--model M]`.

Each measurement is a process of its own that runs the lm_eval command line. `hf` gets the batch size that is fastest
on a part of the work.
"""

import argparse
import json
import resource
import signal
import subprocess
import sys
import tempfile
import time
from functools import wraps
from pathlib import Path
from typing import Any

WORK = {
    "vua_allpos": ("vua_allpos", 50, 0),
    "vua_allpos, 5 shots": ("vua_allpos", 50, 5),
    "conceptenrich": ("conceptenrich", 14, 0),
    "sememe_quintuple": ("sememe_quintuple", 40, 5),
    "nothing shared": ("unshared", 12, 0),
}
"""The task, --limit and --num_fewshot."""
UNSHARED = """task: unshared
dataset_path: json
dataset_kwargs: {{data_files: {{test: {file}}}}}
test_split: test
output_type: loglikelihood_rolling
doc_to_text: ""
doc_to_target: text
metric_list: [{{metric: bits_per_byte}}]
"""


def measure(report: str, back_end: str, sizes: list[int], flags: list[str]) -> None:
    """Run the command in this process, with a clock around the model's own work."""
    from lm_eval.__main__ import cli_evaluate
    from lm_eval.api.registry import get_model

    model_class, facts = get_model(back_end), {}

    def timed(method: Any) -> Any:
        @wraps(method)
        def run(model: Any, requests: list[Any], *args: Any, **kwargs: Any) -> Any:
            if sizes:
                facts["batch_size"] = find_fastest_batch_size(model, method, requests, sizes)
                Path(report).write_text(json.dumps(facts))
                sys.exit()
            start = time.perf_counter()
            facts["answers"] = method(model, requests, *args, **kwargs)
            facts.update(seconds=time.perf_counter() - start, peak=measure_peak_gib())
            if hasattr(model, "network"):
                facts.update(
                    tokens=model.network.tokens_run, floor=count_distinct_prefixes(model, requests, facts["answers"])
                )
            facts["counting"] = time.perf_counter() - start - facts["seconds"]
            return facts["answers"]

        return run

    for name in ("loglikelihood", "loglikelihood_rolling", "generate_until"):
        setattr(model_class, name, timed(getattr(model_class, name)))
    sys.argv = ["lm_eval", "--model", back_end, *flags]
    cli_evaluate()
    Path(report).write_text(json.dumps(facts))


def measure_peak_gib() -> float:
    import torch

    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def find_fastest_batch_size(model: Any, method: Any, requests: list[Any], sizes: list[int]) -> int:
    """A size is given up as soon as it has taken longer than the best so far."""
    import torch

    def too_slow(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, too_slow)
    model.model(torch.ones(1, 64, dtype=torch.long, device=model.device))
    times: dict[int, float] = {}
    for size in dict.fromkeys(min(size, len(requests)) for size in sizes):
        model.batch_size_per_gpu = size
        start = time.perf_counter()
        try:
            signal.setitimer(signal.ITIMER_REAL, min(times.values(), default=0))
            method(model, requests)
            times[model.batch_size] = time.perf_counter() - start
        except TimeoutError, torch.OutOfMemoryError:
            continue
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return min(times, key=times.__getitem__)


def count_distinct_prefixes(model: Any, requests: list[Any], answers: list[Any]) -> int:
    """The fewest tokens that any back end must run. For generation, the answers count as they were returned."""
    texts = []
    for request, answer in zip(requests, answers, strict=True):
        if request.request_type == "generate_until":
            texts.append(model.tok_encode(request.args[0]) + model.tok_encode(answer, add_special_tokens=False))
        elif request.request_type == "loglikelihood":
            texts.append([token for side in model._encode_pair(*request.args) for token in side][:-1])
        else:
            texts.append([model.prefix_token_id, *model.tok_encode(request.args[0])][:-1])
    nodes: dict[tuple[int, int], int] = {}
    for text in texts:
        node = -1
        for token in text:
            node = nodes.setdefault((node, token), len(nodes))
    return len(nodes)


def run_measurement(folder: Path, back_end: str, flags: list[str], sizes: list[int] | None = None) -> dict[str, Any]:
    report = folder / "report.json"
    start = time.perf_counter()
    arguments = json.dumps([str(report), back_end, sizes or [], flags])
    done = subprocess.run([sys.executable, __file__, "--measure", arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout[-3000:] + done.stderr[-3000:])
    facts = json.loads(report.read_text())
    return facts | {"command_seconds": time.perf_counter() - start - facts.get("counting", 0)}


def describe_agreement(stock: list[Any], ours: list[Any]) -> str:
    if isinstance(ours[0], str):
        return f"{sum(map(str.__eq__, stock, ours, strict=True))} of {len(ours)} equal"
    gaps = [
        abs(get_loglikelihood(first) - get_loglikelihood(second)) for first, second in zip(stock, ours, strict=True)
    ]
    return f"{max(gaps):.0e}"


def get_loglikelihood(answer: Any) -> float:
    """A rolling request's answer is the number itself, and any other's is [number, whether it is greedy]."""
    return answer[0] if isinstance(answer, list) else answer


def write_unshared_task(folder: Path) -> None:
    """The task with nothing shared, which scores every token of unrelated texts."""
    from ce_tasks.concepts.records import read_concepts

    concepts = read_concepts()
    texts = [" ".join(concept.new_definition for concept in concepts[start::60]) * 3 for start in range(60)]
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (folder / "unshared.yaml").write_text(UNSHARED.format(file=json.dumps(str(folder / "texts.jsonl"))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--back_end", choices=["hf", "vllm"], default="hf")
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--batch_sizes", nargs="+", type=int, default=[8, 1, 4, 16, 64], help="those that hf tries")
    parser.add_argument("--scale", type=float, default=1, help="times the usual amount of work")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--model_args", default="", help="more of them, for both back ends")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure(*json.loads(args.measure))

    print("| Work | Requests | Stock (batch size) | Ours | Ratio | Whole command | Peak GiB | Tokens / floor | Gap |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_unshared_task(folder)
        model = f"pretrained={args.model},dtype={args.dtype},{args.model_args}".rstrip(",")
        for work in args.work:
            task, limit, shots = WORK[work]
            limit = round(limit * args.scale)
            flags = ["--model_args", model, "--tasks", task, "--include_path", name, "--num_fewshot", str(shots)]
            size = args.batch_sizes[0] if args.back_end == "hf" else "auto"
            if args.back_end == "hf" and len(args.batch_sizes) > 1:
                part = max(limit // (10 if shots else 5), 8 if task in ("sememe_quintuple", "unshared") else 1)
                size = run_measurement(folder, "hf", [*flags, "--limit", str(part)], args.batch_sizes)["batch_size"]
            stock = run_measurement(folder, args.back_end, [*flags, "--limit", str(limit), "--batch_size", str(size)])
            ours = run_measurement(folder, f"ce-{args.back_end}", [*flags, "--limit", str(limit)])
            cells = [
                *(work, len(ours["answers"]), f"{stock['seconds']:.1f} s ({size})", f"{ours['seconds']:.1f} s"),
                f"{stock['seconds'] / ours['seconds']:.1f}",
                f"{stock['command_seconds']:.0f} s, {ours['command_seconds']:.0f} s",
                f"{stock['peak']:.2f}, {ours['peak']:.2f}" if "tokens" in ours else "",
                f"{ours['tokens']:,} / {ours['floor']:,}" if "tokens" in ours else "",
                describe_agreement(stock["answers"], ours["answers"]),
            ]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
