"""HowNet's expert trees, joined to WordNet's terms and definitions."""

import csv
import json
from collections import defaultdict
from typing import Literal

from ce_tasks.files.downloads import Pinned
from ce_tasks.sememe.inventory import Inventory
from ce_tasks.sememe.records import DATA, Glossary, Term
from ce_tasks.sememe.tree import PLACEHOLDERS
from ce_tasks.sememe.wordnet import WordNet

TREES = Pinned(
    "thunlp/STG",
    "c275186b62783f71d85066000d4f6cd7a82b127f",
    "data/synsetStructed.txt",
    "42ff6d614fd63dff47fd41d546342f5e42b4edcd1edc79cf136be6b4cbe528f3",
    "HowNet's trees (Dong and Dong), aligned to WordNet by Ye et al. 2022. The repository states no licence.",
)
SEMEMES = Pinned(
    "thunlp/OpenHowNet",
    "e572e8dd29623a3f00232895030959dec785132d",
    "OpenHowNet/sememe_dict_all.json",
    "105a0b65b53a3db03a002c3c9fcf409ca4fc645bbdfca59074b222a469bdd0ca",
    "HowNet's sememes, from OpenHowNet, copyright 2019 THUNLP, under the MIT licence.",
)


def inventory() -> Inventory:
    return Inventory(json.loads(SEMEMES.read()).keys() - PLACEHOLDERS)


def rows() -> list[tuple[str, str]]:
    """Every (synset, KDML) of the published file."""
    pairs = []
    for line in TREES.read().decode().splitlines():
        synset, _, tree, *_ = line.split("\t")
        offset, part_of_speech = synset[3:-1], synset[-1]  # The file writes 14915804-n as wn:14915804n.
        pairs.append((f"{offset}-{part_of_speech}", tree.removeprefix("=").strip()))
    return pairs


def glossary(pool: Literal["domain", "full"] = "domain") -> Glossary:
    """The terms of the paper's four domains. With the full pool, every other HowNet entry joins the pool."""
    with (DATA / "hownet_domain_terms.csv").open(encoding="utf-8", newline="") as file:
        domain_terms = {row.pop("synset"): row for row in csv.DictReader(file)}
    alternatives = defaultdict(list)
    for synset, tree in rows():
        if pool == "full" or synset in domain_terms:
            alternatives[synset].append(tree)
    wordnet = WordNet()
    terms = []
    for synset, trees in alternatives.items():
        term, definition = wordnet.entry(synset)
        fields = {"id": synset, "term": term, "definition": definition, "tree": ";".join(trees), "split": "pool"}
        terms.append(Term.model_validate(fields | domain_terms.get(synset, {})))
    return Glossary("HowNet", terms)
