"""Terms and definitions from WordNet 3.0, as NLTK distributes it."""

import hashlib
import os
import re
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from ce_tasks.files.downloads import Pinned, data_dir

ARCHIVE = Pinned(
    "nltk/nltk_data",
    "96f9b3252457a2b97e52aec64c3dfceeb5c312d5",
    "packages/corpora/wordnet.zip",
    "cbda5ea6eef7f36a97a43d4a75f85e07fccbb4f23657d27b4ccbc93e2646ab59",
    "WordNet 3.0, copyright 2006 Princeton University, is free to use under the licence inside the archive.",
)
# A copy already on the machine may have been zipped differently, so the four data files are checked instead.
_CONTENT_SHA256 = "d6e785520bbe787c48f12a209ebeb6115ccde9cbfb06bdcb6e9c067073fbb69c"
_FILES = {"n": "noun", "v": "verb", "a": "adj", "r": "adv"}


class WordNet:
    def __init__(self) -> None:
        folders = [*os.environ.get("NLTK_DATA", "").split(os.pathsep), str(data_dir() / "nltk_data")]
        copies = [Path(folder) / "corpora" / "wordnet.zip" for folder in folders if folder]
        path = next((copy for copy in copies if copy.exists()), copies[-1])  # The last is where we download to.
        ARCHIVE.fetch(path)
        try:
            with ZipFile(path) as archive:
                self._files = {pos: archive.read(f"wordnet/data.{name}") for pos, name in _FILES.items()}
        except BadZipFile, KeyError, zlib.error:
            raise ARCHIVE.make_altered_error(path) from None
        if hashlib.sha256(b"".join(self._files.values())).hexdigest() != _CONTENT_SHA256:
            raise ARCHIVE.make_altered_error(path)

    def entry(self, synset: str) -> tuple[str, str]:
        """The first lemma and the definition, without usage examples, of a synset such as 14915804-n."""
        offset, pos = synset.split("-")
        data = self._files[pos]
        start = int(offset)  # A synset's number is the byte offset of its line.
        line = data[start : data.index(b"\n", start)].decode()
        head, gloss = line.split("|", 1)
        lemma = re.sub(r"\(\w+\)$", "", head.split()[4])  # An adjective may carry its position, as in galore(ip).
        return lemma.replace("_", " "), re.sub(r'".*?"', "", gloss).strip("; ")
