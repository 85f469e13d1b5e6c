"""Each benchmark's share of --metadata. The tasks check them, and the leaderboard makes a column of each setting."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from ce_tasks.sememe.examples import Method
from ce_tasks.sememe.records import Language

FILES = ("concepts", "terms")
"""The options that name a user's file, which counts by its content."""


class Options(BaseModel):
    """lm-eval mixes the model's arguments in, so unknown keys are ignored."""

    model_config = ConfigDict(frozen=True)

    max_prompt_tokens: PositiveInt | None = None
    split: Literal["test", "dev"] = "test"


class ConceptOptions(Options):
    concepts: Path | None = None


class SememeOptions(Options):
    terms: Path | None = None
    examples: Method = "nss"
    cot: bool = True
    language: Language = "en"
    pool: Literal["domain", "full"] = "domain"
    inventory: Literal["file", "hownet"] = "file"
    constrained: bool = False
