import pytest
from conftest import Scripted, answers, evaluate
from lm_eval.models.huggingface import HFLM
from tiny import save_tiny

from ce_adapters.hf import FastHF
from ce_tasks.errors import InputError
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.records import Glossary

OPTIONS = {"constrained": True, "examples": "fixed"}
TERMS = [
    {"term": "saw", "definition": "a tool", "tree": "{tool|用具:{cut|切削:instrument={~}}}", "split": "pool"},
    {"term": "sawyer", "definition": "one who saws", "tree": "{human|人:{cut|切削:agent={~}}}", "split": "pool"},
    *(
        {"term": name, "definition": name * 3, "tree": "{secret|秘:host={x|某}}", "split": "test"}
        for name in "abcdefgh"
    ),
]


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """A random model, which can write a tree only if the grammar makes it."""
    return FastHF(save_tiny("llama", tmp_path_factory.mktemp("noise")), device="cpu", max_length=4096)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("cot", [False, True])
def test_every_finished_answer_is_a_tree_of_the_pools_parts(noise, jsonl, name, cot):
    options = OPTIONS | {"terms": jsonl(TERMS), "cot": cot}
    _, samples, result = evaluate(noise, f"sememe_{name}", options, gen_kwargs={"max_gen_toks": 900})
    finished = [FORMATS[name].read(one["filtered_resps"][0], str) for one in samples]
    assert all(answer.well_formed for answer in finished)
    nodes = [node for answer in finished for node in answer.tree.nodes]
    assert {node.label for node in nodes} <= {"tool|用具", "human|人", "cut|切削", "~", "$", "?"}
    assert {node.role for node in nodes} <= {"none", "instrument", "agent"}
    assert len(nodes) <= 3 * len(finished)
    assert result["configs"][f"sememe_{name}"]["metadata"]["constrained"] is True
    assert "secret" not in str(samples[0]["arguments"])


@pytest.mark.parametrize(
    ("task", "language"), [*((f"sememe_{name}", "en") for name in FORMATS), ("sememe_quintuple", "zh")]
)
def test_the_grammar_admits_the_pools_own_answers(noise, task, language):
    from ce_runtime.engine.constraint import matcher_factory
    from ce_tasks.sememe.grammar import grammar
    from ce_tasks.sememe.prompts import Prompt

    prompt, pool = Prompt(language, format=task.removeprefix("sememe_")), Glossary.bundled().pool()
    rules, new_matcher = grammar(prompt, [term.golds[0] for term in pool]), matcher_factory(noise.tokenizer, 1000, {0})
    for term in pool:
        tokens = [*noise.tok_encode(f" {prompt.answer(term)}\n"), 0]
        assert new_matcher(rules).validate_tokens(tokens) == len(tokens), term.tree


def test_the_stock_path_applies_it_too(tmp_path, jsonl):
    model = FastHF(save_tiny("llama", tmp_path), device="cpu", max_length=4096)
    settings = {
        "metadata": OPTIONS | {"terms": jsonl(TERMS), "cot": False},
        "limit": 3,
        "gen_kwargs": {"max_gen_toks": 60},
    }
    quick = answers(model, "sememe_quintuple", **settings)
    engine_tokens = model.network.tokens_run
    model.model.register_forward_hook(lambda *_: None)
    assert answers(model, "sememe_quintuple", **settings) == quick and all("<0," in one for one in quick)
    assert model.network.tokens_run == engine_tokens > 0


def test_two_grammars_in_one_run_stay_apart(noise, jsonl):
    import lm_eval
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_defaults=False, metadata=OPTIONS | {"terms": jsonl(TERMS), "cot": False})
    tasks = ["sememe_kdml", "sememe_list"]
    run = lm_eval.simple_evaluate(
        noise, tasks=tasks, task_manager=manager, limit=2, gen_kwargs={"max_gen_toks": 9}, predict_only=True
    )
    assert [{one["filtered_resps"][0].strip()[0] for one in run["samples"][task]} for task in tasks] == [{"{"}, {"["}]


def test_a_back_end_that_cannot_apply_it_is_refused(tiny_gpt2, noise, jsonl):
    for model in (Scripted(lambda request: "Hello"), "ce-baseline", HFLM(tiny_gpt2, device="cpu")):
        with pytest.raises(InputError, match="This back end cannot apply it"):
            evaluate(model, "sememe_quintuple", OPTIONS, limit=1)
    with pytest.raises(InputError, match="may not come from the scored trees"):
        evaluate(noise, "sememe_quintuple", OPTIONS | {"terms": jsonl([row | {"split": None} for row in TERMS])})
