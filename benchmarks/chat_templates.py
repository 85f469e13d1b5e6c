"""Every chat template that TRL ships, on a tiny model: `python benchmarks/chat_templates.py` (needs `pip install trl`).

For each, the question, a system instruction and the examples must reach the model, the answer must stand outside
thinking, the date must be the fixed one, and the trainer must read lm-eval's tokens.
"""

import tempfile
from collections import defaultdict
from datetime import date
from importlib.util import find_spec
from pathlib import Path

import torch
from architectures import make_config, save_random_model
from lm_eval.api.instance import Instance

from ce_adapters.hf import FastHF
from ce_runtime.language_model import LanguageModel
from ce_tasks.errors import InputError
from ce_tasks.harness.chat import ChatTemplate
from ce_tasks.harness.prompting import Layout
from ce_tasks.harness.thinking import opens_thinking


def try_template(back_end: FastHF) -> str:
    """What stands between the question and the answer."""
    template = ChatTemplate.of_back_end(back_end, back_end.apply_chat_template)
    for may_think in (True, False):
        prompt = Layout("Be brief.", template, True, may_think).ask("Is it?", "", shots=[("Was it?", "Surely")])
        assert all(text in prompt for text in ("Be brief.", "Was it?", "Surely", "Is it?")), prompt
    assert not opens_thinking(prompt) and str(date.today().year) not in prompt, prompt
    trainer = LanguageModel.of(back_end.model, back_end.tokenizer, chat=True)
    pair = (Layout(None, template).begin("A cloud is", "Go on."), " a server")
    assert trainer.layout.begin("A cloud is", "Go on.") == pair[0]
    [(scored, _)] = back_end.loglikelihood([Instance("loglikelihood", {}, pair, 0)], disable_tqdm=True)
    [trained], _ = trainer.loglikelihoods([pair])
    assert abs(scored - trained) < 1e-4
    return str(prompt.rpartition("Is it?")[2])


def main() -> None:
    package = find_spec("trl")
    assert package and package.origin, "pip install trl"
    files = sorted(Path(package.origin).with_name("chat_templates").glob("*.jinja"))
    by_outcome = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        save_random_model(make_config("llama3-8b", layers=1, narrow=True), Path(folder), torch.device("cpu"))
        back_end = FastHF(folder, device="cpu")
        back_end.tokenizer.bos_token = back_end.tokenizer.eos_token
        for file in files:
            back_end.tokenizer.chat_template = file.read_text(encoding="utf-8")
            try:
                by_outcome[repr(try_template(back_end))].append(file.stem)
            except InputError as refusal:
                by_outcome[f"refused: {refusal}"].append(file.stem)
    for outcome, names in by_outcome.items():
        print(f"{names[0]} ({len(names)}): {outcome}")
    print(f"{len(files)} templates")


if __name__ == "__main__":
    main()
