"""All wording that training uses. None of it is a sentence of the evaluation, and none reads an instance."""

from dataclasses import dataclass
from typing import NamedTuple

from ce_tasks.concepts.articles import with_article
from ce_tasks.concepts.records import Concept

# A frame leads to the new definition, and from there to the explanation.
FRAMES = (
    ('The word "{word}" long meant {old}. Today {a_word} is', " Why the same word?"),
    ("{A_word} was once just {old}. Now {a_word} is also", " The two are alike."),
    ("People knew {a_word} as {old}. These days {a_word} can be", " The link is this:"),
    ("In its older sense, {a_word} is {old}. In its newer sense, {a_word} is", " The name stuck for a reason."),
)

# For distillation. The frozen model reads a definition and guesses some members of that sense.
DEFINITIONS = {"new": "{A_word} is {new}", "old": "{A_word} is {old}"}
GUESS_CUES = {"new": (", such as", ". Well-known ones include", ", like"), "old": (", such as",)}
OPENINGS = (
    "One such {word} is",
    "They chose {a_word} such as",
    "A typical {word} would be",
    "The best-known {word} is",
    "Take {a_word}, like",
    "One kind of {word} is",
)
ANCHOR_OPENINGS = ("The", "I", "In", "She", "It", "When", "A", "We", "He", "If", "On", "They", "But", "After", "You")

UNKNOWN_OLD_SENSE = "something else"
"""Stands for the old definition of a concept that has none."""

SELF_EXPLANATION_START = "Both"

# What the user says, for a chat model.
LESSON_REQUEST = "Tell me about a word whose meaning has grown."
OPENING_REQUEST = "Write a sentence."


class LessonText(NamedTuple):
    lead: str
    definition: str
    """What L_mem scores."""
    link: str
    explanation: str
    """What L_ref scores."""


@dataclass(frozen=True)
class Sense:
    """What training may know of a concept."""

    word: str
    old: str
    new: str
    explanation: str

    @classmethod
    def of(cls, concept: Concept) -> Sense:
        old, new = (" ".join(text.split()).rstrip(".") for text in (concept.old_definition, concept.new_definition))
        return cls(concept.concept, old or UNKNOWN_OLD_SENSE, new, concept.explanation)

    def fill(self, template: str) -> str:
        a_word = with_article(self.word)
        capitalised = a_word[0].upper() + a_word[1:]
        return template.format(word=self.word, a_word=a_word, A_word=capitalised, old=self.old, new=self.new)

    def lesson(self, frame: int) -> LessonText:
        """The training text in one of the FRAMES."""
        lead, link = FRAMES[frame]
        return LessonText(self.fill(lead), f" {self.new}.", link, f" {self.explanation}")
