"""From a term and its definition to a HowNet sememe tree. After Shen et al."""

from pathlib import Path

TREE_F1 = str(Path(__file__).parent / "tree_f1")
"""What to pass to `evaluate.load`."""
