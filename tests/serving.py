"""A web server on this machine, and folders of made-up pictures."""

import http.server
import io
import tarfile
import threading
from contextlib import contextmanager

import numpy as np
from PIL import Image


@contextmanager
def serving(monkeypatch, home):
    """Serves `.files` by name at `.url`; one under /half/ breaks off. Downloads go to `home`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            body = server.files.get(self.path.rpartition("/")[2].partition("?")[0])
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", len(body or b"") * (1 + ("/half/" in self.path)))
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("KERAS_HOME", str(home))
        monkeypatch.setattr("tinynet.datasets.hosted.ORIGIN", server.url)
        threading.Thread(target=server.serve_forever, args=[0.002], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def tarred(members):
    """Each is a file's bytes, or the type and the target of a link."""
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
            else:
                (member.type, member.linkname), content = content, b""
            tar.addfile(member, io.BytesIO(content))
    return whole.getvalue()


def picture_folders(root, counts):
    """Noise of several sizes, with a few of each class's files in a folder inside its own."""
    rng = np.random.default_rng(0)
    for name, count in counts.items():
        (root / name / "more").mkdir(parents=True)
        (root / name / "notes.txt").write_text("not a picture")
        for i in range(count):
            pixels = rng.integers(256, size=(*rng.integers(5, 20, 2), 3), dtype="uint8")
            path = root / name / ("more" if i % 4 == 3 else "") / f"{7 * i}.{('png', 'BMP')[i % 2]}"
            Image.fromarray(pixels).save(path)
    return root
