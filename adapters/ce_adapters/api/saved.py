"""Every answer of an API, saved as it arrives, so that it is paid for once."""

import json
import sqlite3
import threading
from dataclasses import asdict, dataclass
from typing import Any

from ce_tasks.errors import InputError
from ce_tasks.files.cache import cache_dir

FILE = "api_answers.sqlite"


@dataclass(frozen=True)
class Saved:
    text: str
    cut: bool
    model: str
    allowed: int
    """The most tokens that the request could have had."""
    limit: int
    """The limit that it was answered under."""
    left_out: list[str]
    """The parameters that the server refused."""

    def serves(self, allowed: int) -> bool:
        """A whole answer stands under any limit that holds it, so raising the limit asks only for the cut ones."""
        return allowed == self.allowed or (not self.cut and self.limit <= allowed)


class SavedAnswers:
    """A request is kept as its hash alone. Several threads and runs may share the file."""

    def __init__(self) -> None:
        self.path = cache_dir() / FILE
        self._lock = threading.Lock()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(mode=0o600)
        self._database = sqlite3.connect(self.path, timeout=60, isolation_level=None, check_same_thread=False)
        self._execute("CREATE TABLE IF NOT EXISTS answers (request TEXT, answer TEXT)")
        self._execute("CREATE INDEX IF NOT EXISTS by_request ON answers (request)")

    def find(self, request: str, allowed: int) -> Saved | None:
        rows = self._execute("SELECT answer FROM answers WHERE request = ? ORDER BY rowid DESC", request)
        answers = (Saved(**json.loads(answer)) for [answer] in rows)
        return next((answer for answer in answers if answer.serves(allowed)), None)

    def add(self, request: str, answer: Saved) -> None:
        self._execute("INSERT INTO answers VALUES (?, ?)", request, json.dumps(asdict(answer)))

    def close(self) -> None:
        self._database.close()

    def _execute(self, statement: str, *values: str) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise InputError(f"The API's answers cannot be kept in {self.path}: {error}") from None
