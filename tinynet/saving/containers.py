"""Zip and HDF5 files, read whole into memory, with no trust in what they say of themselves."""

import functools
import io
import json
import math
import os
import re
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tinynet.files import Where, atomic
from tinynet.interrupts import uninterrupted

if TYPE_CHECKING:
    from h5py import Dataset, Group

MIB = 1 << 20
UNPACKED_ALWAYS, UNPACKED_RATIO = 256 * MIB, 10  # a zip may unpack to the larger of these
JSON_ALWAYS = 8 * MIB  # and a JSON member to the larger of this and the zip's size
OBJECTS_ALWAYS, BYTES_OF_AN_OBJECT = 100_000, 64  # groups, arrays and chunks in an HDF5 file
ATTRIBUTES = (
    "model_config",
    "training_config",
    "tinynet",
    "keras_version",
    "backend",
    "layer_names",
    "weight_names",
)


@dataclass
class Hdf5:
    """Arrays and attributes, by their paths."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)  # strings, and lists of them
    groups: list[str] = field(default_factory=list)  # to make even if they stay empty


@contextmanager
def refusing(path: Where) -> Iterator[None]:
    """Whatever a file's content makes go wrong becomes a ValueError that names the file."""
    if Path(path, "saved_model.pb").is_file():
        raise ValueError(f"{path} is a SavedModel of TensorFlow. Have Keras save it as a .h5 file.")
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        yield
    except PermissionError:
        raise
    except ValueError as error:
        raise ValueError(f"Cannot load {path}. {error}") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"Cannot load {path}. It is damaged or unsupported ({cause}).") from error


def write_zip(path: Where, members: Mapping[str, object]) -> None:
    """A member is bytes, or else is written as JSON."""
    contents = {n: x if isinstance(x, bytes) else json.dumps(x) for n, x in members.items()}
    with atomic(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def read_zip(path: Where, names: list[str]) -> dict[str, Any]:
    """Those of the named members that are there: JSON parsed, and the rest as HDF5."""
    size, members = os.path.getsize(path), {}
    with zipfile.ZipFile(path) as archive:
        for info in (archive.getinfo(name) for name in names if name in archive.namelist()):
            is_json = info.filename.endswith(".json")
            limit = (
                max(JSON_ALWAYS, size) if is_json else max(UNPACKED_ALWAYS, UNPACKED_RATIO * size)
            )
            if info.file_size > limit:
                raise ValueError(
                    f"Its {info.filename} would unpack to {info.file_size // MIB:,} MiB; "
                    f"the limit for a file of this size is {limit // MIB:,} MiB."
                )
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(
                    f"Its {info.filename} is compressed in a way that Keras never uses."
                )
            with archive.open(info) as member:
                content = member.read(info.file_size + 1)  # reaching the end checks the CRC
            members[info.filename] = json.loads(content) if is_json else read_hdf5(content)
    return members


@functools.cache
def imported_h5py() -> ModuleType:
    with uninterrupted():
        import h5py
    return h5py


def hdf5_bytes(content: Hdf5) -> bytes:
    h5py = imported_h5py()
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver="v110") as file:  # which has checksums
        for name in content.groups:
            file.require_group(name)
        for name, array in content.arrays.items():
            checked = (
                {"chunks": array.shape, "fletcher32": True} if array.ndim and array.size else {}
            )
            file.create_dataset(name, data=array, **checked)
        for name, value in content.attributes.items():
            group, _, key = name.rpartition("/")
            text = np.char.encode(np.array(value, str))  # HDF5 checks no string of varying length
            file.require_group(group or "/").attrs[key] = text if text.size else np.zeros(0)
    return buffer.getvalue()


def read_hdf5(source: bytes) -> Hdf5:
    """Only plain arrays of numbers that lie in the file itself are accepted."""
    h5py = imported_h5py()
    content, room, objects = Hdf5(), len(source), 0
    most_objects = max(OBJECTS_ALWAYS, len(source) // BYTES_OF_AN_OBJECT)
    groups = {}
    with h5py.File(io.BytesIO(source), "r") as file:
        waiting, met = [("", file)], {file["/"].id}
        while waiting:
            prefix, group = waiting.pop()
            groups[prefix] = group
            for key in members_of(group):
                name = prefix + key
                if not isinstance(group.get(key, getlink=True), h5py.HardLink):
                    raise ValueError(f"{name!r} is a link, and tinynet follows none.")
                if (item := group[key]).id in met:
                    raise ValueError(f"{name!r} is a second link to one object.")
                met.add(item.id)
                if isinstance(item, h5py.Group):
                    waiting.append((f"{name}/", item))
                    objects += 1 + name.count("/") // 16  # so that depth has a limit too
                else:
                    refuse_unusual(name, item)
                    chunks = item.chunks or item.shape
                    objects += math.prod(-(-n // max(m, 1)) for n, m in zip(item.shape, chunks))
                    room -= max(item.size, math.prod(chunks)) * item.dtype.itemsize
                if room < 0:
                    raise ValueError(
                        f"{name!r} claims more values than the file holds: {item.shape}."
                    )
                if objects > most_objects:
                    raise ValueError(
                        f"It has more than {most_objects:,} groups, arrays and chunks."
                    )
                if isinstance(item, h5py.Dataset):
                    content.arrays[name] = np.asarray(item[()])
        attributes = [
            (prefix + key, group.attrs, key)
            for prefix, group in groups.items()
            for key in filter(group.attrs.__contains__, ATTRIBUTES)
        ]
        if any(found.get_id(key).dtype.hasobject for _, found, key in attributes):
            refuse_broken_heaps(source)
        content.attributes = {name: as_text(found[key]) for name, found, key in attributes}
    return content


def members_of(group: "Group") -> list[str]:
    """To sort them, the HDF5 library builds a table, and crashes if damage cuts that short."""
    names: list[bytes] = []
    group.id.links.iterate(names.append, order=imported_h5py().h5.ITER_NATIVE)
    return sorted(name.decode() for name in names)


def refuse_broken_heaps(source: bytes) -> None:
    """The HDF5 library loops for ever on a heap of strings whose entries do not add up."""
    end = 0
    for heap in re.finditer(b"GCOL\x01", source):
        at, is_whole = heap.start() + 16, heap.start() >= end
        end = heap.start() + struct.unpack_from("<Q", source, at - 8)[0]
        while is_whole and at + 16 <= end <= len(source):
            index, size = struct.unpack_from("<H6xQ", source, at)
            at += 16 + size + -size % 8 if index else size  # entry 0 is the free space
            is_whole = bool(index or size)
        if not (is_whole and at <= end <= len(source)):
            raise ValueError("It is damaged: a heap of strings in it does not add up.")


def refuse_unusual(name: str, dataset: "Dataset") -> None:
    h5py = imported_h5py()
    if dataset.is_virtual or dataset.external:
        raise ValueError(f"{name!r} links to values in another file, and tinynet follows no link.")
    settings = dataset.id.get_create_plist()
    filters = {settings.get_filter(i)[0] for i in range(settings.get_nfilters())}
    if filters - {h5py.h5z.FILTER_FLETCHER32}:  # one could load a plugin, or unpack without end
        raise ValueError(f"{name!r} is compressed, which Keras never does.")
    if dataset.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} holds {dataset.dtype}, not numbers.")
    if dataset.size and not dataset.id.get_storage_size():
        raise ValueError(f"{name!r} claims more values than the file holds: {dataset.shape}.")


def as_text(value: Any) -> str | list[object]:
    if np.ndim(value):
        return [as_text(each) for each in value]
    return value.decode() if isinstance(value, bytes) else str(value)
