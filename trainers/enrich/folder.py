"""The output folder: whose it is, what can be resumed from it, and writes that a kill cannot leave half done."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ce_tasks.errors import InputError, refuse, require_format
from ce_tasks.files.atomic import draft_for, is_draft, lock_output, remove_drafts, write_atomically
from ce_tasks.files.weights import file_hash
from ce_tasks.harness.provenance import TRAINING_RECORD as RECORD
from trainers.enrich.checkpoints import drop_checkpoints, has_checkpoints

FORMAT = 1
TEACHING = "teaching.pt"
"""The distillation's targets, which are kept only while a run lasts."""

_LOCK = ".lock"
_REPLACEMENT = ".replacement"
_LOADED_FIRST = ("config.json", "adapter_config.json")
_NAMES_OF_THE_BASE = ("model_name_or_path", "model_revision")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    @property
    def has_run(self) -> bool:
        return (self.path / RECORD).exists()

    def record(self) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads((self.path / RECORD).read_text(encoding="utf-8"))
        except ValueError:
            raise InputError(f"{self.path / RECORD} is damaged. Choose another --output_dir") from None
        require_format(self.path, record.get("format"), FORMAT)
        return record

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the folder against a second run. One that we did not make is never written to."""
        others = [entry for entry in self.path.glob("*") if entry.name != _LOCK and not is_draft(entry.name)]
        if self.path.is_file() or (others and not self.has_run):
            raise InputError(f"{self.path} is not empty and holds no run of ours. Choose another --output_dir")
        with lock_output(self.path, self.path / _LOCK):
            for folder in (self.path, self.path / _REPLACEMENT):
                remove_drafts(folder, older_than_seconds=0)
            if self.has_run and self.record().get("being_replaced"):
                self.adopt_replacement()
            yield

    def place_for(self, settings: dict[str, Any], base_model: dict[str, Any], overwrite: bool) -> RunFolder:
        """The folder that holds this run, begun if it is new.

        A run that overwrites another is made in a folder inside, which `adopt_replacement` moves in once it is whole.
        """
        if not self.has_run or self._holds_nothing():
            return self._begin(settings, base_model)
        replacement = RunFolder(self.path / _REPLACEMENT)
        if overwrite and replacement.has_run and not replacement._differences(settings, base_model):
            return replacement
        differences = self._differences(settings, base_model)
        if not differences and not self.record()["finished"]:
            return self
        if overwrite:
            shutil.rmtree(replacement.path, ignore_errors=True)
            return replacement._begin(settings, base_model)
        advice = "Choose another --output_dir, or add --overwrite_output_dir"
        refuse(f"{self.path} holds another run. {advice}", differences)
        refuse(f"The model in {self.path} is no longer whole. {advice}", list(self._damage()))
        return self

    def adopt_replacement(self) -> None:
        """Put a finished replacement in place of this folder's run. After a kill, it goes on where it stopped."""
        replacement = RunFolder(self.path / _REPLACEMENT)
        if not replacement.has_run or not replacement.record()["finished"]:
            return
        new = replacement.record()
        waiting = [name for name in new["files"] if (replacement.path / name).exists()]
        self._require_ours(waiting)
        moved = {*new["files"]} - {*waiting, TEACHING}
        outdated = {*self.record()["files"]} - moved
        if not self.record()["finished"] and not self.record().get("being_replaced"):
            drop_checkpoints(self.path)  # A finished run has none, so any there are the user's.
        self.note(finished=False, being_replaced=True, files=sorted({*self.record()["files"], *waiting}))
        for name in reversed(_configs_last(outdated)):
            (self.path / Path(name).name).unlink(missing_ok=True)
        for name in _configs_last(waiting):
            (replacement.path / name).replace(self.path / name)
        self._store(new)
        shutil.rmtree(replacement.path)

    def note(self, **facts: Any) -> None:
        self._store(self.record() | facts)

    def publish(self, write: Callable[[Path], object]) -> list[str]:
        """Have files written aside, then move them in. Returns their names."""
        with draft_for(self.path / "files") as stage:
            stage.mkdir()
            write(stage)
            names = _configs_last(file.name for file in stage.iterdir())
            self._require_ours(names)
            self.note(files=sorted({*self.record()["files"], *names}))
            for name in names:
                (stage / name).replace(self.path / name)
        return names

    def note_model(self, names: Iterable[str]) -> None:
        """So that a later command can tell whether the model is still the one that was trained."""
        self.note(sha256={name: file_hash(self.path / name) for name in names})

    def finish(self) -> None:
        self.note(finished=True)
        drop_checkpoints(self.path)
        if TEACHING in self.record()["files"]:
            (self.path / TEACHING).unlink(missing_ok=True)

    def _begin(self, settings: dict[str, Any], base_model: dict[str, Any]) -> RunFolder:
        self._store({"format": FORMAT, "settings": settings, "base_model": base_model, "finished": False, "files": []})
        return self

    def _holds_nothing(self) -> bool:
        """As after a command that failed before it had saved anything."""
        record = self.record()
        return not (record["finished"] or record["files"] or has_checkpoints(self.path))

    def _differences(self, settings: dict[str, Any], base_model: dict[str, Any]) -> list[str]:
        """The base model counts by its content. A record of 0.2.0 has only its name."""
        record = self.record()
        stored, given = record["settings"], json.loads(json.dumps(settings))
        names = [name for name in {**given, **stored} if "base_model" not in record or name not in _NAMES_OF_THE_BASE]
        differences = [
            f"{name} is {stored.get(name)} there and {given.get(name)} here"
            for name in names
            if stored.get(name) != given.get(name)
        ]
        trained_on = record.get("base_model", base_model)
        if any(trained_on.get(name) != base_model.get(name) for name in ("sha256", "adapter_sha256")):
            differences.append(f"it was trained on other weights than those of {given['model_name_or_path']} are now")
        return differences

    def _damage(self) -> Iterator[str]:
        record = self.record()
        listed = {name: None for name in record["files"] if name not in (TEACHING, "README.md")}
        for name, sha256 in record.get("sha256", listed).items():
            if not (self.path / name).exists():
                yield f"{name} is gone"
            elif sha256 and file_hash(self.path / name) != sha256:
                yield f"{name} has changed"

    def _require_ours(self, names: Iterable[str]) -> None:
        ours = self.record()["files"]
        refuse(
            f"{self.path} has files that no run of ours wrote. Move them, and give the same command again",
            [name for name in names if name not in ours and (self.path / name).exists()],
        )

    def _store(self, record: dict[str, Any]) -> None:
        with write_atomically(self.path / RECORD) as draft:
            draft.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def _configs_last(names: Iterable[str]) -> list[str]:
    """A model loads only with its config, so that is moved in last and removed first."""
    return sorted(names, key=lambda name: (name in _LOADED_FIRST, name))
