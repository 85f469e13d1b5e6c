"""The manual's commands and links, and that the source has nothing that nothing calls."""

import ast
import importlib
import re
import shlex
import sys
import tomllib
from collections import Counter
from pathlib import Path

import lm_eval.models  # noqa: F401
import pytest
import yaml
from lm_eval._cli import HarnessCLI
from lm_eval.api.registry import model_registry
from lm_eval.tasks import TaskManager
from markdown_it import MarkdownIt

from ce_adapters.runner.config import Config
from ce_tasks import cli
from trainers import settings

ROOT = Path(__file__).parent.parent
PAGES = {
    page: MarkdownIt("js-default").parse(page.read_text(encoding="utf-8"))
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}


def blocks(language):
    return [token.content for tokens in PAGES.values() for token in tokens if token.info == language]


def commands(start):
    """The words after `start`, in each command that has it. A $ is for the shell to fill in."""
    lines = [line for block in blocks("sh") for line in block.replace("\\\n", " ").splitlines()]
    found = [re.search(rf"(?:^|\s){start} (.*)", line) for line in lines if "$" not in line]
    return [shlex.split(one[1], comments=True) for one in found if one]


@pytest.mark.parametrize("words", commands("lm_eval"), ids=" ".join)
def test_lm_eval_commands_name_real_flags_tasks_and_back_ends(words, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["lm_eval", *words])
    args = HarnessCLI().parse_args()
    assert args.model in model_registry and {*args.tasks} <= {*TaskManager(include_defaults=False).all_tasks}


@pytest.mark.parametrize("words", commands("ce-eval"), ids=" ".join)
def test_ce_eval_takes_each_command(words, monkeypatch):
    monkeypatch.setattr(cli, f"_{words[0]}", lambda args: 7)
    assert cli.main(words) == 7


@pytest.mark.parametrize("words", [words for words in commands("-m") if "trainers" in words[0]], ids=" ".join)
def test_the_trainers_take_each_command(words, monkeypatch):
    def parse_only(*arguments):
        settings.parse_with_config(*arguments)
        raise KeyboardInterrupt

    trainer = importlib.import_module(f"{words[0]}.__main__")
    monkeypatch.setattr(trainer, "parse_with_config", parse_only)
    assert trainer.main(words[1:]) == 130


def test_the_scripts_targets_and_configs_are_there():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in re.findall(r"benchmarks/[\w.]+\w", text) if not (ROOT / name).exists()] == []
    assert {words[0] for words in commands("make")} <= {*re.findall(r"(?m)^(\S+):", (ROOT / "Makefile").read_text())}
    assert [Config(**yaml.safe_load(block)) for block in blocks("yaml") if "models:" in block]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = [child.attrGet("href") or child.attrGet("src") for token in PAGES[page] for child in token.children or ()]
    for link in (link for link in links if link and "://" not in link):
        name, _, anchor = link.partition("#")
        target = (page.parent / name).resolve() if name else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], link


def test_the_citation_and_the_changelog_have_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_bytes())["version"] == version
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


def test_every_function_class_and_constant_is_used():
    source = [file for folder in ("ce_tasks", "trainers", "adapters") for file in (ROOT / folder).rglob("*.py")]
    users = [*source, *PAGES, ROOT / "pyproject.toml", *ROOT.glob("benchmarks/*.py"), *ROOT.glob("task_yaml/*")]
    uses = Counter(word for file in users for word in re.findall(r"\w+", file.read_text(encoding="utf-8")))
    nodes = [node for file in source for node in ast.parse(file.read_bytes()).body]
    named = [one for node in nodes for one in getattr(node, "targets", [node])]
    names = filter(None, (getattr(one, "name", None) or getattr(one, "id", None) for one in named))
    assert [name for name in names if uses[name] < 2] == ["TreeF1"]  # evaluate finds this one by its base class.
