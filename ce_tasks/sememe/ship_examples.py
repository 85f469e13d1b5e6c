"""Remakes the shipped choices of examples: `python -m ce_tasks.sememe.ship_examples`.

Choices whose data is unchanged are kept. After a change to NNP-TDGM, put {} in nss_examples.json to have them
all made again, and raise the tasks' version.
"""

import json
from collections.abc import Iterator

from ce_tasks.sememe import examples, hownet
from ce_tasks.sememe.records import Glossary, Language, Term


def list_settings() -> Iterator[tuple[Glossary, list[str], Language]]:
    """The data, its splits and the language of every run that needs no encoder."""
    for pool in ("domain", "full"):
        yield hownet.glossary(pool), ["test", "dev"], "en"
    for language in ("en", "zh", "mixed"):
        yield Glossary.bundled(), ["test"], language


def remake(method: str) -> None:
    old = json.loads(examples.SHIPPED[method].read_text(encoding="utf-8"))
    rank = examples.nearest if method == "dense" else examples.neighbours
    new: dict[str, dict[str, list[str]]] = {}
    for glossary, splits, language in list_settings():
        pool = glossary.pool()
        items_by_key = {}
        for split in splits:
            items = glossary.items(split)
            items_by_key[examples.retrieval_key(items, pool, language, method)] = items
        if not items_by_key.keys() <= old.keys():
            all_items: list[Term] = [item for items in items_by_key.values() for item in items]
            rankings = rank(all_items, pool, examples.SHIPPED_COUNT, language)
            ids = {item.id: [term.id for term in ranking] for item, ranking in zip(all_items, rankings, strict=True)}
            for key, items in items_by_key.items():
                old[key] = {item.id: ids[item.id] for item in items}
        new |= {key: old[key] for key in items_by_key}
    text = json.dumps(new, ensure_ascii=False, sort_keys=True).replace("], ", "],\n")
    examples.SHIPPED[method].write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    for name in examples.SHIPPED:
        remake(name)
