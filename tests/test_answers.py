"""Reading what chat and reasoning models write."""

import json
import math
import re

import pytest
from conftest import Scripted, evaluate
from hypothesis import given
from hypothesis import strategies as st

from ce_tasks.concepts.records import read_concepts
from ce_tasks.errors import InputError
from ce_tasks.harness import yesno
from ce_tasks.sememe import cues, kdml, metrics
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.inventory import Inventory
from ce_tasks.sememe.records import Glossary
from ce_tasks.sememe.tree import Node, Tree
from lm_eval_concepts.cli import main

[GOLD] = kdml.parse("{place|地方:RelateTo={burn|焚烧},modifier={primary|主}}")
[LARGER] = kdml.parse("{tool|用具:a={b|乙},c={d|丁},e={f|己}}")
ROOT, BURN, PRIMARY = re.findall("<.*?>", FORMATS["quintuple"].write(GOLD))
BEFORE = [
    "",
    "Sure! Here is the tree:\n\n",
    "Let's think step by step [1]. A set such as {{a, b}} has x < y, and it's \"odd\".\n\n",
    "**Root:** {label}\n**Sememes:** [{label}]\n\nSo the tree is ",
    "The root is {root}, since that is the category. In full: ",
    "<think>\nPerhaps {larger}? {cue} {larger}\nNo.\n</think>\n\n",
    "Perhaps {larger}.\n</think>",
    "A first try: {larger}\n\nThat has too much.\n\n**{cue}** ",
    "Next term: a thing\nDefinition: what it is\nAnswer: Root: {label}\n{cue} ",
    "好的，义原树如下：\n",
]
AROUND = ["{}", "`{}`", "**{}**", "```\n{}\n```", "```json\n{}\n```", "$\\boxed{{{}}}$", '{{"tree": {}}}']
AFTER = [
    "",
    ".",
    "\n\nExplanation: {root} is the root, since that is what the term names.",
    "\n\nHere {last} says what it is for; see [HowNet](https://example.org) and [2].",
    "\n\n### Notes\n- {root}: the category\n- {last}: a detail\n\nHope that helps!",
    "\n\n其中 {last} 表示用途。",
    "\n\nNext term: another\nDefinition: more\nAnswer: {cue} {larger}",
]


def read(name, text):
    return kdml.write(FORMATS[name].read(text).tree)


@given(st.sampled_from(Glossary.bundled().terms), *map(st.sampled_from, (BEFORE, AROUND, AFTER)))
def test_a_gold_tree_comes_back_from_prose_in_every_format(term, before, around, after):
    gold = term.golds[0]
    for name, (_, write, _) in FORMATS.items():
        root = write(Tree(gold.nodes[:1]))
        last = write(Tree((Node(gold.nodes[-1].label),)))
        if name == "quintuple":
            last = re.findall("<.*?>", write(gold))[-1]
        words = {"label": gold.nodes[0].label, "root": root, "last": last, "larger": write(LARGER)}
        words["cue"] = cues.TREE[name]["en"]
        text = before.format(**words) + around.format(write(gold)) + after.format(**words)
        assert FORMATS[name].read(text) == (kdml.parse(kdml.write(gold))[0], True), text


@pytest.mark.parametrize(
    "text",
    [
        f"1. {ROOT} - the category\n2. {BURN} - what happens there\n3. {PRIMARY}",
        f"Root: {ROOT}\n\nChildren:\n- {BURN}\n- {PRIMARY}",
        f"The root is {ROOT}, with the children {BURN} and {PRIMARY}.",
        f"{ROOT},{BURN},{PRIMARY}\n\n- {BURN} means burning\n- {PRIMARY} means main",
        f"{ROOT}\n{BURN}\n{PRIMARY}\nI left out <1,big|大,modifier,0,place|地方>, which is not needed.",
        f"{ROOT},{BURN},{PRIMARY}\n\nAn explanation of the quintuples: {ROOT} is the root.",
        f"{ROOT}，{BURN}、{PRIMARY}".translate(str.maketrans("<>|,01-", "＜＞｜，０１－")),
        f"{ROOT},{BURN},{PRIMARY}".replace("|", "\\|").replace("<", "&lt;").replace(">", "&gt;"),
        f"Root:\n{ROOT}\n\nChildren:\n{BURN}\n\n**Depth 1, more:**\n{PRIMARY}".replace("-1", "–1"),
        f"{ROOT}\n{BURN}\n\n# other children\n{PRIMARY}",
        json.dumps({"quintuples": f"{ROOT}\n{BURN}\n{PRIMARY}"}),
    ],
)
def test_quintuples_as_chat_models_lay_them_out(text):
    assert FORMATS["quintuple"].read(text) == (GOLD, True)


@pytest.mark.parametrize("name", FORMATS)
def test_which_tree_is_the_answer(name):
    root = FORMATS[name].write(Tree(GOLD.nodes[:1]))
    gold, larger, equal = map(FORMATS[name].write, (GOLD, LARGER, Tree(LARGER.nodes[:3])))
    english, chinese = cues.TREE[name].values()
    for text in [
        f"{equal}\nOr rather:\n{gold}",
        f"{english} {larger}\nWait.\n{english} {gold}\nOne could also write {larger}",
        f"{larger}\n{chinese.replace(':', '：')}{gold}",
        f"{larger}\n\n## {english[:-1]}\n\n{gold}",
        f"{larger} is too much. Final answer: {gold}, and not {larger}",
        f"{english} {gold}\n\nFinal answer: the tree above, whose root is {root}.",
        f"### {english[:-1]}\nThe root is {root}. Adding the children gives\n\n{gold}",
        f"{larger}\n\nFinal answer: The tree is {gold}",
        json.dumps({"term": "furnace", "tree": gold}),
    ]:
        assert read(name, text) == kdml.write(GOLD), text
    assert read(name, f"{gold}\nOr rather:\n{larger}") == kdml.write(LARGER)
    assert read(name, f"Perhaps {gold}.\n{english} I cannot tell.") == ""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("kdml", "{\r\n  place|地方:\r\n  RelateTo={\n    burn|焚烧\n  },\n\n  modifier={primary|主}\n}"),
        (
            "list",
            '[\n  "place|地方", # the root\n  // why\n  ["RelateTo", "burn|焚烧"],\n\n["modifier", "primary|主"]\n]',
        ),
    ],
)
def test_a_tree_that_is_laid_out_as_code(name, text):
    assert FORMATS[name].read(text) == (GOLD, True)


def test_a_cut_text_has_not_reached_its_conclusion():
    assert [yesno.read(text, cut=True) for text in ("Hmm. Yes, I recall it. But", "Yes, because it")] == [None, True]


def test_the_prompts_own_pattern_is_no_answer():
    assert read("kdml", "{a|甲}, in the form {root:role={child},role={child:role={grandchild}}}") == "{a|甲}"


@pytest.mark.parametrize(
    "text",
    [
        "<think>maybe {}? No, that is wrong.</think>\nI cannot tell.",
        "<think>It could be {}",
        "maybe {}</think>",
        "[THINK]{}[/THINK]",
        "<think>a</think><thinking>{}",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>Sorry.",
        "analysisWe need {}assistantfinalSorry.",
    ],
)
def test_thinking_is_never_the_answer(text):
    assert [read(name, text.format(own.write(GOLD))) for name, own in FORMATS.items()] == [""] * 4
    assert yesno.read(text.format("Answer: Yes.")) is None


def test_case_is_repaired_and_only_the_raw_score_minds_it():
    text = "{Place:relateTo={BURN},Modifier={primary|主}}"
    fractions = metrics.score(text, [GOLD], Inventory.of([GOLD]), format="kdml").fractions
    assert (fractions["triple_f1"], fractions["triple_f1_raw"]) == ((4, 4), (0, 4))


def test_the_score_command_reads_as_the_tasks_do(jsonl, capsys):
    terms = jsonl([{"term": name, "definition": "a place", "tree": kdml.write(GOLD)} for name in "ab"], "terms.jsonl")
    tree = f"{ROOT},{BURN},{PRIMARY}"
    rows = [
        {"id": "a", "output": f"{tree}\n\nExplanation: {ROOT} is the root."},
        {"id": "b", "output": f"<think>{tree}"},
    ]
    assert main(["score", terms, jsonl(rows)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["triple_f1"], printed["parsed"], printed["hit_token_limit"]) == (2 / 3, 0.5, 0.5)


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        *((True, text) for text in ["Yes indeed", "The answer is Yes", "Final answer: Yes", r"\boxed{\text{Yes}}"]),
        *(
            (True, text)
            for text in ["<think>No.</think>Yes", "是", "是的，它是。", "答案：是", "Ｙｅｓ", "I think yes"]
        ),
        *((True, text) for text in ['{"answer": "yes"}', "<answer>Yes</answer>", "Yes, and no other word fits."]),
        (True, "Heroku has no servers of its own, but it runs apps.\n\n**Yes**"),
        (True, "No, wait. It is a platform, so yes."),
        (True, "You ask for Yes or No. The answer to your question is a clear yes."),
        (True, "Is it a cloud? Yes. There is no doubt."),
        *((False, text) for text in ["No he is not", "No Heroku isn't one", "否", "不是。", "不，它是公司", "No, no."]),
        *((False, text) for text in ["Answer (Yes/No): No", "**Answer:**\n\nNo", "Yes at first sight. Answer: No"]),
        *((True, text) for text in ["Based on the context, yes.", "The answer should be Yes.", "答案是肯定的。"]),
        *((False, text) for text in ["The answer in this case is No.", "答案是“否”。", "In this context, no."]),
        (True, 'The answer to the question "Is Heroku an example of a cloud?" is Yes.'),
        (True, "- Can prices climb? No.\n- Is there a more basic meaning? Yes.\n\nYes"),
        (True, "Yes. Ideas are abstract, so no physical object is involved and the meaning is not literal."),
        (True, "Yes, it is. There is actually no way for prices to climb."),
        (True, "是的。价格不能攀爬，因此不是字面意义。"),
        (True, 'Yes, in "she could not say no", the verb is metaphorical.'),
        (False, "No. In other contexts, such as computing, the answer would be yes."),
        (False, "No. Some people might say yes, but it is a platform."),
        *((None, text) for text in ["Yes / No", "Yes\nNo", "A) Yes B) No", "Yes and no", "Yes? No?", "是否", "不确定"]),
        *((None, text) for text in ["No one knows", "No idea, I am not sure", "对不起", "There is no answer"]),
        *((None, text) for text in ["The answer is no longer known", "I cannot say yes or no", "它是一个词", "否则"]),
    ],
)
def test_yes_and_no(answer, text):
    assert yesno.read(text) is answer


def test_an_answer_to_a_question_that_the_model_invented_does_not_count(small_vua):
    def answered(task, reply):
        metrics, _, _ = evaluate(Scripted(reply), task, limit=2)
        return metrics["answered"], metrics["f1"] > 0

    further = "\n\nIs Paris an example of a city? Answer Yes or No.\nAnswer: No"
    assert answered("conceptenrich_gen", lambda request: f" Yes{further}") == (1, True)
    assert answered("conceptenrich_gen", lambda request: further) == (0, False)
    assert answered("conceptenrich_gen", lambda request: f"{request.args[0]} Yes") == (1, True)
    assert answered("vua_verb_gen", lambda request: "\nSentence: We ran\nIs this a metaphor: ran? Yes") == (0, False)


@pytest.mark.parametrize(("task", "chat"), [("conceptenrich_gen", False), ("sememe_kdml", True)])
def test_no_stop_string_fires_inside_thinking(task, chat):
    def obedient(request):
        text = "<think>Hm.\nAnswer: No\nNext term: x</think>Yes, {tool|用具}"
        return re.split("|".join(map(re.escape, request.args[1]["until"])), text)[0]

    metrics, _, _ = evaluate(Scripted(obedient), task, limit=2, apply_chat_template=chat)
    assert metrics.get("answered", metrics.get("parsed")) == 1


@pytest.mark.parametrize("task", ["conceptenrich_gen", "vua_verb_gen", "sememe_kdml"])
def test_cut_thinking_counts_and_fails_the_run_if_it_is_most(task, small_vua):
    def thinking(every):
        return Scripted(lambda request: "Yes {a}" if request.doc_id % every else "<think>Yes {a}")

    metrics, _, _ = evaluate(thinking(4), task, limit=4)
    assert metrics["hit_token_limit"] == 1 - metrics.get("answered", metrics.get("parsed")) == 0.25
    with pytest.raises(InputError, match="Raise max_gen_toks"):
        evaluate(thinking(1), task, limit=4)


class Thinker(Scripted):
    """Its template opens the thinking, as DeepSeek-R1's does."""

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        return super().apply_chat_template(chat_history) + "<think>\n"


def test_thinking_that_the_template_opened(tiny_gpt2):
    def run(text, think_end_token=None):
        model = Thinker(lambda request: text)
        model.think_end_token = think_end_token
        return evaluate(model, "conceptenrich_gen", {"pretrained": tiny_gpt2}, limit=1, apply_chat_template=True)[0]

    assert run("No.</think>Yes")["f1"] == run("Yes", "</think>")["f1"] == 2 / 3
    assert run("Yes" + " hm" * 511, "</think>")["answered"] == 0  # More room would not end a loop.
    wandering = " ".join(concept.explanation for concept in read_concepts()[:30])
    for text, end in [("Yes, I think", None), (f"Yes. {wandering}", "</think>")]:
        with pytest.raises(InputError, match="Raise max_gen_toks"):
            run(text, end)


def test_a_limit_is_blamed_only_where_more_room_could_help(tiny_gpt2):
    def run(text, **flags):
        return evaluate(Scripted(lambda request: text), "sememe_kdml", {"pretrained": tiny_gpt2}, limit=2, **flags)[0]

    prose = " ".join(term.definition for term in Glossary.bundled().terms[:400:12])
    assert run(" again and" * 200, apply_chat_template=True)["hit_token_limit"] == run(prose)["hit_token_limit"] == 1
    for flags in ({"apply_chat_template": True}, {"gen_kwargs": {"max_gen_toks": 20}}):
        with pytest.raises(InputError, match="cut off 2 of 2 answers"):
            run(prose, **flags)


@pytest.mark.parametrize("task", ["conceptenrich", "vua_verb"])
def test_a_score_that_is_no_number_is_counted(task, small_vua):
    metrics, samples, _ = evaluate(Scripted(lambda request: math.nan if request.doc_id == 0 else 1.0), task, limit=4)
    items = [len(sample["filtered_resps"]) for sample in samples]
    assert metrics["answered"] == 1 - items[0] / sum(items)
    assert evaluate(Scripted(lambda request: math.nan), "vua_verb", limit=9)[0]["acc"] == 0
