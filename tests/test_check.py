import pytest

from ce_tasks.concepts.records import BUNDLED
from ce_tasks.sememe import hownet
from ce_tasks.sememe.inventory import Inventory
from lm_eval_concepts.cli import main


@pytest.fixture
def check(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(hownet, "inventory", lambda: Inventory(["tool|用具", "cut|切削"]))

    def run(text, status=0):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8")
        assert main(["check", str(tmp_path / "a.csv")]) == status
        return "".join(capsys.readouterr())

    return run


def test_concepts(check):
    printed = check(
        "Concept,Old Definition,Enriched Definition,Explanation,Examples\n"
        "tablet,a slab,a device such as iPads,both are flat,an iPad;Kindle;lab\n"
        "Tablet,a slab,a pill,,aspirin;kindle\n"
        "云,天上的水汽,如阿里云的服务,都很远,阿里云\n"
    )
    assert "3 concepts" in printed and "yes  conceptenrich" in printed and "no   auc_old" in printed
    assert "needs an explanation in 1 more rows" in printed and "3 test concepts: under 20" in printed
    assert "2 rows have the word 'tablet'" in printed and "2 rows have the instance 'kindle'" in printed
    assert "'an iPad' is in its new_definition" in printed and "'阿里云' is in" in printed and "'lab'" not in printed


def test_the_bundled_concepts_leak_nothing_and_support_everything(capsys):
    assert main(["check", str(BUNDLED)]) == 0
    printed = capsys.readouterr().out
    assert "training text" not in printed and "  no " not in printed


def test_terms(check):
    printed = check(
        "id,term,definition,tree,split\n1,saw,a,{tool|工具},test\n2,Saw,b,{cut|切削},pool\n3,axe,c,{tool|用具},pool\n"
    )
    assert (
        "yes  sememe_quintuple," in printed
        and "no   sememe_quintuple_zh" in printed
        and "no   ce-eval generate" in printed
    )
    assert "2 rows have the term 'saw'" in printed and "has their term:\n  '2'" in printed
    assert "'tool|工具' in '1', perhaps for 'tool|用具'" in printed and "'cut|切削'" not in printed
    printed = check("term,definition\nsaw,a\n")
    assert "yes  ce-eval generate" in printed and "needs a tree in 1 more rows" in printed


def test_predictions(check):
    printed = check('id,output\na,"<0,x,none,-1,root>"\nb,\n')
    assert (
        "yes  ce-eval score --format quintuple" in printed
        and "no   ce-eval score --format json" in printed
        and "'b'" in printed
    )


def test_unusable_files(check):
    assert "as terms, it has no column definition" in check("term,meaning\na,b\n", 2)
    assert "row 3 repeats 'a'" in check("term,definition\na,b\na,c\n", 2)
