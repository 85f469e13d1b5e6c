"""The manual's commands and links."""

import importlib
import re
import shlex
import sys
import tomllib
from pathlib import Path

import lm_eval.models  # noqa: F401
import pytest
import yaml
from lm_eval._cli import HarnessCLI
from lm_eval.api.registry import model_registry
from lm_eval.tasks import TaskManager
from markdown_it import MarkdownIt

from lm_eval_concepts import cli
from lm_eval_concepts.commands.run.config import Config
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
