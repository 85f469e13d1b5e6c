import pytest
from hypothesis import given
from hypothesis import strategies as st

from ce_tasks.errors import InputError
from ce_tasks.sememe import hownet, kdml, metrics, quintuple
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.inventory import Inventory
from ce_tasks.sememe.tree import Node, Tree

PLACE = "{place|地方:RelateTo={burn|焚烧},modifier={primary|主}}"
F1S = ("triple_f1", "sememe_f1", "relation_f1", "first_f1")


@st.composite
def trees(draw):
    labels = st.sampled_from(["a|甲", "b|乙", "New York|纽约", "~", "?", "root", "none"])
    nodes = [Node(draw(labels))]
    for index in range(draw(st.integers(0, 12))):
        nodes.append(Node(draw(labels), draw(st.sampled_from(["none", "agent", "whole"])), draw(st.integers(0, index))))
    return Tree(tuple(nodes))


def shape(tree):
    return [(depth, node.label, node.role) for depth, node in tree.walk()]


def scored(output, gold, inventory=None):
    golds = kdml.parse(gold)
    summary = metrics.summarise([metrics.score(output, golds, inventory or Inventory.of(golds)).fractions])
    return [summary[name] for name in (*F1S, "parsed")]


@given(trees())
def test_both_formats_round_trip(tree):
    assert [shape(parsed) for parsed in kdml.parse(kdml.write(tree))] == [shape(tree)]
    assert shape(FORMATS["quintuple"].read(quintuple.write(tree)).tree) == shape(tree)
    assert scored(quintuple.write(tree), kdml.write(tree)) == [1] * 5


PIECES = st.sampled_from([*'<>{}:,，、=|;"~ \n', "0", "1", "-1", "none", "root", "a|甲", "<0,a|甲,none,-1,root>"])


@given(st.text() | st.lists(PIECES, max_size=60).map("".join))
def test_any_text_is_scored_and_kdml_raises_only_our_error(text):
    assert all(0 <= value <= 1 for value in scored(text, PLACE))
    try:
        parsed = kdml.parse(text)
    except InputError:
        return
    assert all(kdml.parse(kdml.write(tree)) == [tree] for tree in parsed)


def test_the_documented_example():
    answer = (
        "<0,place|地方,none,-1,root>,<1,burn|燃烧,RelateTo,0,place|地方>,"
        "<1,big|大,modifier,0,place|地方>,<3,fire|火,content,1,burn|焚烧>"
    )
    assert scored(answer, PLACE) == pytest.approx([1 / 2, 2 / 3, 1, 1, 1])


@pytest.mark.parametrize(
    ("output", "gold", "expected"),
    [
        ("no tree here", PLACE, [0, 0, 0, 0, 0]),
        ("<0,place|地方,none,-1,root>", PLACE, [0, 1 / 2, 0, 1, 1]),
        ("", "{a|甲}", [1, 0, 1, 0, 0]),
        ("<0,b|乙,none,-1,root><1,a|甲,r,0,b|乙> no. Quintuples: <0,a|甲,none,-1,root>", "{a|甲}", [1] * 5),
        ("< 0，a | 甲、 none, -1, root >、<1, b, r, 0, 甲>", "{a|甲:r={b|乙}}", [1] * 5),
        ("<0,a|甲,none,-1,root><1,b|乙,r,0,x|丙><1,b|乙,0,a|甲><x,b|乙,r,0,a|甲>", "{a|甲}", [1] * 5),
        ("<0,a|甲,none,-1,root>" + "<1,b|乙,r,0,a|甲>" * 3, "{a|甲:r={b|乙}}", [1 / 2, 2 / 3, 1 / 2, 1, 1]),
        ("<0,a|甲,none,-1,root>", "{a|甲:r={~}}", [0, 1, 0, 1, 1]),
        ("<0,b|乙,none,-1,root>", "{a|甲};{b|乙}", [1] * 5),
        ('<0,a|甲,none,-1,root><1,"US|美国",belong,0,a|甲>', '{a|甲:belong="US|美国"}', [1] * 5),
    ],
)
def test_scores(output, gold, expected):
    assert scored(output, gold) == pytest.approx(expected)


def test_the_parent_is_the_latest_node_of_that_depth_and_name():
    tree = FORMATS["quintuple"].read("<0,a,none,-1,root><1,b,x,0,a><1,b,y,0,a><1,d,z,0,a><2,c,r,1,b>").tree
    assert kdml.write(tree) == "{a:x={b},y={b:r={c}},z={d}}"


@pytest.mark.parametrize(
    ("label", "repaired"),
    [
        ("burn|燃烧", "burn|焚烧"),
        ("blaze|焚烧", "burn|焚烧"),
        ("火", "fire|火"),
        ("burn|火", "burn|火"),
        ("big|大", "big|大"),
        ("light|亮", "light|亮"),
        ("light|光", "light|光"),
    ],
)
def test_repair(label, repaired):
    assert Inventory(["burn|焚烧", "fire|火", "light|光", "light|轻"]).repair(label) == repaired


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("{able|能:scope={read|读}{write|写}}", "{able|能:scope={read|读},scope={write|写}}"),
        ('{a|甲:belong="New York|纽约""US|美国",{b|乙}}', "{a|甲:belong={New York|纽约},belong={US|美国},{b|乙}}"),
        ("｛a｜甲： r ＝｛b | 乙｝，\n｛～｝｝", "{a|甲:r={b|乙},{~}}"),
        ("{a|甲};RMK=any {thing", "{a|甲}"),
    ],
)
def test_kdml_forms(text, clean):
    assert [kdml.write(tree) for tree in kdml.parse(text)] == [clean]


@pytest.mark.parametrize("text", ["", "a|甲", "{}", "{a", "{a}}", "{a}{b}", "{a:r=}", "{a:{b},}", "{a:" * 100_000])
def test_malformed_kdml_is_refused(text):
    with pytest.raises(InputError):
        kdml.parse(text)


def test_huge_answers_are_scored():
    chain = "<0,a,none,-1,root>" + "".join(f"<{depth + 1},a,r,{depth},a>" for depth in range(20_000))
    assert scored(chain, "{a}")[3] == 1
    for text in ("<" * 100_000, "<0," + " " * 1_000_000, "<" + "9" * 5000 + ",a,none,-1,root>"):
        assert scored(text, PLACE) == [0] * 5


def test_f1_is_pooled_not_averaged():
    inventory = Inventory([])
    right = metrics.score("<0,a,none,-1,root><1,b,r,0,a>", kdml.parse("{a:r={b}}"), inventory, ["x"]).fractions
    wrong = metrics.score("", kdml.parse("{a:r={b}{c}{d}{e}}"), inventory, ["y"]).fractions
    summary = metrics.summarise([right, wrong], ["x", "y", "z"])
    assert [summary[f"triple_f1{domain}"] for domain in ("", "_x", "_y", "_z")] == [pytest.approx(1 / 3), 1, 0, None]


def test_every_hownet_row_parses_and_scores_one_against_itself(third_party_data):
    rows, inventory = hownet.rows(), hownet.inventory()
    assert (len(rows), len(inventory.sememes)) == (41_461, 2_540)
    for text in {text for _, text in rows}:
        golds = kdml.parse(text)
        for gold in golds:
            assert kdml.parse(kdml.write(gold)) == [gold]
            fractions = metrics.score(quintuple.write(gold), golds, inventory).fractions
            assert all(top == bottom for top, bottom in fractions.values()), text


def test_evaluate_module():
    import evaluate

    from ce_tasks.sememe import TREE_F1

    answers = ["<0,place,none,-1,root>,<1,burn|燃烧,RelateTo,0,place|地方>", "nothing"]
    result = evaluate.load(TREE_F1).compute(predictions=answers, references=[PLACE, PLACE])
    assert (result["triple_f1"], result["parsed"]) == (0.4, 0.5)
