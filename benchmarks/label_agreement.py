"""How well model-labelled trees agree with HowNet's own: `python benchmarks/label_agreement.py`.

blind_labels.jsonl holds trees for 100 random dev terms, labelled like the bundled glossary and without sight of
their HowNet trees.
"""

import argparse
import json
from pathlib import Path

import jsonlines

from ce_tasks.sememe import hownet, kdml, metrics, quintuple


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    terms, inventory = {term.id: term for term in hownet.glossary().items("dev")}, hownet.inventory()
    with jsonlines.open(Path(__file__).parent / "blind_labels.jsonl") as rows:
        answers = {row["id"]: quintuple.write(kdml.parse(row["tree"])[0]) for row in rows}
    scores = [metrics.score(answer, terms[name].golds, inventory).fractions for name, answer in answers.items()]
    print(json.dumps(metrics.summarise(scores), indent=2))


if __name__ == "__main__":
    main()
