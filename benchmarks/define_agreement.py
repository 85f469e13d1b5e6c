"""How often conceptenrich_define's encoder agrees with a model's labels: `python benchmarks/define_agreement.py`.

define_labels.jsonl holds 40 answers on the bundled test concepts. A model labelled each as stating the new sense or
not, without sight of the encoder's verdict.
"""

import argparse
from pathlib import Path

import jsonlines

from ce_tasks.concepts.define import scoring
from ce_tasks.concepts.records import in_split, read_concepts


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    docs = {concept.concept: concept.as_doc() for concept in in_split(read_concepts(), "test")}
    with jsonlines.open(Path(__file__).parent / "define_labels.jsonl") as lines:
        rows = list(lines)
    asked, answers = [docs[row["concept"]] for row in rows], [row["answer"] for row in rows]
    verdicts = scoring.judge(asked, answers, scoring.list_definitions([*docs.values()]))
    pairs = [(row["right"], verdict.right) for row, verdict in zip(rows, verdicts, strict=True)]

    print("| Model's label | Encoder: right | Encoder: wrong |\n|---|--:|--:|")
    for label, name in ((True, "Right"), (False, "Wrong")):
        print(f"| {name} | {pairs.count((label, True))} | {pairs.count((label, False))} |")
    print(f"\nThey agree on {sum(label == verdict for label, verdict in pairs)} of {len(pairs)}.")
    for row, (label, verdict) in zip(rows, pairs, strict=True):
        if label != verdict:
            print(f"Labelled {'right' if label else 'wrong'}: {row['concept']}, {row['answer'].strip()!r}")


if __name__ == "__main__":
    main()
