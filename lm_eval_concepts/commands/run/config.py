"""The YAML file of models and tasks."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from ce_tasks.errors import describe, refuse, suggestion
from ce_tasks.files.settings import read_settings


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                advice = suggestion(key, cls.model_fields) or f" They are {', '.join(cls.model_fields)}"
                raise ValueError(f"{key} is not a setting.{advice}")
        return given


class _Settings(_Strict):
    """A task's own win over the file's."""

    limit: PositiveInt | None = None
    num_fewshot: NonNegativeInt | None = None
    options: dict[str, Any] = {}
    gen_kwargs: dict[str, Any] = {}


class TaskEntry(_Settings):
    task: str


class ModelEntry(_Strict):
    model: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
    """A preset, a hub name, a folder, an adapter or an API's name for it. Several are seeds of one recipe."""
    name: str | None = None
    back_end: str | None = None
    args: dict[str, Any] = {}
    chat: bool | None = None
    tasks: Annotated[list[str], BeforeValidator(_listed)] | None = None
    base_url: str | None = None
    key_variable: str | None = None


def _short(field: str) -> BeforeValidator:
    """A name alone stands for an entry that has nothing else."""
    return BeforeValidator(lambda own: [one if isinstance(one, dict) else {field: one} for one in _listed(own)])


class Config(_Settings):
    models: Annotated[list[ModelEntry], _short("model"), Field(min_length=1)]
    tasks: Annotated[list[TaskEntry], _short("task"), Field(min_length=1)]
    baselines: bool = True

    def settled(self, task: TaskEntry) -> TaskEntry:
        """With the file's settings filled in."""
        shared = self.model_dump(include={*_Settings.model_fields})
        own = task.model_dump(exclude_unset=True)
        return TaskEntry(
            **shared | own | {name: shared[name] | own.get(name, {}) for name in ("options", "gen_kwargs")}
        )


def read_config(path: Path) -> Config:
    try:
        return Config.model_validate(read_settings(path))
    except ValidationError as error:
        refuse(path, describe(error, depth=3))
        raise
