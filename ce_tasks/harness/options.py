"""A task's options. Each one that a user gives takes effect or is refused, by whichever route it comes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from ce_tasks.errors import InputError, describe, refuse, suggestion

DEFINED = "defined"
"""The option that puts the definition in the prompt. It makes a row of the leaderboard, and not a column."""


class Options(BaseModel):
    """A benchmark subclasses this with its own."""

    model_config = ConfigDict(frozen=True)

    FILES: ClassVar[tuple[str, ...]] = ()
    """Those that name a user's file."""
    NAMED_DATA: ClassVar[tuple[str, ...]] = ()
    """What such an option may have in place of a file: the names of the package's own sets."""
    NOT_COMPARED: ClassVar[tuple[str, ...]] = ()
    """Those that may differ between comparable runs, since they change no score or the data's hash covers them."""
    IN_TITLE: ClassVar[tuple[str, ...]] = ("split",)
    """Those that a leaderboard's column names in its title, unless they have their default."""

    max_prompt_tokens: PositiveInt | None = None
    split: Literal["test", "dev"] = "test"

    @classmethod
    def settle(cls, task: str, declared: Mapping[str, Any], given: Mapping[str, Any], written: bool) -> Self:
        """The options of a task whose YAML has `declared`. Of `given`, those that are not its own are passed over."""
        for_task = cls._validated(task, {**given, **declared})
        for_run = cls._validated(task, {**declared, **given}) if declared.keys() & given.keys() else for_task
        for name in cls.model_fields:
            if getattr(for_run, name) != getattr(for_task, name):
                raise InputError(f"{task} cannot take {name}={getattr(for_run, name)}, which its name rules out")
        # Left as they were, the options that are meant for another task would be recorded with this one.
        return for_task.model_copy(
            update={name: cls.model_fields[name].default for name in for_task.without_effect(written)}
        )

    @classmethod
    def _validated(cls, task: str, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError("\n  ".join([f"The options of {task}:", *describe(error)])) from None

    @classmethod
    def compared(cls) -> list[str]:
        """The options in which two runs must agree to be compared."""
        return [name for name in cls.model_fields if name not in (*cls.FILES, *cls.NOT_COMPARED, DEFINED)]

    def without_effect(self, written: bool) -> dict[str, str]:
        """The options that can have no effect beside the others, each with what it needs."""
        return {}

    def taken(self, written: bool) -> set[str]:
        """The options that can have an effect."""
        return type(self).model_fields.keys() - self.without_effect(written).keys()

    @property
    def bundled(self) -> bool:
        """Whether all the text is the package's own. Any other is third-party text."""
        return False


def refuse_unused(subject: object, names: Iterable[str], tasks: Sequence[Any]) -> None:
    """Each name must be an option that takes effect in one of the tasks."""
    idle = [task.options.without_effect(task.written) for task in tasks]
    known = {name for task in tasks for name in task.BENCHMARK.options.model_fields}
    taken = {name for task in tasks for name in task.options.taken(task.written)}
    problems = []
    for name in sorted({*names} - taken, key=str):
        if name in known:
            problems.append(f"{name!r} has no effect here: it needs {next(own[name] for own in idle if name in own)}")
        else:
            owners = " or ".join(dict.fromkeys(task.config.task for task in tasks))
            problems.append(f"{name!r} is not an option of {owners}.{suggestion(name, known)}")
    if problems:
        refuse(subject, [*problems, f"The options are {', '.join(sorted(taken))}"])
