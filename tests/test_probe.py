import json
import shutil

import pytest
import torch
from conftest import evaluate
from tiny import save_adapter, save_tiny
from transformers import AutoModel, AutoTokenizer

from ce_adapters.probe import ProbeModel
from ce_tasks.errors import InputError
from ce_tasks.metaphor import corpus
from trainers.probe import head
from trainers.probe.__main__ import main
from trainers.probe.features import FrozenModel, blocks
from trainers.probe.probe import Probe


@pytest.fixture
def model(tmp_path, small_vua, monkeypatch):
    monkeypatch.setattr(head, "_BATCH", 32)
    monkeypatch.setattr("trainers.probe.probe._MEMBERS", 1)
    return save_tiny("gpt2", tmp_path / "model")


@pytest.fixture
def fits(monkeypatch):
    calls, real = [], Probe._train
    monkeypatch.setattr(Probe, "_train", lambda probe: calls.append(probe) or real(probe))
    return calls


@pytest.mark.parametrize("architecture", ["gpt2", "bert", "t5"])
def test_the_probe_learns_a_rule_that_needs_the_words_after_the_target(model, tmp_path, architecture):
    probe = ProbeModel(save_tiny(architecture, tmp_path / architecture, num_hidden_layers=4))
    metrics, _, result = evaluate(probe, "vua_verb")
    assert metrics["auc"] > 0.85 and metrics["f1"] > 0.6
    aucs = result["config"]["probe"]["dev_auc_by_layer"]
    assert list(aucs) == ["1", "2", "3"] and aucs[str(result["config"]["probe"]["layer"])] == max(aucs.values())
    assert evaluate(probe, "vua_verb_gen")[0]["f1"] == metrics["f1"]


def test_features_are_the_models_states_at_the_right_tokens(tmp_path):
    folder = save_tiny("llama", tmp_path, num_hidden_layers=3)
    words = ("Prices", "skyrocketed", "£697m", "in", "May", ".", "Oh")
    frozen = FrozenModel(folder, None, "main", "float32", torch.device("cpu"))
    features = frozen.features({("Short",): [0], words: [1, 6], words * 2: [0]}, blocks(2))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ends = [len(tokenizer.encode("".join(f" {word}" for word in words[: at + 1]))) for at in range(7)]
    tokens = torch.tensor([[0, *tokenizer.encode(" " + " ".join(words))]])
    states = AutoModel.from_pretrained(folder)(tokens, output_hidden_states=True).hidden_states
    expected = [states[1][0, ends[0] + 1 : ends[1] + 1].mean(0), states[1][0, ends[1]], states[2][0, ends[1]]]
    for block, row in zip(blocks(2), [*expected, states[2][0, ends[2:6]].mean(0)], strict=True):
        torch.testing.assert_close(features[block][1].float(), row, rtol=0.01, atol=1e-4)
    assert torch.equal(features["next", 2][2], features["end", 2][2])


def test_a_fit_is_reused_until_the_model_or_adapter_changes(model, tmp_path, fits):
    def scores(**arguments):
        return [sample["resps"] for sample in evaluate("ce-probe", "vua_verb", model_args=arguments)[1]]

    first = scores(pretrained=model)
    assert scores(pretrained=model) == first and len(fits) == 1
    fits[0].cache_path.write_bytes(fits[0].cache_path.read_bytes()[:999])
    assert scores(pretrained=model) == first and len(fits) == 2
    assert scores(pretrained=model, peft=save_adapter(model, tmp_path / "adapter")) != first and len(fits) == 3
    save_tiny("gpt2", model, initializer_range=0.1)
    assert scores(pretrained=model) != first and len(fits) == 4


def test_fitting_reads_no_test_file_and_the_dev_head_no_dev_label(model, small_vua, monkeypatch):
    shutil.rmtree(small_vua / corpus.TEXTS["test"].repository)
    monkeypatch.delitem(corpus.TEXTS, "test")
    sizes, real = [], head.fit
    monkeypatch.setattr(head, "fit", lambda *arguments: sizes.append(len(arguments[1])) or real(*arguments))
    assert set(Probe(model).fit.heads) == {"dev", "test"}
    assert sizes == [25 * 120, 40 * 120]


def test_scrambled_labels_change_no_score(model):
    probe = ProbeModel(model)
    asked, real = [], probe.log_odds
    probe.log_odds = lambda requests: asked.extend(requests) or real(requests)
    evaluate(probe, "vua_allpos")
    before = real(asked)
    assert len(set(before)) > 1
    for request in asked:
        request.doc["targets"] = [{"position": target["position"]} for target in request.doc["targets"]]
    assert ProbeModel(model).log_odds(asked) == pytest.approx(before, abs=1e-5)


def test_the_command_line_saves_a_probe_that_serves_its_model_alone(model, tmp_path, capsys, fits):
    (tmp_path / "probe.yaml").write_text(f"model_name_or_path: {model}\nseed: 3\n")
    assert main(["--config", str(tmp_path / "probe.yaml"), "--output_dir", str(tmp_path / "out")]) == 0
    assert json.loads(capsys.readouterr().out)["seed"] == 3
    shutil.rmtree(tmp_path / "derived")
    assert evaluate(ProbeModel(model, probe=str(tmp_path / "out")), "vua_verb")[2]["config"]["probe"]["seed"] == 3
    assert len(fits) == 1
    with pytest.raises(InputError, match="fitted on another model"):
        evaluate(ProbeModel(save_tiny("llama", tmp_path / "other"), probe=str(tmp_path / "out")), "vua_verb")


def test_misuse_is_refused(model, tmp_path, capsys):
    with pytest.raises(InputError, match="runs the vua tasks, not conceptenrich"):
        evaluate(ProbeModel(model), "conceptenrich", limit=1)
    with pytest.raises(InputError, match="takes no --use_cache"):
        evaluate(ProbeModel(model), "vua_verb", use_cache=str(tmp_path / "cache"))
    with pytest.raises(InputError, match="adapter is not one of its arguments"):
        ProbeModel(model, adapter="x")
    assert main([]) == main(["--model_name_or_path", str(tmp_path)]) == 2
    assert "Cannot load the model" in capsys.readouterr().err


def test_the_threshold_is_where_f1_peaks():
    scores = torch.randn(20000, generator=torch.manual_seed(0))
    assert head.best_threshold(scores, scores > 0.75) == pytest.approx(0.75, abs=0.06)
