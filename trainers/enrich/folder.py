"""The output folder: whose it is, what can be resumed from it, and writes that a kill cannot leave half done."""

import json
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ce_tasks.cache import exclusively
from ce_tasks.errors import InputError, refuse, require_format
from ce_tasks.provenance import TRAINING_RECORD as RECORD

FORMAT = 1
_LOCK = ".lock"
_STAGE = ".staging"
_LOADED_FIRST = ("config.json", "adapter_config.json")


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path)

    def record(self) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads((self.path / RECORD).read_text(encoding="utf-8"))
        except ValueError:
            raise InputError(f"{self.path / RECORD} is damaged. Choose another --output_dir") from None
        require_format(self.path, record.get("format"), FORMAT)
        return record

    def lock(self) -> AbstractContextManager[None]:
        """Hold the folder against a second run. One that we did not make is never written to."""
        if self.path.is_file() or (
            not (self.path / RECORD).exists() and {entry.name for entry in self.path.glob("*")} - {_LOCK, _STAGE}
        ):
            raise InputError(f"{self.path} is not empty and holds no run of ours. Choose another --output_dir")
        return exclusively(self.path, self.path / _LOCK)

    def is_resumed(self, settings: dict[str, Any], overwrite: bool) -> bool:
        """Whether the folder holds this very run. Another one is an error, unless it may be overwritten."""
        if not (self.path / RECORD).exists():
            return False
        stored, given = self.record()["settings"], json.loads(json.dumps(settings))
        if overwrite:  # The command that overwrote a run resumes too, if it was killed.
            return bool(stored == given and not self.record()["finished"])
        refuse(
            f"{self.path} holds another run. Choose another --output_dir, or add --overwrite_output_dir",
            [
                f"{name} is {stored.get(name)} there and {now} here"
                for name, now in given.items()
                if stored.get(name) != now
            ],
        )
        return True

    def begin(self, settings: dict[str, Any]) -> None:
        """Start afresh. Of an earlier run, only the files that it wrote are removed."""
        if (self.path / RECORD).exists():
            self.note(finished=False)
            self.drop_checkpoints()
            for name in sorted(self.record()["files"], key=lambda name: name not in _LOADED_FIRST):
                (self.path / Path(name).name).unlink(missing_ok=True)
        self._store({"format": FORMAT, "settings": settings, "finished": False, "files": []})

    def note(self, **facts: Any) -> None:
        self._store(self.record() | facts)

    def publish(self, write: Callable[[Path], object]) -> None:
        """Have files written aside, then move them in. A model's config goes last, so a part never loads."""
        stage = self.path / _STAGE / "files"
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir(parents=True)
        write(stage)
        names = sorted((file.name for file in stage.iterdir()), key=lambda name: name in _LOADED_FIRST)
        self.note(files=sorted({*self.record()["files"], *names}))
        for name in names:
            (stage / name).replace(self.path / name)
        shutil.rmtree(stage.parent)

    def last_checkpoint(self) -> str | None:
        """The latest whole one. Trainer writes a checkpoint's state last."""
        steps = {}
        for state in self.path.glob("checkpoint-*/trainer_state.json"):
            try:
                steps[json.loads(state.read_text(encoding="utf-8"))["global_step"]] = str(state.parent)
            except ValueError:
                continue
        return steps[max(steps)] if steps else None

    def drop_checkpoints(self) -> None:
        for checkpoint in self.path.glob("checkpoint-[0-9]*"):
            if checkpoint.name.removeprefix("checkpoint-").isdigit():
                (checkpoint / "trainer_state.json").unlink(missing_ok=True)
                shutil.rmtree(checkpoint)

    def _store(self, record: dict[str, Any]) -> None:
        draft = self.path / _STAGE / RECORD
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        draft.replace(self.path / RECORD)
        if not any(draft.parent.iterdir()):
            draft.parent.rmdir()
