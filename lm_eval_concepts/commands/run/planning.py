"""From a config to each model's work, with everything checked before any model is loaded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from lm_eval.tasks import TaskManager

from ce_tasks.errors import InputError, refuse, suggestion
from ce_tasks.harness.benchmark import all_benchmarks
from ce_tasks.harness.options import refuse_unused
from ce_tasks.hashing import fingerprint
from lm_eval_concepts.commands.run.candidates import Candidate, make_candidate
from lm_eval_concepts.commands.run.config import Config, ModelEntry, TaskEntry, read_config


@dataclass(frozen=True)
class Work:
    model: Candidate
    jobs: dict[str, TaskEntry]
    """By the name of the folder for their results, which is made from all that decides them."""


def plan_work(path: Path) -> list[Work]:
    config, home = read_config(path), path.absolute().parent
    refuse(path, list(_problems(config)))
    loader = _TaskLoader(home)
    tasks = [loader.located(config.apply_defaults(task)) for task in config.tasks]
    problems = []
    chosen: list[tuple[Candidate, list[TaskEntry]]] = []
    for entry in config.models:
        for name in entry.model:
            try:
                model = make_candidate(entry, name, home)
            except InputError as error:
                problems.append(f"{name}: {error}")
                continue
            forms = (
                (task, model.task_for(loader.load(task)))
                for task in tasks
                if entry.tasks is None or task.task in entry.tasks
            )
            chosen.append((model, [task.model_copy(update={"task": form}) for task, form in forms if form]))
            if not chosen[-1][1]:
                problems.append(f"{name}: {model.back_end} can answer none of its tasks")
    refuse(path, problems)
    _refuse_idle_settings(path, config, tasks, [model for model, _ in chosen], loader)
    if config.baselines:
        columns = [task for _, own in chosen for task in own if loader.load(task).has_baseline]
        listed = [model for model, _ in chosen if model.back_end == "ce-baseline"]
        baseline = listed[0] if listed else make_candidate(ModelEntry(model=["ce-baseline"]), "ce-baseline", home)
        chosen = [(baseline, columns), *(one for one in chosen if one[0] is not baseline)]
    return [
        Work(
            model,
            {fingerprint(model.identity, model.chat, loader.deciding(task))[:16]: loader.own(task) for task in own},
        )
        for model, own in chosen
    ]


class _TaskLoader:
    """Loading a task checks its options and its data. Each is loaded once."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._loaded: dict[str, Any] = {}

    def located(self, entry: TaskEntry) -> TaskEntry:
        """With its files' full paths."""
        names = [name for one in all_benchmarks().values() for name in one.options.FILES if entry.options.get(name)]
        files = {name: str(self._home / Path(str(entry.options[name])).expanduser()) for name in names}
        return entry.model_copy(update={"options": entry.options | files})

    def load(self, entry: TaskEntry) -> Any:
        key = entry.model_dump_json(include={"task", "options"})
        if key not in self._loaded:
            manager = TaskManager(include_defaults=False, metadata=entry.options)
            self._loaded[key] = manager.load([entry.task])["tasks"][entry.task]
        return self._loaded[key]

    def own(self, entry: TaskEntry) -> TaskEntry:
        """Without the options that are meant for the config's other tasks."""
        task = self.load(entry)
        taken = task.options.taken(task.written)
        return entry.model_copy(update={"options": {name: entry.options[name] for name in taken & {*entry.options}}})

    def deciding(self, entry: TaskEntry) -> Any:
        """All of the entry that decides its results. A file counts by its content."""
        task = self.load(entry)
        recorded = {
            name: task.config.metadata[name] for name in ("version", "data_sha256", *task.BENCHMARK.options.compared())
        }
        shots = task.config.num_fewshot
        if shots != 0 and entry.num_fewshot is not None:
            shots = entry.num_fewshot
        documents = min(entry.limit or len(task.docs), len(task.docs))
        return entry.task, recorded, shots or 0, documents, entry.gen_kwargs if task.written else {}


def _refuse_idle_settings(
    path: Path, config: Config, settled: Sequence[TaskEntry], models: Sequence[Candidate], loader: _TaskLoader
) -> None:
    """A task's own setting must have an effect on it, and one for the whole file on some task."""

    def forms(entry: TaskEntry) -> list[Any]:
        names = {model.task_for(loader.load(entry)) or entry.task for model in models}
        return [loader.load(entry.model_copy(update={"task": name})) for name in sorted(names)]

    loaded = [forms(entry) for entry in settled]
    scopes: list[tuple[str, Config | TaskEntry, list[Any]]] = [(str(path), config, [*chain(*loaded)])]
    scopes += [(f"{path}, {entry.task}", entry, own) for entry, own in zip(config.tasks, loaded, strict=True)]
    for subject, given, tasks in scopes:
        refuse_unused(subject, given.options, tasks)
        if given.gen_kwargs and not any(task.written for task in tasks):
            raise InputError(f"{subject}: gen_kwargs has no effect, since no task asks for text")
        if given.num_fewshot and not any(task.takes_examples for task in tasks):
            raise InputError(f"{subject}: num_fewshot has no effect, since no task takes examples")


def _problems(config: Config) -> Iterator[str]:
    known = TaskManager(include_defaults=False).all_tasks
    tasks = [entry.task for entry in config.tasks]
    for task in tasks:
        if task not in known:
            yield f"{task!r} is not a task.{suggestion(task, known)} They are {', '.join(known)}"
    for entry in config.models:
        for name in sorted({*(entry.tasks or ())}.difference(tasks)):
            yield f"{entry.model[0]}: {name!r} is not among the file's tasks.{suggestion(name, tasks)}"
    names = [entry.name for entry in config.models if entry.name]
    for name in sorted({name for name in names if names.count(name) > 1}):
        yield f"two entries are named {name!r}. For the seeds of one recipe, give one entry a list as its `model`"
