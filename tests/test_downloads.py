import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ce_tasks.errors import InputError
from ce_tasks.files import downloads
from ce_tasks.sememe.wordnet import WordNet

CONTENT = b"some trees\n" * 100
FILE = downloads.Pinned("owner/repo", "abc123", "data/trees.txt", hashlib.sha256(CONTENT).hexdigest(), "The terms.")


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.paths.append(self.path)
            self.send_response(httpd.status)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(httpd.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.paths, httpd.status, httpd.body = [], 200, CONTENT
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(downloads, "HOST", f"http://127.0.0.1:{httpd.server_port}")
        monkeypatch.setenv("CE_DATA_DIR", str(tmp_path))
        monkeypatch.delenv("NLTK_DATA", raising=False)
        yield httpd
        httpd.shutdown()


def test_a_file_is_fetched_once_with_its_terms(server, tmp_path, capsys):
    assert FILE.read() == FILE.read() == (tmp_path / "owner/repo/data/trees.txt").read_bytes() == CONTENT
    assert server.paths == ["/owner/repo/abc123/data/trees.txt"]
    assert capsys.readouterr().err.count("The terms.") == 1


@pytest.mark.parametrize(("status", "body"), [(404, CONTENT), (200, CONTENT[:50]), (200, CONTENT.upper())])
def test_a_failed_download_says_what_to_do_and_leaves_nothing(server, tmp_path, status, body):
    server.status, server.body = status, body
    with pytest.raises(InputError) as error:
        FILE.read()
    assert f"Get it from {FILE.url} and save it as {tmp_path / 'owner/repo/data/trees.txt'}" in str(error.value)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("name", "read"), [("owner/repo/data/trees.txt", FILE.read), ("nltk_data/corpora/wordnet.zip", WordNet)]
)
def test_an_altered_file_is_refused_and_kept(server, tmp_path, name, read):
    path = tmp_path / name
    path.parent.mkdir(parents=True)
    path.write_bytes(b"edited")
    with pytest.raises(InputError, match="truncated or altered"):
        read()
    assert (path.read_bytes(), server.paths) == (b"edited", [])
