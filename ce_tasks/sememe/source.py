"""Names a glossary and its pool in a form that fits into an item, where a back end can read it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from ce_tasks.sememe import hownet
from ce_tasks.sememe.records import Glossary, Language, require_language


class Source(BaseModel):
    model_config = ConfigDict(frozen=True)

    terms: str = "bundled"
    """`bundled`, `hownet` or a file."""
    pool: Literal["domain", "full"] = "domain"
    language: Language = "en"
    encoding: str | None = None

    def glossary(self) -> Glossary:
        if self.terms == "hownet":
            glossary = hownet.glossary(self.pool)
        elif self.terms == "bundled":
            glossary = Glossary.bundled()
        else:
            glossary = Glossary.read(self.terms, self.encoding)
        require_language(glossary.name, glossary.terms, self.language)
        return glossary
