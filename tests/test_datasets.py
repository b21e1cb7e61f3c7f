import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest
from helpers import assert_same_bits, idx_bytes

from tinynet.datasets import fashion_mnist, idx, mnist

IMAGES, LABELS = np.arange(24, dtype="uint8").reshape(2, 3, 4), np.uint8([7, 1])
FILES = dict(zip(idx.NAMES, map(idx_bytes, [IMAGES, LABELS, IMAGES[:1], LABELS[:1]])))


def assert_loaded(splits):
    assert_same_bits([*splits[0], *splits[1]], [IMAGES, LABELS, IMAGES[:1], LABELS[:1]])


def test_mnist_is_whole():
    (x, y), (x_test, y_test) = mnist.load_data()
    sums = [hashlib.sha256(idx_bytes(each)).hexdigest()[:16] for each in (x, y, x_test, y_test)]
    assert sums == ["ba891046e6505d7a", "65a50cbbf4e906d7", "0fa7898d509279e4", "ff7bcfd416de3373"]
    assert (x.shape, x.dtype, x.flags.writeable) == ((60_000, 28, 28), "uint8", True)


@pytest.mark.skipif(not fashion_mnist.DEBIAN_FOLDER.exists(), reason="needs dataset-fashion-mnist")
def test_debians_copy_has_the_sums_that_downloads_must_have():
    train, test = fashion_mnist.load_data()
    sums = [hashlib.sha256(idx_bytes(each)).hexdigest() for each in (*train, *test)]
    assert sums == list(fashion_mnist.SHA256.values())


@pytest.mark.parametrize("separator", ["-idx", ".idx"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_spelling_loads(separator, suffix, pack, tmp_path):
    for name, content in FILES.items():
        (tmp_path / (name.replace("-idx", separator) + suffix)).write_bytes(pack(content))
    assert_loaded(idx.load_folder(tmp_path))


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>Not found</html>",
        gzip.compress(idx_bytes(IMAGES), mtime=0)[:-12],
        idx_bytes(IMAGES) + b"x",
        b"\0\0\x08\x03" + struct.pack(">3I", 2**31, 2**31, 28) + bytes(50),
    ],
)
def test_a_bad_file_is_named(content, tmp_path):
    (tmp_path / "bad.gz").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.gz"):
        idx.read(tmp_path / "bad.gz")


@pytest.fixture
def mirrors(monkeypatch, tmp_path):
    """Call it with the behaviour of each mirror. Returns the paths that were requested."""
    requests = []

    class Mirror(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            _, kind, name = self.path.split("/")
            whole = gzip.compress(FILES[name.removesuffix(".gz")])
            body = {"good": whole, "half": whole[:20]}.get(kind, b"<html>Sign in</html>")
            self.send_response(403 if kind == "forbidden" else 200)
            self.send_header("Content-Length", len(whole if kind == "half" else body))
            self.end_headers()
            self.wfile.write(body)

    server = http.server.HTTPServer(("127.0.0.1", 0), Mirror)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setattr(fashion_mnist, "SHA256", sums)
    monkeypatch.setattr(fashion_mnist, "DEBIAN_FOLDER", tmp_path / "absent")
    monkeypatch.setenv("TINYNET_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def serve(*kinds):
        urls = [f"http://127.0.0.1:{server.server_port}/{kind}/" for kind in kinds]
        monkeypatch.setattr(fashion_mnist, "MIRRORS", urls)
        return requests

    yield serve
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("first", ["forbidden", "half", "html"])
def test_the_next_mirror_is_tried_and_the_download_is_kept(first, mirrors):
    requests = mirrors(first, "good")
    assert_loaded(fashion_mnist.load_data())
    assert_loaded(fashion_mnist.load_data())
    assert len(requests) == 8


def test_when_all_mirrors_fail_nothing_is_cached(mirrors, tmp_path):
    mirrors("forbidden", "half", "html")
    with pytest.raises(OSError, match=r"download train-images.*403.*Put .* in .*fashion-mnist"):
        fashion_mnist.load_data()
    assert not list((tmp_path / "fashion-mnist").iterdir())


def test_a_damaged_cache_is_fetched_again(mirrors, tmp_path):
    mirrors("good")
    fashion_mnist.load_data()
    (tmp_path / "fashion-mnist" / f"{idx.NAMES[1]}.gz").write_text("<html>")
    assert_loaded(fashion_mnist.load_data())
