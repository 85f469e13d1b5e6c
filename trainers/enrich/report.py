"""Measures a model before and after training, with the tasks' own prompts and metrics."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from ce_runtime.language_model import LanguageModel
from ce_tasks.concepts import instances
from ce_tasks.concepts.define import scoring as define
from ce_tasks.concepts.newterm import scoring as newterm
from ce_tasks.concepts.records import Concept
from ce_tasks.concepts.usage import scoring as usage
from ce_tasks.errors import InputError
from ce_tasks.harness.benchmark import Doc
from ce_tasks.hashing import fingerprint
from trainers.enrich import texts, writing
from trainers.enrich.measures import MEASURES, Observations
from trainers.enrich.sources import Subject
from trainers.enrich.texts import Sense

REPORT = "report.json"
_SHOWN_CONCEPTS = 4


class Measurement(TypedDict):
    observations: Observations
    answers: list[str]
    """What the model says that each of the first few words means."""
    sentences: list[str]
    """A sentence of its own on each of those."""


class Report(TypedDict):
    """What report.json holds."""

    title: str
    words: dict[str, str]
    """Each concept's word, by its key."""
    own_text: list[Doc]
    """What the frozen model wrote around the words that have no `old_uses` to measure harm on."""
    before: Measurement
    defined: Observations
    """The untrained model with the definitions in its prompts."""
    after: NotRequired[Measurement]


def begin_report(frozen: LanguageModel, subject: Subject) -> Report:
    covered = {_find_key(doc) for doc in usage.make_docs(subject.concepts) if doc["continuations"]}
    docs = [concept.as_doc() for concept in subject.concepts]
    uncovered = [doc for doc in docs if _find_key(doc) not in covered]
    own_text = writing.write_around_words(frozen, uncovered) if uncovered else []
    answers, answers_if_defined = (writing.answer_questions(frozen, docs, defined) for defined in (False, True))
    judged, judged_if_defined = _judge_answers(docs, answers, answers_if_defined)
    return Report(
        title=subject.title,
        words={_find_key(doc): doc["concept"] for doc in docs},
        own_text=own_text,
        before=_measure(frozen, subject, own_text, answers, judged),
        defined=_observe_tasks(frozen, subject, defined=True) | judged_if_defined,
    )


def finish_report(report: Report, trained: LanguageModel, subject: Subject) -> Report:
    docs = [concept.as_doc() for concept in subject.concepts]
    answers = writing.answer_questions(trained, docs, defined=False)
    [judged] = _judge_answers(docs, answers)
    finished = report.copy()
    finished["after"] = _measure(trained, subject, report["own_text"], answers, judged)
    return finished


def read_report(folder: Path) -> Report | None:
    """None if the run has none, as with --no_report."""
    try:
        report: Report = json.loads((folder / REPORT).read_bytes())
    except OSError, ValueError:
        return None
    return report


def _measure(
    lm: LanguageModel, subject: Subject, own_text: Sequence[Doc], answers: list[str], judged: Observations
) -> Measurement:
    """`answers` say what each word means, and `judged` is what the encoder made of them."""
    shown = [concept.as_doc() for concept in subject.concepts[:_SHOWN_CONCEPTS]]
    observations = _observe_tasks(lm, subject, defined=False) | observe_perplexities(lm, subject.concepts)
    observations |= _observe(
        lm,
        [doc for doc in own_text if doc["continuations"]],
        partial(usage.continuation_requests, layout=lm.layout, defined=False),
        lambda doc, loglikelihoods: {"own_ppl_after_word": usage.observe_continuations(doc, loglikelihoods)},
    )
    return Measurement(
        observations=observations | judged,
        answers=answers[:_SHOWN_CONCEPTS],
        sentences=writing.write_sentences(lm, shown),
    )


def _observe_tasks(lm: LanguageModel, subject: Subject, defined: bool) -> Observations:
    """Those that are scored by log-likelihood, as far as the concepts' columns allow."""
    usage_docs = usage.make_docs(subject.concepts)
    usage_requests = partial(usage.requests, layout=lm.layout, defined=defined)
    newterm_requests = partial(newterm.requests, layout=lm.layout, defined=defined)
    return (
        observe_instances(lm, subject.concepts, defined)
        | _observe(lm, usage_docs, usage_requests, usage.observe, prefix="usage_")
        | _observe(lm, subject.questions, newterm_requests, newterm.observe, prefix="newterm_")
    )


def observe_instances(lm: LanguageModel, concepts: Sequence[Concept], defined: bool = False) -> Observations:
    docs = instances.make_docs([concept for concept in concepts if concept.instances])
    return _observe(lm, docs, partial(instances.requests, layout=lm.layout, defined=defined), instances.observe)


def _observe(
    lm: LanguageModel,
    docs: Sequence[Doc],
    make_requests: Callable[[Doc], Iterable[tuple[Any, str]]],
    observe: Callable[[Doc, Sequence[float]], Mapping[str, Any]],
    prefix: str = "",
) -> Observations:
    requests = [list(make_requests(doc)) for doc in docs]
    scores = iter(_score(lm, [pair for pairs in requests for pair in pairs]))
    seen = [observe(doc, list(islice(scores, len(pairs)))) for doc, pairs in zip(docs, requests, strict=True)]
    return _collect(docs, seen, prefix)


def _score(lm: LanguageModel, pairs: Sequence[tuple[str, str]]) -> list[float]:
    if not pairs:
        return []
    loglikelihoods, _ = lm.loglikelihoods(pairs)
    if missing := sum(not math.isfinite(score) for score in loglikelihoods):
        raise InputError(
            f"The model's score is not a number for {missing} of {len(pairs)} requests, so it cannot be measured"
        )
    return loglikelihoods


def _collect(docs: Sequence[Doc], seen: Sequence[Mapping[str, Any]], prefix: str) -> Observations:
    """A measure's name is that of a task's metric, after the task's prefix."""
    names = {measure.name for measure in MEASURES}
    observations: Observations = defaultdict(list)
    for doc, by_metric in zip(docs, seen, strict=True):
        for metric, observation in by_metric.items():
            if prefix + metric in names:
                observations[prefix + metric].append((_find_key(doc), observation))
    return dict(observations)


def _judge_answers(docs: Sequence[Doc], *rounds: Sequence[str]) -> list[Observations]:
    """Each round has an answer for each document. They are judged together, since loading the encoder is slow."""
    definitions = define.list_definitions(docs)
    if len(definitions) < 2:  # Any answer would be nearest to the only one.
        return [{} for _ in rounds]
    try:
        verdicts = define.judge([*docs] * len(rounds), [*chain(*rounds)], definitions)
    except InputError as error:
        raise InputError(f"The report needs a sentence encoder, and --no_report does not. {error}") from None
    seen = map(define.observe, verdicts)
    return [_collect(docs, list(islice(seen, len(docs))), "define_") for _ in rounds]


def observe_perplexities(lm: LanguageModel, concepts: Sequence[Concept]) -> Observations:
    """For each token, of the new definitions and of paragraphs on unrelated things."""
    definitions = {}
    for concept in concepts:
        lesson = Sense.of(concept).lesson(frame=0)
        definitions[_find_key(concept.as_doc())] = lm.layout.begin(lesson.lead, texts.LESSON_REQUEST), lesson.definition
    unrelated = {}
    paragraphs = (Path(__file__).parent / "unrelated.txt").read_text(encoding="utf-8").splitlines()
    for number, paragraph in enumerate(paragraphs, 1):
        first_word, rest = paragraph.split(" ", 1)
        unrelated[f"paragraph {number}"] = lm.layout.begin(first_word, "Write a paragraph."), f" {rest}"
    return {
        "definition_perplexity": _observe_losses(lm, definitions),
        "unrelated_perplexity": _observe_losses(lm, unrelated),
    }


def _observe_losses(lm: LanguageModel, pairs_by_key: Mapping[str, tuple[str, str]]) -> list[tuple[str, Any]]:
    pairs = list(pairs_by_key.values())
    counts = [len(text.tokens) - text.part_ends[0] for text in lm.encode(pairs)]
    scored = zip(pairs_by_key, _score(lm, pairs), counts, strict=True)
    return [(key, (-loglikelihood, count)) for key, loglikelihood, count in scored]


def _find_key(doc: Doc) -> str:
    return fingerprint(doc["concept"], doc["new_definition"])[:12]
