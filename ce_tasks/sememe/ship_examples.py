"""Remakes the shipped choices of examples: `python -m ce_tasks.sememe.ship_examples`.

Choices whose data is unchanged are kept. Delete the file's entries to have them all made again.
"""

import json
from collections.abc import Iterator

from ce_tasks.sememe import examples, hownet
from ce_tasks.sememe.records import Glossary, Language, Term


def settings() -> Iterator[tuple[Glossary, list[str], Language]]:
    """The data, its splits and the language of every run that needs no encoder."""
    for pool in ("domain", "full"):
        yield hownet.glossary(pool), ["test", "dev"], "en"
    for language in ("en", "zh", "mixed"):
        yield Glossary.bundled(), ["test"], language


def main() -> None:
    old = json.loads(examples.SHIPPED.read_text(encoding="utf-8"))
    new: dict[str, dict[str, list[str]]] = {}
    for glossary, splits, language in settings():
        pool = glossary.pool()
        wanted = {examples.retrieval_key(items, pool, language): items for items in map(glossary.items, splits)}
        if not wanted.keys() <= old.keys():
            everyone: list[Term] = [item for items in wanted.values() for item in items]
            rankings = examples.nearest(everyone, pool, examples.SHIPPED_COUNT, language)
            ids = {item.id: [term.id for term in ranking] for item, ranking in zip(everyone, rankings, strict=True)}
            old |= {key: {item.id: ids[item.id] for item in items} for key, items in wanted.items()}
        new |= {key: old[key] for key in wanted}
    text = json.dumps(new, ensure_ascii=False, sort_keys=True).replace("], ", "],\n")
    examples.SHIPPED.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
