import json
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from conftest import evaluate
from hypothesis import given
from hypothesis import strategies as st
from peft import PeftModel
from safetensors.torch import load_file
from tiny import save_tiny
from transformers import AutoModelForCausalLM, AutoTokenizer

from ce_runtime import packing
from ce_runtime.language_model import LanguageModel
from ce_tasks.concepts import prompts
from ce_tasks.concepts.records import read_concepts
from ce_tasks.errors import InputError
from ce_tasks.harness.prompting import Layout
from trainers.enrich import distillation, texts
from trainers.enrich.__main__ import RECIPES, main, parse
from trainers.enrich.folder import RunFolder
from trainers.enrich.opening import open_model
from trainers.enrich.run import enrich, make_trainer
from trainers.enrich.texts import Sense
from trainers.enrich.trainer import EnrichTrainer

ARCHITECTURES = ["gpt2", "llama", "qwen2"]
CONCEPTS = [concept.model_copy(update={"split": None}) for concept in read_concepts()[:7]]
SENSES = [Sense.of(concept) for concept in CONCEPTS]
# Adam would blow rounding up to a whole step wherever a gradient is near zero.
SGD = "--optim sgd --learning_rate 0.01 --max_grad_norm 0"
DISTILL = "--objective mem+ref+distill"
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return cache(lambda architecture: save_tiny(architecture, tmp_path_factory.mktemp(architecture)))


@pytest.fixture
def flags(tiny, tmp_path, jsonl, tiny_encoder, monkeypatch):
    monkeypatch.setattr("ce_runtime.encoder.ENCODER", tiny_encoder)
    concepts = jsonl([concept.model_dump() for concept in CONCEPTS])

    def make(more="", architecture="gpt2", out="out", device="--use_cpu"):
        common = f"--model_name_or_path {tiny(architecture)} --output_dir {tmp_path / out} --concepts {concepts}"
        short = "--per_device_train_batch_size 4 --num_train_epochs 2 --no_report --disable_tqdm true"
        return f"{common} {device} {short} {more}".split()

    return make


@pytest.fixture
def train(flags):
    def run(*arguments, **keywords):
        config = parse(flags(*arguments, **keywords))
        enrich(config)
        return weights(config.output_dir)

    return run


def weights(folder):
    return load_file(next(Path(folder).glob("*.safetensors")))


def assert_same(first, second, tolerance=2e-4):
    torch.testing.assert_close(first, second, atol=tolerance, rtol=0)


def plain_loss(model, tokenizer, sense, frame, alpha):
    """The paper's two equations, a forward pass each."""

    def surprise(context, target):
        start, ids = len(tokenizer.encode(context)), torch.tensor([tokenizer.encode(context + target)])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < start, -100)
        return model(ids, labels=labels).loss * (ids.shape[1] - start)

    lead, new, link, explanation = sense.lesson(frame)
    return alpha * surprise(lead, new) + (1 - alpha) * surprise(lead + new + link, explanation)


def assert_plain_gradients(flags, architecture, alpha, packed):
    config = parse(flags(f"--alpha {alpha} --per_device_train_batch_size 7", architecture))
    lm = open_model(config)
    assert lm.packed == (architecture not in ("bloom", "lfm2"))
    lm.packed &= packed
    trainer = make_trainer(lm, config, SENSES)
    trainer.current_gradient_accumulation_steps = 1
    loss = trainer.training_step(lm.model, {"slot": 0})

    plain = AutoModelForCausalLM.from_pretrained(config.model_name_or_path, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(config.model_name_or_path)
    losses = [
        plain_loss(plain, tokenizer, sense, index % len(texts.FRAMES), alpha) for index, sense in enumerate(SENSES)
    ]
    expected = torch.stack(losses).mean()
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for ours, theirs in zip(lm.model.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=5e-4, rtol=1e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("alpha", "packed"), [(0, True), (0.3, True), (1, True), (0.3, False)])
def test_loss_and_gradients_equal_two_plain_passes(flags, architecture, alpha, packed):
    assert_plain_gradients(flags, architecture, alpha, packed)


@pytest.mark.parametrize("architecture", ["mistral", "bloom", "lfm2"])
def test_models_that_cannot_be_packed_are_still_exact(flags, architecture):
    assert_plain_gradients(flags, architecture, 0.3, True)


@given(
    st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=60), min_size=1, max_size=12), st.sampled_from([0, 800])
)
def test_a_packed_token_sees_its_own_prefix_and_nothing_else(sequences, length):
    batch = packing.pack(sequences, length)
    ids, positions, mask = (batch.inputs[name][0] for name in ("input_ids", "position_ids", "attention_mask"))
    for sequence, places in zip(sequences, batch.places, strict=True):
        assert ids[places].tolist() == sequence and positions[places].tolist() == list(range(len(sequence)))
        assert torch.equal(mask[0, places].sum(1), torch.arange(len(sequence)) + 1)
        assert mask[0, places[-1]].nonzero().flatten().tolist() == places
    if not length:
        assert not (
            mask[0] & ~torch.block_diag(*(torch.ones(size, size) for size in batch.inputs["blocks"])).bool()
        ).any()
    assert len(ids) == length or len(ids) == len({place for places in batch.places for place in places})


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_distillation_loss_is_the_variance_of_the_logit_errors(flags, architecture):
    config = parse(flags(DISTILL, architecture))
    lm = open_model(config)
    teaching = distillation.teach(lm, SENSES, seed=0)
    objective = make_trainer(lm, config, SENSES, teaching).objective
    head = lm.model.get_output_embeddings()
    errors = [
        lm.model(torch.tensor([shown["tokens"]])).logits[0, -len(shown["states"]) :] - head(shown["states"])
        for shown in teaching["demonstrations"][2]
    ]
    expected = torch.cat(errors).var(dim=1, correction=0).sum().item()
    batch = objective.batch([2], epoch=0)
    losses = objective.losses(lm.model, batch)
    assert losses[2].item() == pytest.approx(expected, rel=1e-4) and expected > 0 and not head.weight.requires_grad
    larger = objective.sizes(batch)._make(size + 5 for size in objective.sizes(batch))
    torch.testing.assert_close(objective.losses(lm.model, objective.batch([2], 0, larger)), losses)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_accumulation_and_checkpointing_equal_a_large_batch(train, tiny, architecture):
    large = train(f"{SGD} {DISTILL}", architecture)
    small = "--per_device_train_batch_size 1 --gradient_accumulation_steps 4 --gradient_checkpointing"
    assert_same(train(f"{SGD} {DISTILL} {small}", architecture, out="small"), large)
    assert max((large[name] - weight).abs().max() for name, weight in weights(tiny(architecture)).items()) > 0.01


def test_two_processes_equal_one(flags, train, tmp_path):
    runs = [flags(f"{SGD} {DISTILL} --per_device_train_batch_size 3", name, f"two-{name}") for name in ARCHITECTURES]
    script = tmp_path / "launch.py"
    script.write_text(f"from trainers.enrich.__main__ import main\nassert not any(map(main, {runs!r}))")
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d", "--local_addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    subprocess.run([sys.executable, *launch, "--rdzv_endpoint=127.0.0.1:0", script], check=True, env=environment)
    for name in ARCHITECTURES:
        one = train(f"{SGD} {DISTILL} --per_device_train_batch_size 6", name, f"one-{name}")
        assert_same(weights(tmp_path / f"two-{name}"), one)


@pytest.mark.parametrize(
    ("architecture", "more"), [("gpt2", DISTILL), ("llama", "--use_peft"), ("qwen2", "--explanations self")]
)
def test_a_resumed_run_equals_an_uninterrupted_one(train, tmp_path, monkeypatch, architecture, more):
    more += " --overwrite_output_dir" * (architecture == "llama")
    more += " --num_train_epochs 3 --save_strategy steps --save_steps 3"
    whole = train(more, architecture, out="whole")
    step, seen = EnrichTrainer.training_step, []

    def interrupted(self, *arguments):
        seen.append(self.state.global_step)
        if len(seen) == 5:
            raise KeyboardInterrupt
        return step(self, *arguments)

    monkeypatch.setattr(EnrichTrainer, "training_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(more, architecture)
    assert not list((tmp_path / "out").glob("*.safetensors"))
    (tmp_path / "out/checkpoint-4").mkdir()
    (tmp_path / "out/checkpoint-4/trainer_state.json").write_text('{"global_st')
    assert_same(train(more, architecture), whole, tolerance=0)
    assert seen == [0, 1, 2, 3, 4, 3, 4, 5] and not list((tmp_path / "out").glob("checkpoint*"))


def test_a_killed_run_resumes(flags, train):
    code = f"""
import os, torch
from trainers.enrich.__main__ import main
save = torch.save
torch.save = lambda value, path: os.kill(os.getpid(), 9) if "checkpoint-4" in str(path) else save(value, path)
main({flags("--num_train_epochs 3")!r})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert_same(train("--num_train_epochs 3"), train("--num_train_epochs 3", out="whole"), tolerance=0)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_merged_equals_adapter(train, tiny, tmp_path, architecture):
    train("--use_peft", architecture, out="adapter")
    train("--use_peft --merge", architecture, out="merged")
    ids = torch.arange(20)[None]
    base = AutoModelForCausalLM.from_pretrained(tiny(architecture))
    untrained = base(ids).logits
    adapted = PeftModel.from_pretrained(base, tmp_path / "adapter")(ids).logits
    assert_same(AutoModelForCausalLM.from_pretrained(tmp_path / "merged")(ids).logits, adapted)
    assert (adapted - untrained).abs().max() > 0.01


@pytest.mark.parametrize("more", ["", "--use_peft --apply_chat_template"])
def test_the_report_is_what_stock_lm_eval_gives_for_the_output(flags, tiny, tmp_path, capsys, more):
    assert main(flags(f"{more} --report --logging_steps 2 --learning_rate 0.003")) == 0
    out = tmp_path / "out"
    record = RunFolder(out).record()
    arguments = {"pretrained": tiny("gpt2"), "peft": str(out)} if more else {"pretrained": str(out)}
    metadata = {"concepts": str(tmp_path / "rows.jsonl")}
    stock, _, _ = evaluate(
        "hf",
        "conceptenrich",
        metadata,
        model_args=arguments,
        device="cpu",
        batch_size=32,
        apply_chat_template=bool(more),
    )
    for name in ("auc", "auc_old", "auc_hard"):
        assert record["after"][name] == pytest.approx(stock[name], abs=1e-3)
    assert record["after"]["definition_perplexity"] < record["before"]["definition_perplexity"]
    card, entry = (out / "README.md").read_text(), record["log"][0]
    assert f"{record['after']['auc']:.3f}" in capsys.readouterr().out
    assert all(fact in card for fact in (tiny("gpt2"), record["settings"]["data_sha256"], "mem+ref", "seed: 42"))
    assert entry["loss_mem"] > 0 and entry["loss_ref"] > 0 and "loss_distill" not in entry


def test_training_reads_no_instance(train, jsonl):
    blind = {"instances": ["x"], "old_instances": [], "hard_negatives": []}
    other = jsonl([concept.model_dump() | blind for concept in CONCEPTS[::-1]], "blind.jsonl")
    assert_same(train(DISTILL), train(f"{DISTILL} --concepts {other}", out="blind"), tolerance=0)


@pytest.mark.parametrize("more", ["--explanations self", DISTILL])
def test_training_reads_no_wording_of_the_evaluation(train, tiny, monkeypatch, more):
    """By the tokens that reach the model, the frozen one included."""
    tokenizer, read = AutoTokenizer.from_pretrained(tiny("gpt2")), []
    batch, sample = LanguageModel.batch, LanguageModel.sample

    def noting(method):
        return lambda self, sequences, *rest, **named: read.extend(sequences) or method(self, sequences, *rest, **named)

    monkeypatch.setattr(LanguageModel, "batch", noting(batch))
    monkeypatch.setattr(LanguageModel, "sample", noting(sample))
    train(f"{more} --num_train_epochs 4")
    text = "\n".join(tokenizer.batch_decode(read)).casefold()
    assert all(sense.new.casefold() in text for sense in SENSES)
    for concept in CONCEPTS:
        for style in ("likelihood", "yesno", "defined"):
            asked = prompts.requests(concept.concept, concept.new_definition, concept.instances[0], style, Layout())
            sentences = [sentence for context, _ in asked for sentence in re.split(r"[.?\n] ?", context) if sentence]
            assert not [sentence for sentence in sentences if sentence.casefold() in text]


def test_the_arms_differ_in_their_explanations(train, tmp_path):
    def used(source, seed=0):
        train(f"--explanations {source} --seed {seed} --max_steps 1 --overwrite_output_dir")
        return [
            json.loads(line)["explanation"] for line in (tmp_path / "out/explanations.jsonl").read_text().splitlines()
        ]

    shuffled, given = used("shuffled"), [sense.explanation for sense in SENSES]
    assert sorted(shuffled) == sorted(given) and all(one != other for one, other in zip(shuffled, given, strict=True))
    assert used("self") == used("self") != used("self", seed=1)
    assert_same(train(f"{SGD} --objective mem", out="mem"), train(f"{SGD} --alpha 1", out="alpha"))


def test_another_run_is_never_overwritten_unasked(flags, train, tmp_path, monkeypatch):
    first = train()
    (tmp_path / "out/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="seed is 42 there and 1 here"):
        train("--seed 1")
    with pytest.raises(InputError, match="Cannot load the model"):
        train(f"--overwrite_output_dir --model_name_or_path {tmp_path}")
    with pytest.raises(InputError, match="holds the base model"):
        train(f"--overwrite_output_dir --model_name_or_path {tmp_path / 'out'}")
    with RunFolder(tmp_path / "out").lock(), pytest.raises(InputError, match="Another run is writing"):
        train()
    with monkeypatch.context() as patch:
        patch.setattr(EnrichTrainer, "train", lambda *arguments, **keywords: pytest.fail("it was finished"))
        assert_same(train(), first, tolerance=0)
    (tmp_path / "out/checkpoint-500").mkdir()
    train("--use_peft --overwrite_output_dir")
    assert (tmp_path / "out/checkpoint-500").exists()
    assert (tmp_path / "out/notes.txt").exists() and not (tmp_path / "out/config.json").exists()
    with pytest.raises(InputError, match="holds no run of ours"):
        train("--overwrite_output_dir", out="out/notes.txt")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/model.safetensors").write_text("theirs")
    with pytest.raises(InputError, match="holds no run of ours"):
        train("--overwrite_output_dir", out="theirs")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file() and file.name != ".lock"}


@pytest.mark.parametrize("failure", ["--use_peft --lora_target_modules q_proj", f"{SGD} --learning_rate 3e38"])
def test_an_old_model_stays_if_the_run_that_overwrites_it_fails(flags, train, tmp_path, failure):
    train()
    before = contents(tmp_path / "out")
    assert main(flags(f"--overwrite_output_dir {failure}")) == 2
    assert contents(tmp_path / "out") == before and main(flags()) == 0


def test_a_command_that_failed_at_once_does_not_block_the_folder(flags):
    assert [main(flags(f"--use_peft --lora_target_modules {name}")) for name in ("q_proj", "c_attn")] == [2, 0]


@pytest.mark.parametrize("moves", range(1, 7))
def test_a_kill_while_the_new_model_moves_in_loses_neither(flags, train, tmp_path, monkeypatch, moves):
    train("--use_peft --max_steps 1")
    replace, done = Path.replace, []

    def interrupted(source, target):
        if Path(target).parent == tmp_path / "out" and len(done.append(target) or done) == moves:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        assert main(flags("--overwrite_output_dir --max_steps 1")) == 130
    monkeypatch.setattr(EnrichTrainer, "train", lambda *arguments, **keywords: pytest.fail("it was trained"))
    assert main(flags("--max_steps 1" + (" --overwrite_output_dir" if moves == 1 else ""))) == 0
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "out") and not list((tmp_path / "out").glob("*adapter*"))
    assert not (tmp_path / "out/.replacement").exists()


def test_a_base_model_counts_by_its_content_and_a_saved_one_must_be_whole(flags, tmp_path, capsys):
    command = flags(f"--model_name_or_path {save_tiny('gpt2', tmp_path / 'base')}")
    assert (
        main(command)
        == main([*command, "--model_name_or_path", shutil.copytree(tmp_path / "base", f"{tmp_path}/b")])
        == 0
    )
    weights = tmp_path / "out/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert main(command) == 2 and "model.safetensors has changed" in capsys.readouterr().err
    weights.unlink()
    assert main(command) == 2 and "model.safetensors is gone" in capsys.readouterr().err
    assert main([*command, "--overwrite_output_dir"]) == 0 and weights.exists()
    save_tiny("gpt2", tmp_path / "base", initializer_range=0.1)
    assert main(command) == 2 and "trained on other weights" in capsys.readouterr().err


def test_a_users_file_is_not_replaced_by_one_of_the_models(flags, train, tmp_path, capsys):
    train("--use_peft")
    (tmp_path / "out/config.json").write_text("mine")
    assert main(flags("--overwrite_output_dir")) == 2 and "no run of ours wrote" in capsys.readouterr().err
    assert (tmp_path / "out/config.json").read_text() == "mine" and (tmp_path / "out/adapter_config.json").exists()


@pytest.mark.parametrize(
    ("kept", "file", "size"),
    [
        (1, "checkpoint-4/optimizer.pt", 99),
        (2, "checkpoint-4/model.safetensors", 99),
        (2, "checkpoint-4/scheduler.pt", None),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(train, tmp_path, monkeypatch, capsys, kept, file, size):
    more = f"--num_train_epochs 3 --save_total_limit {kept}"
    step = EnrichTrainer.training_step

    def interrupted(self, *arguments):
        if self.state.global_step == 5:
            raise KeyboardInterrupt
        return step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EnrichTrainer, "training_step", interrupted)
        train(more)
    damaged = tmp_path / "out" / file
    damaged.write_bytes(damaged.read_bytes()[:size]) if size else damaged.unlink()
    assert_same(train(more), train(more, out="whole"), tolerance=0)
    assert f"has no whole {damaged.name}" in capsys.readouterr().err


@pytest.mark.parametrize("steps", [1, 4])
def test_a_loss_that_is_not_finite_stops_the_run(flags, tmp_path, capsys, steps):
    assert main(flags(f"{SGD} --learning_rate 3e38 --warmup_steps 0 --max_steps {steps}")) == 2
    assert "not finite" in capsys.readouterr().err and not (tmp_path / "out/config.json").exists()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--alpha 1.5", "between 0 and 1"),
        ("--merge", "need --use_peft"),
        ("--objective mem --explanations self", "has no L_ref"),
        ("--label_smoothing_factor 0.1", "--label_smoothing_factor is not supported"),
        ("--data_seed 1 --auto_find_batch_size", "--data_seed is not supported"),
        ("--eval_strategy epoch", "--eval_strategy is not supported"),
        ("--lora_r 16", "--lora_r needs --use_peft"),
        ("--distill_weight 10", "--distill_weight needs --objective"),
        ("--save_steps 5", "--save_steps needs --save_strategy steps"),
        ("--model_revision v2 --optim_args a=1", "--optim_args needs"),
        ("--gradient_accumulation_steps 0", "--gradient_accumulation_steps must be above 0"),
        ("--use_peft --lora_alpha 0", "--lora_alpha must be above 0"),
        ("--lr_scheduler_type cosine_with_min_lr", "--lr_scheduler_kwargs: "),
        ("--report_to wandb", "--report_to: "),
        ("--cuda_graph", "needs a CUDA device"),
        ("--learning_rat 1", "Did you mean learning_rate?"),
        ("--use_peft --lora_target_modules c_attn q_proj", "no layer q_proj. Its linear layers are c_attn"),
        ("--use_peft --lora_target_modules mlp", "--lora_target_modules: "),
        ("--config missing.yaml", "cannot be read"),
        ("--concepts {bare}", "'c' has none"),
        ("--concepts {long} --objective mem", "longer than the model's 1024 tokens"),
    ],
)
def test_bad_settings_are_refused(flags, jsonl, capsys, more, message):
    row = {"concept": "c", "old_definition": "o", "new_definition": "n", "instances": ["x"]}
    files = {"bare": jsonl([row], "bare.jsonl"), "long": jsonl([row | {"new_definition": "n " * 2000}], "long.jsonl")}
    assert main(flags(more.format(**files))) == 2
    assert message in capsys.readouterr().err


def test_recipes_and_config_files(tmp_path):
    assert [parse(f"--config {name} --output_dir out --use_cpu".split()).use_peft for name in RECIPES] == [
        False,
        True,
        True,
    ]
    (tmp_path / "a.yaml").write_text("model_name_or_path: m\noutput_dir: out\nlearning_rate: 3e-5\nalpha: 0.2\n")
    config = parse(f"--config {tmp_path / 'a.yaml'} --alpha 0.7 --use_cpu".split())
    assert (config.learning_rate, config.alpha) == (3e-5, 0.7)
    for line, message in [("alhpa: 0.2", "alhpa is not a setting. Did you mean alpha"), ("seed: 1.5", "seed: .*int")]:
        (tmp_path / "a.yaml").write_text(line)
        with pytest.raises(InputError, match=message):
            parse(f"--config {tmp_path / 'a.yaml'}".split())
    (tmp_path / "a.yaml").write_text("{use_peft: yes, lora_target_modules: c_attn, save_strategy: no, report: no}")
    config = parse(f"--config {tmp_path / 'a.yaml'} --model_name_or_path m --output_dir out --use_cpu".split())
    assert (config.lora_target_modules, config.save_strategy, config.report) == (["c_attn"], "no", False)


@pytest.mark.parametrize("device", ["--use_cpu", pytest.param("", marks=cuda)])
def test_qlora_learns_and_merges(flags, device):
    pytest.importorskip("bitsandbytes")
    for out, more in [("adapter", "--gradient_checkpointing"), ("merged", "--merge")]:
        more += " --use_peft --load_in_4bit --report --num_train_epochs 4 --learning_rate 0.005"
        record = enrich(parse(flags(more, "qwen2", out, device)))
        assert record["after"]["definition_perplexity"] < 0.8 * record["before"]["definition_perplexity"]


@cuda
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("more", [DISTILL, "--use_peft"])
def test_a_cuda_graph_equals_plain_steps(flags, train, architecture, more):
    config = parse(flags("--cuda_graph", architecture, device=""))
    assert config.bf16 == (architecture != "gpt2") and make_trainer(open_model(config), config, SENSES)._graph_sizes
    more += f" {SGD} --bf16 false"
    assert_same(train(f"{more} --cuda_graph", architecture, device=""), train(more, architecture, "plain", device=""))


@pytest.mark.parametrize("device", ["--use_cpu --bf16", *(pytest.param(d, marks=cuda) for d in ("", "--fp16"))])
@pytest.mark.parametrize("more", [f"{DISTILL} --distill_weight 0.1", "--use_peft --merge --gradient_checkpointing"])
def test_mixed_precision_learns(flags, more, device):
    record = enrich(parse(flags(f"{more} --report --num_train_epochs 8 --learning_rate 0.003", "llama", device=device)))
    assert record["after"]["definition_perplexity"] < 0.8 * record["before"]["definition_perplexity"]


@cuda
@pytest.mark.parametrize(("version", "more"), [(2, DISTILL), (2, "--use_peft"), (1, DISTILL)])
def test_fsdp_equals_a_plain_run(flags, train, tiny_encoder, tmp_path, version, more):
    script = tmp_path / "with_tiny_encoder.py"
    script.write_text(
        f"import ce_runtime.encoder\nce_runtime.encoder.ENCODER = {tiny_encoder!r}\n"
        "from trainers.enrich.__main__ import main\nraise SystemExit(main())"
    )
    more += f" {SGD} --bf16 false"
    reshard = "true" if version == 2 else "FULL_SHARD"
    launch = (
        f"-m accelerate.commands.launch --num_processes {torch.cuda.device_count()} --main_process_ip 127.0.0.1 "
        f"--use_fsdp --fsdp_version {version} --fsdp_auto_wrap_policy TRANSFORMER_BASED_WRAP "
        f"--fsdp_reshard_after_forward {reshard} --fsdp_state_dict_type FULL_STATE_DICT {script}"
    )
    sharded = flags(f"{more} --report", "llama", "sharded", device="")
    subprocess.run([sys.executable, *launch.split(), *sharded], check=True)
    plain = train(f"{more} --gradient_accumulation_steps {torch.cuda.device_count()}", "llama", device="")
    assert_same(weights(tmp_path / "sharded"), plain)
