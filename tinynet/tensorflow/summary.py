"""`tf.summary`: numbers, pictures, sounds and text for TensorBoard. It needs the extra
`tensorboard`. Each function says whether there was a writer to write to."""

import io
import time
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self, SupportsInt

import numpy as np

from tinynet import files
from tinynet.arguments import positive
from tinynet.callbacks.loggers import tensorboardx
from tinynet.ops.arrays import convert_to_numpy
from tinynet.tensorflow.tensors import tensor
from tinynet.utils.registry import assigned

IS_WAV = b"\x10\x0b"  # TensorBoard's AudioPluginData(encoding=WAV)
Step = SupportsInt | None
_default: ContextVar[tuple["SummaryWriter | None", Step]] = ContextVar(
    "writer", default=(None, None)
)


class SummaryWriter:
    """A new event file in `logdir`. Each event is written at once."""

    def __init__(self, logdir: files.Where, suffix: str) -> None:
        records = tensorboardx().record_writer.RecordWriter
        path = Path(logdir, f"events.out.tfevents.{time.time_ns()}{suffix}").absolute()
        files.prepare(path)
        self._records = records(str(path))
        self._write(file_version="brain.Event:2")

    def _write(self, **fields: object) -> None:
        event = tensorboardx().proto.event_pb2.Event(wall_time=time.time(), **fields)
        self._records.write(event.SerializeToString())
        self._records.flush()

    @contextmanager
    def as_default(self, step: Step = None) -> Iterator[Self]:
        """Inside this block summaries go here, at `step` unless they have their own."""
        with assigned(_default, (self, step)):
            yield self

    def set_as_default(self, step: Step = None) -> None:
        """From now on summaries go here, at `step` unless they have their own."""
        _default.set((self, step))

    def flush(self) -> None:
        """Hand what has been written to the system."""
        self._records.flush()

    def close(self) -> None:
        """Close the file."""
        self._records.close()

    def __del__(self) -> None:
        if hasattr(self, "_records"):
            self.close()


def create_file_writer(
    logdir: files.Where,
    max_queue: int | None = None,
    flush_millis: int | None = None,
    filename_suffix: str | None = None,
) -> SummaryWriter:
    """A writer. No event waits, so it keeps within any `max_queue` and `flush_millis`."""
    return SummaryWriter(logdir, filename_suffix or "")


def flush(writer: SummaryWriter | None = None) -> None:
    """Flush this writer, or else the default one."""
    if writer := writer or _default.get()[0]:
        writer.flush()


def _write(name: str, step: Step, description: str | None, plugin: str, **value: object) -> bool:
    writer, usual = _default.get()
    if writer is None:
        return False
    if (step := usual if step is None else step) is None:
        raise ValueError(f"The summary {name!r} needs a step.")
    plugin_data = {"plugin_name": plugin, "content": IS_WAV if plugin == "audio" else b""}
    metadata = {"plugin_data": plugin_data, "summary_description": description}
    writer._write(step=int(step), summary={"value": [{"tag": name, "metadata": metadata, **value}]})
    return True


def _array(data: Any) -> np.ndarray:
    return convert_to_numpy(tensor(data))


def _strings(texts: list[bytes], shape: tuple[int, ...]) -> dict[str, object]:
    dims = [{"size": n} for n in shape]
    return {"dtype": "DT_STRING", "string_val": texts, "tensor_shape": {"dim": dims}}


def scalar(name: str, data: Any, step: Step = None, description: str | None = None) -> bool:
    """One number."""
    value = {"dtype": "DT_FLOAT", "float_val": [float(data)]}
    return _write(name, step, description, "scalars", tensor=value)


def histogram(
    name: str,
    data: Any,
    step: Step = None,
    buckets: int | None = None,
    description: str | None = None,
) -> bool:
    """How many values lie in each of `buckets` equal ranges, or else of 30."""
    counts, edges = np.histogram(_array(data).astype(float), 30 if buckets is None else buckets)
    rows = np.column_stack([edges[:-1], edges[1:], counts])
    shape = {"dim": [{"size": n} for n in rows.shape]}
    value = {"dtype": "DT_DOUBLE", "double_val": rows.ravel(), "tensor_shape": shape}
    return _write(name, step, description, "histograms", tensor=value)


def image(
    name: str, data: Any, step: Step = None, max_outputs: int = 3, description: str | None = None
) -> bool:
    """The first of (images, height, width, 1 to 4 channels), as uint8 or as floats from 0 to 1."""
    from PIL import Image

    x = _array(data)
    if x.ndim != 4 or not 1 <= x.shape[3] <= 4 or not (x.dtype.kind == "f" or x.dtype == np.uint8):
        raise ValueError(
            "It needs (images, height, width, 1 to 4 channels) of floats or uint8, "
            f"not {x.shape} of {x.dtype}."
        )
    texts = [b"%d" % x.shape[2], b"%d" % x.shape[1]]
    for pixels in x[: positive("max_outputs", max_outputs)]:
        if x.dtype.kind == "f":
            pixels = np.clip(pixels * 255.5, 0, 255).astype(np.uint8)
        picture = Image.fromarray(pixels[..., 0] if x.shape[3] == 1 else pixels)
        picture.save(png := io.BytesIO(), "png")
        texts.append(png.getvalue())
    return _write(name, step, description, "images", tensor=_strings(texts, (len(texts),)))


def audio(
    name: str,
    data: Any,
    sample_rate: SupportsInt,
    step: Step = None,
    max_outputs: int = 3,
    *,
    description: str | None = None,
) -> bool:
    """The first of (clips, samples, channels), with values from -1 to 1."""
    if (x := _array(data)).ndim != 3:
        raise ValueError(f"It needs (clips, samples, channels), not {x.shape}.")
    texts = []
    for clip in x[: positive("max_outputs", max_outputs)]:
        with wave.open(sound := io.BytesIO(), "wb") as file:
            file.setparams((x.shape[2], 2, int(sample_rate), 0, "NONE", ""))
            file.writeframes(np.clip(np.round(clip * 32768), -32768, 32767).astype("=i2").tobytes())
        texts += [sound.getvalue(), b""]  # with no label
    return _write(name, step, description, "audio", tensor=_strings(texts, (len(texts) // 2, 2)))


def text(name: str, data: Any, step: Step = None, description: str | None = None) -> bool:
    """A string, or a list or table of them. TensorBoard shows them as Markdown."""
    table = np.array(data, object)
    if not all(isinstance(x, str | bytes) for x in table.flat):
        raise TypeError(f"The summary {name!r} needs strings.")
    texts = [x.encode() if isinstance(x, str) else x for x in table.flat]
    return _write(name, step, description, "text", tensor=_strings(texts, table.shape))
