import csv
import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import openpyxl
import pytest
import torch
from conftest import answers, evaluate
from tiny import save_tiny

from ce_tasks.errors import InputError
from ce_tasks.sememe import kdml
from ce_tasks.sememe.records import Entry, Glossary, Term
from ce_tasks.sememe.tree import Tree
from lm_eval_concepts.cli import main as ce_eval
from lm_eval_concepts.commands.generate import rows as generating
from trainers.tdgm import store
from trainers.tdgm.__main__ import main
from trainers.tdgm.model import FILE, TDGM
from trainers.tdgm.network import Network
from trainers.tdgm.search import Beam
from trainers.tdgm.symbols import Symbols

KINDS = {"tool": "tool|用具", "person": "human|人", "place": "place|地方"}
ACTS = {"cuts": "cut|切削", "burns": "burn|焚烧", "measures": "measure|测量", "stores": "store|保存"}
ROWS = [
    {
        "term": f"{size}{kind}{act}",
        "definition": f"a {size} {kind} that {act} things",
        "tree": f"{{{KINDS[kind]}:{{{ACTS[act]}:agent={{~}}}}}}",
        "split": {"old": "test", "new": "dev"}.get(size, "pool"),
    }
    for size, kind, act in product(["big", "small", "fast", "old", "new"], KINDS, ACTS)
]


@pytest.fixture
def trainings(monkeypatch):
    pools, real = [], TDGM.train.__func__
    monkeypatch.setattr(
        TDGM, "train", classmethod(lambda cls, pool, *rest: pools.append(pool) or real(cls, pool, *rest))
    )
    return pools


def test_every_tree_survives_as_symbols():
    trees = [term.golds[0] for term in Glossary.bundled().terms]
    symbols = Symbols.of(trees)
    allowed = symbols.allowed()
    for tree in trees:
        steps = symbols.steps(tree)
        assert symbols.tree([step.symbol for step in steps]) == tree
        assert all(allowed[step.kind, step.symbol] for step in steps)


def test_it_learns_the_pool_alone_and_only_once(jsonl, trainings):
    namesake = ROWS[0] | {"term": "other", "term_zh": "旧刀"}
    options = {"terms": jsonl([*ROWS[:36], ROWS[36] | {"term_zh": "旧刀"}, *ROWS[37:], namesake]), "examples": "nss"}
    for task in ("sememe_quintuple", "sememe_json"):
        assert evaluate("ce-tdgm", task, options)[0]["triple_f1"] > 0.9
    samples = evaluate("ce-baseline", "sememe_quintuple", options)[1]
    assert [sorted(term.id for term in pool) for pool in trainings] == [sorted(row["term"] for row in ROWS[:36])]
    assert sum(one["doc"]["examples"][0]["tree"] == one["target"] for one in samples) >= 11


def test_the_gold_tree_changes_no_example_and_no_answer(jsonl):
    def run(rows):
        runs = (evaluate(model, "sememe_kdml", {"terms": jsonl(rows)})[1] for model in ("ce-tdgm", "ce-baseline"))
        return [(one["arguments"], one["resps"]) for samples in runs for one in samples]

    assert run(ROWS) == run([row if row["split"] == "pool" else row | {"tree": "{x|某}"} for row in ROWS])


def test_without_splits_no_term_meets_a_model_that_was_trained_on_it(jsonl, monkeypatch):
    met, real = [], TDGM.analyse
    monkeypatch.setattr(
        TDGM, "analyse", lambda model, entries: met.extend(map(model.trained_on, entries)) or real(model, entries)
    )
    samples = evaluate(
        "ce-baseline",
        "sememe_quintuple",
        {"terms": jsonl([row | {"split": None} for row in ROWS[:20]]), "examples": "nss"},
    )[1]
    assert met == [[]] * 20 and all(len(one["doc"]["examples"]) == 5 for one in samples)


@pytest.mark.parametrize("method", ["nss", "random"])
def test_a_limit_gets_the_same_examples_for_less_work(jsonl, monkeypatch, trainings, method):
    rows = [row | {"split": None, "term_zh": f"词{at // 2}"} for at, row in enumerate(ROWS[:20])]
    options = {"terms": jsonl(rows), "examples": method}
    all_samples = evaluate("ce-baseline", "sememe_kdml", options)[1]
    trainings.clear()
    asked, real = [], TDGM.analyse
    monkeypatch.setattr(TDGM, "analyse", lambda model, entries: asked.extend(entries) or real(model, entries))
    limited_samples = evaluate("ce-baseline", "sememe_kdml", options, limit=4)[1]
    assert [one["doc"] for one in limited_samples] == [one["doc"] for one in all_samples[:4]]
    assert (len(asked), trainings) == (4 if method == "nss" else 0, [])


def test_a_saved_model_is_scored_with_no_training_for_examples(jsonl, tmp_path, trainings):
    TDGM.train([Term(**row) for row in ROWS[:12]], "en", store.Settings()).save(tmp_path / FILE)
    metrics = evaluate("ce-tdgm", "sememe_kdml", {"terms": jsonl(ROWS)}, model_args={"pretrained": str(tmp_path)})[0]
    assert (len(trainings), metrics["examples_dropped"], metrics["parsed"]) == (1, 0, 1)


def test_our_gru_step_equals_torchs(monkeypatch):
    torch.manual_seed(0)
    network = Network(torch.nn.ModuleList(), 16, torch.ones(3, 9, dtype=torch.bool))
    inputs, hidden = torch.randn(5, 1, 32), torch.randn(1, 5, 16)
    expected = network.history(inputs, hidden)
    monkeypatch.setattr(network.history, "forward", lambda *_: pytest.fail("A single step must not use torch's GRU"))
    torch.testing.assert_close(network._run_gru(inputs, hidden), expected)


def test_single_steps_give_the_states_of_a_whole_sequence():
    torch.manual_seed(0)
    network = Network(torch.nn.ModuleList(), 16, torch.ones(3, 9, dtype=torch.bool)).eval()
    reading, symbols = network.read([torch.randn(5, 16), torch.randn(3, 16)]), torch.randint(9, (2, 3, 4))
    hidden, all_states = None, network.advance(reading, symbols, symbols.flip(1))[0]
    for at, step in enumerate(symbols.split(1, dim=2)):
        state, hidden = network.advance(reading, step, step.flip(1), hidden)
        torch.testing.assert_close(state[:, :, 0], all_states[:, :, at])


def test_a_result_does_not_depend_on_its_batch_or_on_saving(tmp_path):
    terms = [Term(**row) for row in ROWS]
    model = store.trained(terms[:36], "en")
    model.save(tmp_path / FILE)
    entries = [*terms[30:], Entry(term="云", definition="?")]
    loaded = TDGM.load(tmp_path / FILE)
    for together, [alone] in zip(model.analyse(entries), (loaded.analyse([entry]) for entry in entries), strict=True):
        assert together.tree == alone.tree and together.beam.chances[0] == pytest.approx(
            alone.beam.chances[0], abs=0.01
        )
    neighbours = [term.id for term in model.analyse(entries)[0].neighbours]
    assert neighbours and terms[30].id not in neighbours


def test_the_datastores_count(monkeypatch):
    terms = [Term(**row) for row in ROWS]
    untrained = TDGM.train(terms[:36], "en", replace(store.Settings(), num_train_epochs=1, learning_rate=1e-9))
    right = []
    for share in (0.0, 0.99):
        monkeypatch.setattr("trainers.tdgm.search.NEIGHBOURS_SHARE", share)
        right.append(
            sum(
                one.tree.roots() == term.golds[0].roots()
                for one, term in zip(untrained.analyse(terms[36:]), terms[36:], strict=True)
            )
        )
    assert right[0] <= 12 and right[1] >= 20


def test_the_chosen_tree_is_the_one_that_the_beam_agrees_with():
    trees = [kdml.parse(text)[0] for text in ("{a}", "{a:r={b},s={c}}", "{a:r={b},s={d}}", "{a:r={b}}")]
    beam = Beam(trees, [0.6, 0.1, 0.1, 0.2])
    assert beam.best() == trees[3]
    assert beam.confidence(trees[3]) == pytest.approx(0.6 * 2 / 3 + 0.2 * 4 / 5 + 0.2) and beam.confidence(Tree()) == 0


def test_the_command_line_and_its_model(jsonl, tmp_path, capsys, tiny_encoder):
    terms, out = jsonl(ROWS), tmp_path / "out"
    flags = ["--terms", terms, "--output_dir", str(out), "--model_name_or_path", tiny_encoder, "--trained_layers", "1"]
    assert main(flags) == 0
    assert json.loads(capsys.readouterr().out)["dev_terms"] == 12
    assert main(flags) == main([*flags, "--overwrite_output_dir", "--trained_layers", "9"]) == 2
    run = {"model_args": {"pretrained": str(out)}}
    assert (
        len(answers("ce-tdgm", "sememe_list", metadata={"terms": terms, "examples": "none"} | run["model_args"], **run))
        == 12
    )
    seen = {"terms": jsonl([row | {"split": None} for row in ROWS], "all.jsonl"), "examples": "none"}
    with pytest.raises(InputError, match="it was trained on 'big"):
        evaluate("ce-tdgm", "sememe_list", seen, **run)
    (out / FILE).write_bytes((out / FILE).read_bytes()[:5000])
    with pytest.raises(InputError, match="cannot be read"):
        evaluate("ce-tdgm", "sememe_list", seen, **run)


@pytest.fixture
def drafts(jsonl):
    return jsonl([*ROWS[:36], *({"term": row["term"], "definition": row["definition"]} for row in ROWS[36:48])])


def test_generate_fills_the_empty_rows_and_resumes(drafts, tmp_path, monkeypatch):
    output, asked, real = tmp_path / "trees.jsonl", [], TDGM.analyse

    def interrupted(model, entries):
        asked.append(len(entries))
        if len(asked) == 2:
            raise KeyboardInterrupt
        return real(model, entries)

    monkeypatch.setattr(TDGM, "analyse", interrupted)
    monkeypatch.setitem(generating._AT_ONCE, "tdgm", 5)
    command = ["generate", drafts, "--model", "ce-tdgm", "--output", str(output)]
    assert ce_eval(command) == 130 and not output.exists()
    with (tmp_path / "trees.jsonl.progress").open("a") as journal:
        journal.write('\n{"cut": {"tr')
    assert ce_eval(command) == 0 and asked == [5, 5, 5, 2]
    rows = [json.loads(line) for line in output.read_text(encoding="utf-8").splitlines()]
    assert sum(row["tree"] == gold["tree"] for row, gold in zip(rows, ROWS[36:48], strict=True)) >= 11
    assert all(0 < row["confidence"] <= 1 and len(row["neighbours"]) == 5 for row in rows)
    assert len(Glossary.read(output).terms) == 12 and [path.name for path in tmp_path.glob("trees*")] == ["trees.jsonl"]
    assert ce_eval(command) == ce_eval(["generate", drafts, "--output", drafts, "--overwrite"]) == 2


def test_generate_with_a_language_model(drafts, tmp_path):
    torch.manual_seed(0)
    repeating = save_tiny("llama", tmp_path / "lm", tie_word_embeddings=True, initializer_range=0.02)
    model = ["--model", repeating, "--apply_chat_template"]
    for name, flags in (("free", []), ("held", ["--constrained"])):
        assert ce_eval(["generate", drafts, *model, *flags, "--output", str(tmp_path / f"{name}.jsonl")]) == 0
    free, held = (
        [*map(json.loads, (tmp_path / f"{name}.jsonl").read_bytes().splitlines())] for name in ("free", "held")
    )
    assert {(row["tree"], row["confidence"]) for row in free} == {("", 0)}
    assert all(kdml.parse(row["tree"]) and row["neighbours"] for row in held)


def test_generated_text_stays_text_in_a_spreadsheet(jsonl, tmp_path):
    terms = jsonl([*ROWS[:12], {"term": "=1+1", "definition": '@sum, "of" 数\x0b字'}])
    for name in ("trees.csv", "trees.xlsx"):
        assert ce_eval(["generate", terms, "--output", str(tmp_path / name)]) == 0
    with (tmp_path / "trees.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1][:2] == ["'=1+1", '\'@sum, "of" 数\x0b字']
    cell = openpyxl.load_workbook(tmp_path / "trees.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_generate_replaces_only_its_own_output(drafts, jsonl, tmp_path):
    pool, output = jsonl(ROWS, "pool.jsonl"), str(tmp_path / "trees.csv")
    before = Path(pool).read_bytes()
    assert ce_eval(["generate", drafts, "--pool", pool, "--output", pool, "--overwrite"]) == 2
    assert ce_eval(["generate", drafts, "--output", pool, "--overwrite"]) == 2 and Path(pool).read_bytes() == before
    assert [ce_eval(["generate", drafts, "--output", output, "--overwrite"]) for _ in range(2)] == [0, 0]
    assert ce_eval(["generate", drafts, "--pool", output, "--output", output, "--overwrite"]) == 2
    for ending in ("progress", "lock"):
        (tmp_path / f"{ending}.csv.{ending}").write_text("mine")
        assert ce_eval(["generate", drafts, "--output", str(tmp_path / f"{ending}.csv")]) == 2
        assert (tmp_path / f"{ending}.csv.{ending}").read_text() == "mine"


def test_the_trainer_refuses_idle_flags_and_a_strangers_file(tmp_path, capsys):
    (tmp_path / "tdgm.safetensors").write_text("mine")
    (tmp_path / "a.yaml").write_text("language: english")
    for flags, message in [
        (["--pool", "full"], "--pool needs --terms hownet"),
        (["--config", str(tmp_path / "a.yaml")], "invalid choice: 'english'"),
        (["--output_dir", str(tmp_path), "--overwrite_output_dir"], "another program wrote it"),
    ]:
        assert main(flags) == 2 and message in capsys.readouterr().err
