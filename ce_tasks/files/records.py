"""The one reader of users' files: their rows, as validated records."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from ce_tasks.errors import InputError, describe, refuse
from ce_tasks.files.cells import MergedAcross, Unclear, cell_value, tidy
from ce_tasks.files.list_cells import ListStyle, split_list, split_sentences
from ce_tasks.files.rows import Row, RowReader


class Record(BaseModel):
    """A row of a user's file. Columns that are not fields are ignored."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    ALIASES: ClassVar[dict[str, str]] = {}
    """Other names for columns."""
    MAX_CELL: ClassVar[int] = 100_000
    """In characters."""
    NUMBERS: ClassVar[frozenset[str]] = frozenset()
    """The columns that hold numbers, however a spreadsheet shows them."""
    SENTENCES: ClassVar[frozenset[str]] = frozenset()
    """The lists whose items are sentences, in which a comma or a semicolon need not end an item."""
    ON_REPEAT: ClassVar[str] = "Remove one of them"
    """The advice for two rows with one key."""

    def key(self) -> str:
        """What no two rows of a file may share."""
        raise NotImplementedError

    @classmethod
    def column(cls, header: object) -> str:
        name = _plain_header(str(header or ""))
        if name.startswith("unnamed:"):  # pandas' name for a column with no header.
            return ""
        return cls.ALIASES.get(name, name)

    @classmethod
    def required(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if field.is_required()]


def read_records[R: Record](path: str | Path, kind: type[R], encoding: str | None = None) -> list[R]:
    """Every row of the file, or one error that names each faulty row and column."""
    path = Path(path).expanduser()
    reader = RowReader(path, kind.column, kind.required(), encoding)
    rows, problems = reader.read(), reader.problems
    if not rows and not problems:
        raise InputError(f"{path} has no rows")
    cell_reader = _CellReader(kind, rows)

    records = []
    first_seen: dict[str, str] = {}
    for place, cells in rows:
        try:
            record = kind.model_validate(cell_reader.fields(cells))
        except ValidationError as error:
            problems += [f"{place}, {line}" for line in describe(error)]
        except InputError as error:
            problems.append(f"{place}, {error}")
        else:
            if first_seen.setdefault(record.key(), place) != place:
                problems.append(f"{place} repeats {record.key()!r} from {first_seen[record.key()]}. {kind.ON_REPEAT}")
            records.append(record)
    refuse(path, problems)
    return records


def refuse_partial_splits(path: object, splits: Sequence[tuple[str, str | None]]) -> None:
    """Of the (name, split) of a file's rows, either all have a split or none has."""
    if any(split for _, split in splits):
        refuse(path, [f"{name!r} has no split, though other rows do" for name, split in splits if not split])


class _CellReader:
    """Turns the cells of a file's rows into the fields of one kind of record."""

    def __init__(self, kind: type[Record], rows: Sequence[Row]) -> None:
        self._kind = kind
        self._names = {*kind.model_fields}
        self._lists = {name for name, field in kind.model_fields.items() if get_origin(field.annotation) is tuple}
        self._lists -= kind.SENTENCES
        texts = (value for row in rows for name, value in row.cells if name in self._lists and isinstance(value, str))
        self._style = ListStyle.of(tidy(text) for text in texts if len(text) <= kind.MAX_CELL)

    def fields(self, cells: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        column = ""
        for name, value in cells:
            column = name or column
            try:
                if name in fields:
                    raise InputError("two columns have this name")
                if name in self._names:
                    fields[name] = self._value(name, value)
                elif not name and self._is_list(column) and cell_value(value) not in (None, MergedAcross()):
                    raise InputError(f"{value!r} stands beside the list. Put all its items in one cell, as a; b")
            except InputError as error:
                raise InputError(f"{column}: {error}") from None
        return {name: value for name, value in fields.items() if value is not None}

    def _is_list(self, column: str) -> bool:
        return column in self._lists or column in self._kind.SENTENCES

    def _value(self, name: str, value: Any) -> Any:
        if isinstance(value, Unclear):
            if name in self._kind.NUMBERS and value.number is not None:
                return value.number
            raise InputError(value.problem)
        if len(str(value)) > self._kind.MAX_CELL:
            raise InputError(f"the cell is longer than the limit of {self._kind.MAX_CELL:,} characters")
        value = cell_value(value)
        if name in self._kind.SENTENCES and isinstance(value, str):
            return split_sentences(value)
        if name in self._lists and isinstance(value, str | int | float):
            value = split_list(str(value), self._style)
        if isinstance(value, list):
            return [item for item in map(cell_value, value) if item is not None]
        return value


@lru_cache(1024)
def _plain_header(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", tidy(header).casefold())
