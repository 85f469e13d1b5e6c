"""Third-party files, pinned by commit and checksum and fetched on first use."""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pooch

from ce_tasks.errors import InputError
from ce_tasks.files.cache import default_dir

HOST = "https://raw.githubusercontent.com"


def data_dir() -> Path:
    return Path(os.environ.get("CE_DATA_DIR") or default_dir()).expanduser()


@dataclass(frozen=True)
class Pinned:
    """A file of a public repository, and the terms to show when it is downloaded."""

    repository: str
    commit: str
    path: str
    sha256: str
    terms: str

    @property
    def url(self) -> str:
        return f"{HOST}/{self.repository}/{self.commit}/{self.path}"

    def read(self) -> bytes:
        """The file's content, checked against its checksum."""
        target = data_dir() / self.repository / self.path
        self.fetch(target)
        content = target.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise self.make_altered_error(target)
        return content

    def fetch(self, target: Path) -> None:
        """Download unless `target` exists. pooch moves a file into place only once it is whole and checked."""
        if target.exists():
            return
        print(f"Downloading {self.url}\n{self.terms}", file=sys.stderr)
        try:
            pooch.retrieve(self.url, self.sha256, fname=target.name, path=target.parent)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Could not download {target.name}. Get it from {self.url} and save it as {target}, "
                f"or set CE_DATA_DIR to a folder that has it. Cause: {error}"
            ) from None

    def make_altered_error(self, target: Path) -> InputError:
        return InputError(f"{target} is truncated or altered. Delete it, and it is downloaded again from {self.url}")
