"""The command's settings."""

from dataclasses import dataclass
from typing import Any

import lm_eval.models  # noqa: F401  Fills the registry.
from lm_eval.api.registry import model_registry
from lm_eval.utils import simple_parse_args_string

from ce_tasks.errors import InputError
from ce_tasks.sememe.formats import FormatName
from ce_tasks.sememe.records import Language


@dataclass(frozen=True)
class Recipe:
    """Settings that affect a generated tree. The pool is hashed apart."""

    model: str = "ce-tdgm"
    model_args: str = ""
    gen_kwargs: str = ""
    pool: str | None = None
    tdgm: str | None = None
    language: Language = "en"
    format: FormatName = "quintuple"
    constrained: bool = False
    apply_chat_template: bool = False
    encoding: str | None = None

    def __post_init__(self) -> None:
        flags = (self.model_args, self.gen_kwargs, self.constrained, self.apply_chat_template)
        if not self.uses_language_model and (any(flags) or self.format != "quintuple"):
            raise InputError("ce-tdgm takes none of a language model's flags. Name a trained one with --tdgm DIR")
        if self.tdgm and self.pool:
            raise InputError("--tdgm brings its own pool, so leave out --pool")

    @property
    def uses_language_model(self) -> bool:
        return self.model != "ce-tdgm"

    def back_end(self) -> tuple[str, dict[str, Any]]:
        """Its name and arguments. A `model` that is no back end's name is a model for ce-hf."""
        arguments = simple_parse_args_string(self.model_args)
        if self.model in model_registry:
            return self.model, arguments
        return "ce-hf", {"pretrained": self.model} | arguments
