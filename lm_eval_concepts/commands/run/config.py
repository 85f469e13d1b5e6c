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


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                advice = suggestion(key, cls.model_fields) or f" They are {', '.join(cls.model_fields)}"
                raise ValueError(f"{key} is not a setting.{advice}")
        return given


class _Settings(_Strict):
    """Settings that the file may give for all tasks, and that a task's entry may override."""

    limit: PositiveInt | None = None
    num_fewshot: NonNegativeInt | None = None
    options: dict[str, Any] = {}
    gen_kwargs: dict[str, Any] = {}


class TaskEntry(_Settings):
    task: str


class ModelEntry(_Strict):
    model: Annotated[list[str], BeforeValidator(_wrap_in_list), Field(min_length=1)]
    """A preset, a hub name, a folder, an adapter or an API's name for it. Several are seeds of one recipe."""
    name: str | None = None
    back_end: str | None = None
    args: dict[str, Any] = {}
    chat: bool | None = None
    defined: bool = False
    """Whether its prompts have the definitions. It then runs only the tasks that can give them."""
    tasks: Annotated[list[str], BeforeValidator(_wrap_in_list)] | None = None
    base_url: str | None = None
    key_variable: str | None = None


def _allow_bare_names(field: str) -> BeforeValidator:
    """In a list of entries, a name alone stands for {field: name}."""

    def expand(entries: Any) -> list[Any]:
        return [entry if isinstance(entry, dict) else {field: entry} for entry in _wrap_in_list(entries)]

    return BeforeValidator(expand)


class Config(_Settings):
    models: Annotated[list[ModelEntry], _allow_bare_names("model"), Field(min_length=1)]
    tasks: Annotated[list[TaskEntry], _allow_bare_names("task"), Field(min_length=1)]
    baselines: bool = True

    def apply_defaults(self, task: TaskEntry) -> TaskEntry:
        """The task's entry with the file's settings as defaults. Dictionaries are merged key by key."""
        defaults = self.model_dump(include=set(_Settings.model_fields))
        overrides = task.model_dump(exclude_unset=True)
        merged = defaults | overrides
        for name in ("options", "gen_kwargs"):
            merged[name] = defaults[name] | overrides.get(name, {})
        return TaskEntry(**merged)


def read_config(path: Path) -> Config:
    try:
        return Config.model_validate(read_settings(path))
    except ValidationError as error:
        refuse(path, describe(error, depth=3))
        raise
