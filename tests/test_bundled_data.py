import json
import re
from collections import Counter

from ce_tasks.concepts.items import make_items
from ce_tasks.concepts.records import BUNDLED, in_split, normalise_name, read_concepts
from ce_tasks.sememe import hownet, kdml
from ce_tasks.sememe.records import Glossary

CONCEPTS = read_concepts()
GLOSSARY = Glossary.bundled()


def repeated(values):
    return [value for value, count in Counter(values).items() if count > 1]


def test_concepts_are_balanced():
    assert Counter(concept.split for concept in CONCEPTS) == {"test": 200, "dev": 40}
    rows = [json.loads(line) for line in BUNDLED.read_text(encoding="utf-8").splitlines()]
    assert sum(row["since"] > 2018 for row in rows) >= len(rows) / 3
    fields = Counter(concept.field for concept in CONCEPTS)
    assert len(fields) >= 15 and max(fields.values()) < len(CONCEPTS) / 6
    for concept in CONCEPTS:
        assert len(concept.instances) >= 6 and len(concept.hard_negatives) >= 3 and concept.explanation
        assert len(concept.old_instances) in (0, 3)


def test_concepts_have_no_duplicates():
    for name in ("concept", "old_definition", "new_definition", "explanation"):
        assert not repeated(normalise_name(getattr(concept, name)) for concept in CONCEPTS)
    assert not repeated(
        normalise_name(thing) for concept in CONCEPTS for thing in concept.instances + concept.old_instances
    )


def test_no_item_leaks_into_its_concepts_training_text():
    for concept in CONCEPTS:
        text = f"{concept.old_definition} {concept.new_definition} {concept.explanation}".casefold()
        for thing in map(normalise_name, concept.instances + concept.old_instances + concept.hard_negatives):
            assert normalise_name(concept.concept) not in thing and thing not in text, (concept.concept, thing)


def test_every_concept_has_as_many_negatives_as_positives():
    for split in ("test", "dev"):
        for items in make_items(in_split(CONCEPTS, split)):
            counts = Counter((item["sense"], item["label"]) for item in items)
            assert all(counts[sense, "positive"] == counts[sense, "negative"] for sense in ("new", "old"))


def test_the_glossary_is_balanced():
    domains = ("atmospheric", "computer", "electric", "mechanical")
    expected = {(domain, split): 100 for domain in domains for split in ("test", "pool")}
    assert Counter((term.domain, term.split) for term in GLOSSARY.terms) == expected
    assert 2.7 < sum(len(term.golds[0].sememes()) for term in GLOSSARY.terms) / 800 < 3.3
    for term in GLOSSARY.terms:
        assert len(term.golds) == 1 and term.term_zh and re.search(r"[\u4e00-\u9fff]", term.definition_zh)


def test_the_glossary_has_no_duplicates_and_little_overlap():
    for name in ("term", "term_zh", "definition", "definition_zh"):
        assert not repeated(getattr(term, name).casefold() for term in GLOSSARY.terms)
    pool = [sorted(term.golds[0].roots() + list(map(str, term.golds[0].triples()))) for term in GLOSSARY.pool()]
    test = [sorted(term.golds[0].roots() + list(map(str, term.golds[0].triples()))) for term in GLOSSARY.items("test")]
    assert len(pool) == 400 and sum(tree in pool for tree in test) <= 200


def test_the_glossary_uses_hownets_inventory_and_none_of_its_entries(third_party_data):
    theirs = hownet.glossary("full").terms
    roles = {role for text in {term.tree for term in theirs} for tree in kdml.parse(text) for role in tree.relations()}
    assert GLOSSARY.inventory().sememes <= hownet.inventory().sememes
    assert {role for term in GLOSSARY.terms for role in term.golds[0].relations()} <= roles
    assert not {term.term.casefold() for term in GLOSSARY.terms} & {term.term.casefold() for term in theirs}
