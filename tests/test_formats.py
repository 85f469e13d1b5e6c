import ast
import json

import pytest
from conftest import Scripted, evaluate
from hypothesis import given
from hypothesis import strategies as st

from ce_tasks.errors import InputError
from ce_tasks.sememe import breakdowns, hownet, kdml, metrics
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.inventory import Inventory
from ce_tasks.sememe.records import Term
from ce_tasks.sememe.tree import Node, Tree
from lm_eval_concepts.cli import main

GOLD = "{place|地方:RelateTo={burn|焚烧},modifier={primary|主}}"
F1S = ("triple_f1", "sememe_f1", "relation_f1", "first_f1")


@st.composite
def trees(draw):
    labels = st.sampled_from(["a|甲", "b c|乙", "St. John's|丙", "root", "~", "none", "children"])
    roles = st.sampled_from(["none", "agent", "role"])
    size = draw(st.integers(0, 9))
    return Tree(
        (Node(draw(labels)), *(Node(draw(labels), draw(roles), draw(st.integers(0, at))) for at in range(size)))
    )


def read(name, text):
    tree, well_formed = FORMATS[name].read(text, str)
    return kdml.write(tree), well_formed


@given(trees())
def test_every_format_gives_back_the_tree_even_inside_prose(tree):
    for name, (_, write, _) in FORMATS.items():
        for text in (write(tree), f"Root: x\nSo {{maybe [this <one\nTree:\n```\n{write(tree)}\n```\nDone."):
            assert read(name, text) == (kdml.write(tree), True)
    pretty = json.dumps(json.loads(FORMATS["json"].write(tree)), indent=2)
    assert (
        read("json", pretty)
        == read("list", repr(ast.literal_eval(FORMATS["list"].write(tree))))
        == (kdml.write(tree), True)
    )


@given(st.text(alphabet="{}[]<>:,=\"'\\\n a0|", max_size=40))
def test_any_text_can_be_scored(text):
    for name in FORMATS:
        assert all(
            0 <= top <= bottom
            for top, bottom in metrics.score(text, kdml.parse(GOLD), Inventory([]), (), name).fractions.values()
        )


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        (
            "quintuple",
            "<0,place|地方,none,-1,root>,<1,burn|燃烧,RelateTo,0,place|地方>,<1,big|大,modifier,0,place|地方>,<3,fire|火,content,1,burn|焚烧>",
        ),
        ("kdml", "{place|地方：RelateTo={burn|燃烧}，modifier={big|大},content {fire|火:agent={human|人}}}"),
        (
            "list",
            "[place|地方, ['RelateTo', 'burn|燃烧'], [\"modifier\", \"big|大\"], ['fire|火', ['agent', 'human|人']]]",
        ),
        (
            "json",
            '{"sememe": "place|地方", "children": [{"sememe": "burn|燃烧", "role": "RelateTo"}, '
            '{"role": "modifier", "sememe": "big|大"}, {"role": "content", "children": [{"sememe": "human|人"}]}]}',
        ),
    ],
)
def test_the_worked_example_in_each_format(name, answer):
    golds = kdml.parse(GOLD)
    earlier = FORMATS[name].write(kdml.parse("{tool|用具}")[0])
    summary = metrics.summarise(
        [metrics.score(f"{earlier} No: {answer}", golds, Inventory.of(golds), (), name).fractions]
    )
    assert [summary[f1] for f1 in F1S] == pytest.approx([1 / 2, 2 / 3, 1, 1])
    assert (summary["first_f1_raw"], summary["well_formed"], summary["parsed"]) == (0, 0, 1)


@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_answer_keeps_its_whole_parts(name):
    text = FORMATS[name].write(kdml.parse(GOLD)[0])
    assert read(name, text[: text.index("primary") + 3]) == ("{place|地方:RelateTo={burn|焚烧}}", False)


@pytest.mark.parametrize("name", FORMATS)
def test_depth_overflows_nothing(name):
    deep = Tree(tuple(Node("a", "r" if at else "none", at - 1) for at in range(2000)))
    assert FORMATS[name].read(FORMATS[name].write(deep), str) == (deep, True)


def test_kdml_as_hownet_writes_it():
    text = '{able|能:scope={read|读}{write|写},{~},belong="Canada|加拿大""US|美国"}'
    assert read("kdml", text) == (kdml.write(kdml.parse(text)[0]), True)


def test_every_hownet_row_is_the_same_tree_in_all_formats(third_party_data):
    for text in {text for _, text in hownet.rows()}:
        for tree in kdml.parse(text):
            assert {read(name, write(tree)) for name, (_, write, _) in FORMATS.items()} == {(kdml.write(tree), True)}
        assert read("kdml", text)[0] in map(kdml.write, kdml.parse(text))


def test_the_tasks_differ_in_format_alone(jsonl, capsys):
    scores = []
    for name in FORMATS:
        scored, samples, _ = evaluate("ce-baseline", f"sememe_{name}", limit=40)
        assert (
            FORMATS[name].write(kdml.parse(samples[0]["doc"]["examples"][0]["tree"])[0])
            in samples[0]["arguments"][0][0]
        )
        scores.append({key: value for key, value in scored.items() if "f1" in key})
        answers = jsonl([{"id": one["doc"]["id"], "output": one["filtered_resps"][0]} for one in samples])
        assert main(["score", "bundled", answers, "--format", name]) == 0
        assert json.loads(capsys.readouterr().out)["well_formed"] == 0.1
    assert scores == [scores[0]] * 4 and scores[0]["triple_f1"] > 0


def term(name, tree="{a}", **more):
    return Term(term=name, definition="something", tree=tree, **more)


def test_a_tree_is_seen_if_a_term_of_another_name_has_it():
    pool = [term("one", "{a:r={b},s={c}}"), term("Two", "{d}")]
    items = [term("new", "{x};{a:s={c},r={b}}"), term("two", "{d}"), term("other", "{a:r={b}}", domain="Seen")]
    assert [own[:-1] for own in breakdowns.groups(items, pool)] == [["seen"], ["unseen"], ["seen_", "unseen"]]


def test_deciles_run_from_the_most_popular_and_keep_ties_together():
    def deciles(items):
        return [int(own[-1][-2:]) for own in breakdowns.groups(items, [])]

    assert deciles([term(str(at), popularity=-at) for at in range(20)]) == [1 + at // 2 for at in range(20)]
    assert deciles([term("a", popularity=value) for value in (9, 5, 5, 1)]) == [2, 6, 6, 9]
    assert (
        deciles([term(name) for name in ("turret lathe", "water")]) == deciles([term("转塔车床"), term("水")]) == [8, 3]
    )
    with pytest.raises(InputError, match="'b' has none"):
        deciles([term("a", popularity=1), term("b")])


def test_breakdowns_share_out_the_terms():
    _, samples, _ = evaluate(Scripted(), "sememe_quintuple")
    counts = {name: sum(bool(one.get(f"first_f1_{name}")) for one in samples) for name in breakdowns.COMMON}
    assert counts.pop("seen") + counts.pop("unseen") == sum(counts.values()) == 400
    assert all(35 <= count <= 45 for count in counts.values())
