"""How a word is asked about. The sentence comes first and the word last, so a sentence's targets share a prefix.

Whatever follows the word is computed again for every target, so only a question mark does.
"""

import random
import re
from collections.abc import Sequence

from ce_tasks.errors import InputError
from ce_tasks.harness import yesno
from ce_tasks.metaphor.corpus import Sentence

PREAMBLE = (
    "A word is used metaphorically when its sense in the sentence differs from its more basic, concrete sense "
    "and is understood by comparison with it. Is the given word used metaphorically in its sentence? Answer Yes or No."
)
NEXT_QUESTION = re.compile(r"(?m)^Sentence: .*|Is this a metaphor: .{1,100}?\?")
"""How the lines of `question` begin."""
_EXAMPLE_WORDS = range(8, 26)
"""Long enough to give a context, and short enough for a small window."""


def question(words: Sequence[str], position: int) -> str:
    """The words stay apart as the corpus divides them, so that occurrences can be counted in one way only."""
    target = words[position]
    occurrences = [index for index, word in enumerate(words) if word.casefold() == target.casefold()]
    if len(occurrences) > 1:
        target += f" (occurrence {occurrences.index(position) + 1} of {len(occurrences)})"
    return f"Sentence: {' '.join(words)}\nIs this a metaphor: {target}?"


def examples(training: Sequence[Sentence], count: int, seed: int | None) -> list[tuple[str, str]]:
    """The same worked questions for every item, each from its own sentence. Yes and No differ by one at most."""
    usable = [sentence for sentence in training if len(sentence.words) in _EXAMPLE_WORDS]
    rng = random.Random(seed)
    first_label = rng.randrange(2)
    attempts = min(count, len(usable) + 1)  # One too many is enough to fail on, however large the count.
    labels = [(first_label + index) % 2 == 1 for index in range(attempts)]
    rng.shuffle(labels)
    unused = iter(rng.sample(usable, len(usable)))
    shots = []
    for label in labels:
        for sentence in unused:
            if positions := [target.position for target in sentence.targets if target.metaphor == label]:
                shots.append((question(sentence.words, rng.choice(positions)), yesno.WORDS[label]))
                break
    if len(shots) != count:
        raise InputError(f"--num_fewshot {count}: the training texts cannot give that many balanced examples")
    return shots
