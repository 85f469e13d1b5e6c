"""sememe_hownet in full on lm-eval's own `hf`, on the CPU: `python benchmarks/sememe_hownet.py [ANSWERS.jsonl]`.

It gives the plain command's greedy text in float32 sooner, by prompt-lookup speculation and by oneDNN's matrix
product, which unlike MKL's stays fast on the few rows that speculation checks. The file, if named, gets the answers
in the form that `ce-eval score hownet` reads.
"""

import sys
from functools import partial

import jsonlines
import lm_eval
import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.utils import make_table


def main() -> None:
    model = HFLM("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32", device="cpu")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.Linear):
            weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 8)
            layer.forward = partial(_linear, weight, layer.bias)
    speculation = {"prompt_lookup_num_tokens": 12, "max_matching_ngram_size": 5}
    results = lm_eval.simple_evaluate(model, tasks=["sememe_hownet"], gen_kwargs=speculation)
    print(make_table(results))
    for path in sys.argv[1:]:
        with jsonlines.open(path, "w") as file:
            samples = results["samples"]["sememe_hownet"]
            file.write_all({"id": sample["doc"]["id"], "output": sample["filtered_resps"][0]} for sample in samples)


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, rows: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


if __name__ == "__main__":
    main()
