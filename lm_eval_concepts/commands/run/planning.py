"""From a config to each model's work, with everything checked before any model is loaded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from lm_eval.tasks import TaskManager

from ce_tasks.errors import InputError, refuse, suggestion
from ce_tasks.files.weights import weights_hash
from ce_tasks.harness.benchmark import all_benchmarks
from ce_tasks.harness.options import DEFINED, refuse_unused
from ce_tasks.hashing import fingerprint
from lm_eval_concepts.commands.run.candidates import Candidate, make_candidate, match_taught_models
from lm_eval_concepts.commands.run.config import Config, ModelEntry, TaskEntry, read_config


@dataclass(frozen=True)
class Work:
    model: Candidate
    jobs: dict[str, TaskEntry]
    """By the name of the folder for their results, which is made from all that decides them."""

    def hash_weights(self) -> str | None:
        """For a model that is given the definitions, by which the leaderboard finds those that were taught from it."""
        arguments = self.model.arguments
        is_defined = any(job.options.get(DEFINED) for job in self.jobs.values())
        if not is_defined or "pretrained" not in arguments or "peft" in arguments or "base_url" in arguments:
            return None
        return weights_hash(arguments["pretrained"], arguments.get("revision"), arguments.get("subfolder", ""))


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
            asked = [task for task in tasks if entry.tasks is None or task.task in entry.tasks]
            if entry.defined:
                able = [task for task in asked if loader.takes_defined(task)]
                if problem := _find_problem_with_defined(entry, model, asked, able):
                    problems.append(f"{name}: {problem}")
                    continue
                asked = [_set_defined(task, True) for task in able]
            forms = ((task, model.task_for(loader.load(task))) for task in asked)
            chosen.append((model, [task.model_copy(update={"task": form}) for task, form in forms if form]))
            if not chosen[-1][1]:
                problems.append(f"{name}: {model.back_end} can answer none of its tasks")
    refuse(path, problems)
    models = [model for model, _ in chosen]
    chosen = [(match_taught_models(model, models), own) for model, own in chosen]
    _refuse_idle_settings(path, config, tasks, models, loader)
    if config.baselines:
        columns = [task for _, own in chosen for task in own if loader.load(task).has_baseline]
        listed = [model for model, _ in chosen if model.back_end == "ce-baseline"]
        baseline = listed[0] if listed else make_candidate(ModelEntry(model=["ce-baseline"]), "ce-baseline", home)
        chosen = [(baseline, columns), *(one for one in chosen if one[0] is not baseline)]
    return [_make_work(model, own, loader) for model, own in chosen]


def _make_work(model: Candidate, tasks: Sequence[TaskEntry], loader: _TaskLoader) -> Work:
    if model.back_end == "ce-baseline":  # It reads no prompt, and a column is the same with definitions or without.
        tasks = [_set_defined(task, False) for task in tasks]
    jobs = {fingerprint(model.identity, model.chat, loader.deciding(task))[:16]: loader.own(task) for task in tasks}
    return Work(model, jobs)


def _set_defined(task: TaskEntry, defined: bool) -> TaskEntry:
    options = {name: value for name, value in task.options.items() if name != DEFINED}
    if defined:
        options[DEFINED] = True
    return task.model_copy(update={"options": options})


def _find_problem_with_defined(
    entry: ModelEntry, model: Candidate, asked: Sequence[TaskEntry], able: Sequence[TaskEntry]
) -> str | None:
    """`able` are those of the `asked` tasks that take the option. The file's others may be meant for other models."""
    if model.back_end == "ce-baseline":
        return "`defined` has no effect on ce-baseline"
    unable = [task.task for task in asked if task not in able]
    if unable and (entry.tasks or not able):
        return f"`defined` has no effect on {', '.join(unable)}"
    return None


class _TaskLoader:
    """Loading a task checks its options and its data. Each is loaded once."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._loaded: dict[str, Any] = {}

    def located(self, entry: TaskEntry) -> TaskEntry:
        """With its files' full paths."""
        kinds = [benchmark.options for benchmark in all_benchmarks().values()]
        names = [
            name
            for kind in kinds
            for name in kind.FILES
            if entry.options.get(name) and entry.options[name] not in kind.NAMED_DATA
        ]
        files = {name: str(self._home / Path(str(entry.options[name])).expanduser()) for name in names}
        return entry.model_copy(update={"options": entry.options | files})

    def load(self, entry: TaskEntry) -> Any:
        key = entry.model_dump_json(include={"task", "options"})
        if key not in self._loaded:
            manager = TaskManager(include_defaults=False, metadata=entry.options)
            self._loaded[key] = manager.load([entry.task])["tasks"][entry.task]
        return self._loaded[key]

    def takes_defined(self, entry: TaskEntry) -> bool:
        task = self.load(entry)
        return DEFINED in task.options.taken(task.written)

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
        if task.config.metadata.get(DEFINED):  # Only if set, so that work from before the option still counts.
            recorded[DEFINED] = True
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
