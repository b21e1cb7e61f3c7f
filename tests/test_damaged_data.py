"""Damaged and oversized data files and pictures: a ValueError that names the file, and quickly."""

import gzip
import io
import struct
import sys
import zipfile
import zlib

import numpy as np
import pytest
from helpers import idx_bytes, python
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib import format as npy
from PIL import Image

from tinynet import datasets, pictures
from tinynet.datasets import examples, idx

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 3, 3), dtype="uint8")
LABELS = np.uint8([0, 1, 2] * 2)


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def picture_bytes(kind):
    return written(lambda file: Image.fromarray(IMAGES.reshape(9, 6)).save(file, kind))


def npz_claiming(shape, values):
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    array = written(lambda file: npy.write_array_header_1_0(file, header)) + values
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", array)
        archive.writestr("y.npy", array)
    return file.getvalue()


def png_claiming(width, height):
    png = bytearray(picture_bytes("PNG"))
    png[16:24] = struct.pack(">2I", width, height)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return png


def idx_claiming(*shape):
    return bytes([0, 0, 8, len(shape)]) + struct.pack(f">{len(shape)}I", *shape)


UNDER_A_CAP = """
import os, pathlib, resource, sys
import PIL.Image
from tinynet import datasets, pictures
in_use = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (in_use + (200 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
readers = {".idx": datasets.idx.read, ".png": pictures.prepare, ".jpg": pictures.prepare}
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        readers.get(path.suffix, datasets.load)(path)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="measures memory through /proc")
def test_refusals_need_little_memory_and_time(tmp_path):
    gigabyte = gzip.compress(bytes(1 << 24)) * 64
    jpeg = bytearray(picture_bytes("JPEG"))
    jpeg[(at := jpeg.index(b"\xff\xc0") + 5) : at + 4] = struct.pack(">2H", 65000, 65000)
    huge_member = bytearray(npz_claiming((9,), bytes(9)))
    huge_member[(at := huge_member.index(b"PK\1\2") + 24) : at + 4] = b"\xfe\xff\xff\xff"
    files = {
        "claim.idx": (idx_claiming(10**6, 28, 28) + bytes(99), "holds only 99"),
        "over.idx": (gzip.compress(idx_claiming(10**7, 28, 28)) + gigabyte, "limit"),
        "bomb.idx": (gzip.compress(idx_claiming(1, 28, 28)) + gigabyte, "holds more"),
        "short.idx": (gzip.compress(idx_claiming(1 << 30)) + gigabyte[:-9], "cut short"),
        "claim.npz": (npz_claiming((10**6, 28, 28), bytes(99)), "does not hold"),
        "over.npz": (huge_member, "limit"),
        "line.csv": (b"0," * (1 << 21), "line 1 is over the limit"),
        "wide.csv": ((b"0," * 500_000 + b"\n") * 60, "columns"),
        "classes.csv": (b"".join(b"%d,0,0,0,9\n" % i for i in range(5000)), "5,000 classes"),
        "over.png": (png_claiming(9000, 9000), "50,000,000"),
        "bomb.png": (png_claiming(10**5, 10**5), "limit"),
        "bomb.jpg": (jpeg, "limit"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    messages = python("-c", UNDER_A_CAP, tmp_path).stdout.splitlines()
    for name, message in zip(sorted(files), messages, strict=True):
        assert name in message
        assert files[name][1] in message


def test_a_table_or_a_folder_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "MOST_BYTES", 50)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1.png").write_bytes(picture_bytes("PNG"))
    (tmp_path / "a/d.csv").write_bytes(SOUND["d.csv"])
    for path in (tmp_path, tmp_path / "a/d.csv"):
        with pytest.raises(ValueError, match="limit is 50"):
            datasets.load(path)


ROWS = np.column_stack([LABELS, IMAGES.reshape(6, 9)])
SOUND = {
    "d.idx": idx_bytes(IMAGES),
    "gz.idx": gzip.compress(idx_bytes(IMAGES), mtime=0),
    "d.npz": written(lambda file: np.savez(file, x=IMAGES, y=LABELS)),
    "d.csv": written(lambda file: np.savetxt(file, ROWS, "%d", ",")),
    "h.csv": b"t\nLabel;a;b;c;d;e;f;g;h;3x3\n" + written(lambda f: np.savetxt(f, ROWS, "%d", ";")),
    "d.png": picture_bytes("PNG"),
    "d.jpg": picture_bytes("JPEG"),
}
PIECES = st.binary(max_size=4) | st.sampled_from(
    [bytes([c]) for c in b'",;\t\n\r -.e0\0\xff'] + [b"label", b"nan", b"1e99", b"\xff" * 4]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 1, 4, 999]), PIECES), max_size=5)


def fuzz(name, folder, count):
    @settings(max_examples=count, deadline=None, derandomize=True, database=None)
    @given(EDITS)
    def read_or_refuse(edits):
        content = bytearray(SOUND[name])
        for place, length, piece in edits:
            content[(at := int(place * len(content))) : at + length] = piece
        (path := folder / name).write_bytes(content)
        read = {".idx": idx.read, ".png": pictures.prepare, ".jpg": pictures.prepare}
        try:
            images = read.get(path.suffix, lambda path: datasets.load(path).train.images)(path)
        except ValueError as error:
            assert name in str(error)
        else:
            assert images.dtype == "uint8"
            assert images.size

    read_or_refuse()


@pytest.mark.parametrize("count", [150, pytest.param(5000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SOUND)
def test_any_damage_is_read_or_refused(name, count, tmp_path):
    fuzz(name, tmp_path, count)
