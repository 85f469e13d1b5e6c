"""The model card."""

from pathlib import Path
from typing import Any

import yaml

from trainers.enrich.report import Report
from trainers.enrich.report_card import render_summary


def model_card(record: dict[str, Any], report: Report | None) -> str:
    settings = record["settings"]
    is_adapter = settings["use_peft"] and not settings["merge"]
    front_matter = {"library_name": "peft" if is_adapter else "transformers", "tags": ["lm-eval-concepts"]}
    if not Path(settings["model_name_or_path"]).exists():  # The hub rejects a base_model that is not one of its own.
        front_matter["base_model"] = settings["model_name_or_path"]
    parts = [
        f"---\n{yaml.safe_dump(front_matter)}---",
        "# A model taught new senses of words",
        "Trained by `python -m trainers.enrich` of lm-eval-concepts. It has seen the definitions of every concept in "
        "its data, test concepts included, and none of their instances or test sentences.",
        f"```yaml\n{yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)}```",
    ]
    if "after" in record:
        parts.append(render_summary(record, report))
    return "\n\n".join(parts) + "\n"
