"""CSV files with an image in each row: a label, and a column for each pixel."""

import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

import numpy as np

from tinynet.datasets.classes import as_seen
from tinynet.datasets.examples import (
    FEW_COLUMNS,
    MEASUREMENTS,
    Examples,
    as_names,
    examples_of,
    is_square,
    refuse_oversized,
)

Line = tuple[int, str]  # its number, and its text
LONGEST_LINE, MOST_COLUMNS = 1 << 21, 70_000
BLOCK = 1 << 21  # characters parsed at a time
DELIMITERS = ",;\t|"
LABEL_HEADINGS = ("label", "labels", "class", "target", "digit", "category", "y")
UNUSED_HEADING = re.compile(r"|id|index|image_?id|unnamed: \d+")
PIXEL_HEADING = re.compile(r"(pix|px).*|p_?\d+|\d+x\d+")


class Unlabelled(ValueError):
    """The table has pixels alone, as the test file of a Kaggle competition does."""


@dataclass
class Layout:
    delimiter: str
    width: int  # the number of columns
    label: int | None
    is_label_certain: bool
    pixels: list[int]  # in the order of the image
    headings: list[str]
    shape: tuple[int, ...] = (-1,)

    def row_type(self, pixel_type: type) -> np.dtype:
        """A field for each run of pixel columns and one for each other column, named by place."""
        fields: list[tuple] = []
        for is_pixel, run in itertools.groupby(range(self.width), set(self.pixels).__contains__):
            places = list(run)
            if is_pixel:
                fields.append((f"pixels {places[0]}", pixel_type, (len(places),)))
            else:
                fields += [(str(place), object) for place in places]
        return np.dtype(fields)

    def is_of_measurements(self) -> bool:
        """Too few columns for an image, or a few that each have a name of their own."""
        if self.headings and PIXEL_HEADING.fullmatch(self.headings[self.pixels[-1]]):
            return False
        is_named = bool(self.headings) and not numbered(self.headings, self.label)
        return len(self.pixels) < (FEW_COLUMNS if is_named else 16)


def read_images(path: str | Path) -> np.ndarray:
    """The images of a table that needs no labels, such as the test.csv of a Kaggle competition."""
    return read(Path(path), needs_labels=False).images


def read(path: Path, needs_labels: bool = True) -> Examples:
    blocks, labels, numbers = [], [], []
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = filled_lines(file)
            layout, first_rows = find_layout(next_block(lines, 50))
            if needs_labels and layout.label is None:
                count = len(layout.pixels)
                raise Unlabelled(f"its {count} columns are all pixels. Add a column named label.")
            lines = itertools.chain(first_rows, lines)
            while block := next_block(lines):
                pixels, names = parse(block, layout)
                blocks.append(pixels)
                labels += names
                numbers += [number for number, _ in block]
                refuse_oversized("it", len(labels) * len(layout.pixels))
        refuse_stray_labels(labels, numbers)
        images = np.concatenate(blocks)
        if not layout.is_label_certain and has_label_last(labels, images):
            corners = np.array([number_in(cell) for cell in labels], np.float32)
            if images.dtype != np.uint8 or np.isin(corners, range(256)).all():
                corners = corners.astype(images.dtype)
            labels, images = images[:, -1].tolist(), np.column_stack([corners, images[:, :-1]])
            layout.pixels = [layout.label or 0, *layout.pixels[:-1]]
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except (ValueError, csv.Error) as error:
        kind = Unlabelled if isinstance(error, Unlabelled) else ValueError
        raise kind(f"Cannot read {path}: {error}") from None
    classes = as_names(path, np.array(labels))
    if layout.is_of_measurements():
        raise ValueError(f"Cannot read {path}: {MEASUREMENTS.format(len(layout.pixels))}")

    def place(image: int, pixel: int, value: float) -> str:
        return f"line {numbers[image]} has '{value:g}' in column {layout.pixels[pixel] + 1}"

    return examples_of(path, images.reshape(len(labels), *layout.shape), classes, numbers, place)


def filled_lines(file: TextIO) -> Iterator[Line]:
    for number, text in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
        if len(text) > LONGEST_LINE:
            raise ValueError(f"line {number} is over the limit of {LONGEST_LINE:,} characters.")
        if text.strip(f'{DELIMITERS}" \xa0\n'):
            yield number, text


def next_block(lines: Iterator[Line], most: int | None = None) -> list[Line]:
    block, size = [], 0
    for line in itertools.islice(lines, most):
        block.append(line)
        if (size := size + len(line[1])) > BLOCK and len(block) > 2:
            break
    return block


def cells_of(text: str, delimiter: str) -> list[str]:
    return [as_seen(cell) for cell in next(csv.reader([text], delimiter=delimiter))]


def number_in(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".")) if cell.isascii() and "_" not in cell else None
    except ValueError:
        return None


def find_layout(lines: list[Line]) -> tuple[Layout, list[Line]]:
    """Which column is which, judged by the first lines; and those of them that are images."""
    # A decimal comma can outnumber the real delimiter, so a comma is the last resort.
    counts = {d: max((text.count(d) for _, text in lines), default=0) for d in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda d: counts[d] / (2 if d == "," else 1))
    if counts[delimiter] >= MOST_COLUMNS:
        raise ValueError(f"it has more than the limit of {MOST_COLUMNS:,} columns.")
    rows = [cells_of(text, delimiter) for _, text in lines]
    # Titles above the table fill few of their cells, and few of those with numbers.
    filled = [sum(map(bool, row)) for row in rows]
    numeric = [sum(number_in(cell) is not None for cell in row) for row in rows]
    starts = [i for i in range(len(rows)) if filled[i] > max(filled) / 2 or numeric[i] > 3]
    if not starts or max(numeric) < 2:
        raise ValueError("it has no rows of pixels between commas, semicolons or tabs.")
    lines, rows = lines[starts[0] :], rows[starts[0] :]

    headings = [cell.lower() for cell in rows[0]]
    counting = [cell for cell in headings if cell.isdecimal()]  # pandas numbers its columns
    is_counting = len(counting) > 9 and counting == [str(i) for i in range(len(counting))]
    if is_counting or "label" in headings or numeric[starts[0]] < filled[starts[0]] / 2:
        lines, rows = lines[1:], rows[1:]
    else:
        headings = []
    if not rows:
        raise ValueError("it has a header but no images.")
    return columns_of(headings, rows, delimiter), lines


def columns_of(headings: list[str], rows: list[list[str]], delimiter: str) -> Layout:
    width = len(headings or max(rows, key=lambda row: sum(len(r) == len(row) for r in rows)))
    rows = [row for row in rows if len(row) == width]
    if headings:
        used = [i for i, name in enumerate(headings) if not UNUSED_HEADING.fullmatch(name)]
    else:
        used = [i for i in range(width) if any(row[i] for row in rows)]
    named = [headings.index(name) for name in LABEL_HEADINGS if name in headings]
    if len(used) < 2:
        raise ValueError("it needs a label and pixels in each row.")
    if not named and len(others := {*used} - {*numbered(headings, None)}) == 1:
        named = [*others]
    if not named and rows and all(number_in(row[used[-1]]) is None for row in rows):
        named = used[-1:]
    label = None if not named and is_square(len(used)) else (named or used)[0]
    pixels = numbered(headings, label) or [i for i in used if i != label]
    layout = Layout(delimiter, width, label, bool(named) or label is None, pixels, headings)
    # Headings from 1x1 to 28x28 give the shape; otherwise it is a square.
    if headings and (size := re.fullmatch(r"(\d{1,4})x(\d{1,4})", headings[pixels[-1]])):
        shape = int(size[1]), int(size[2])
        if shape[0] * shape[1] == len(pixels):
            return replace(layout, shape=shape)
    if not is_square(len(pixels)):
        raise ValueError(
            f"beside the label, its rows have {len(pixels)} columns, which are not the pixels of "
            "a square image. If it holds images, remove any other columns."
        )
    return layout


def numbered(headings: list[str], label: int | None) -> list[int]:
    """Columns such as pixel0, pixel1 or 1x1, 1x2 by number, if nearly all are of one kind."""
    kinds = [re.sub(r"\d{1,9}", "#", name) for name in headings]
    kind = max(sorted(set(kinds)), key=Counter(kinds).__getitem__, default="")
    columns = [i for i in range(len(kinds)) if kinds[i] == kind and i != label]
    if "#" not in kind or len(columns) < 0.75 * len(headings):
        return []
    return sorted(columns, key=lambda i: [int(n) for n in re.findall(r"\d{1,9}", headings[i])])


def has_label_last(labels: list[str], pixels: np.ndarray) -> bool:
    """Whether what was read as the label is a blank corner pixel, and the last column the label.

    Only the whole file can tell: in sorted data, the first rows all have the label 0.
    """
    first, last = np.array([number_in(label) for label in labels], float), pixels[:, -1]
    if not (np.isfinite(first).all() and np.isin(last, range(100)).all()):
        return False
    grounds = 0, 255, float(pixels.min()), float(pixels.max())
    is_blank = [any(np.isclose(x, g, 1e-3).mean() > 0.9 for g in grounds) for x in (first, last)]
    if not any(is_blank) and first.max() >= 100:
        raise ValueError("the label could be first or last. Add a header that names it label.")
    is_fraction = np.mean(first % 1 > 0) > 0.5  # which no label is
    return (is_blank[0] or is_fraction) and not is_blank[1]


def parse(block: list[Line], layout: Layout) -> tuple[np.ndarray, list[str]]:
    """The pixels and labels of some lines. Bytes are tried first, for they parse much faster."""
    texts = [text for _, text in block]
    for pixel_type in (np.uint8, np.float32):
        try:
            row_type = layout.row_type(pixel_type)
            # Before 2.3, NumPy reads 0.7 as the byte 0, and only warns.
            with warnings.catch_warnings(action="error", category=DeprecationWarning):
                table = np.loadtxt(texts, row_type, None, layout.delimiter, quotechar='"', ndmin=1)
        except ValueError:
            if layout.delimiter != ",":
                texts = [re.sub(r",(?=\d)", ".", text) for text in texts]
            continue
        pixels = np.hstack([table[name] for name in row_type.names or () if "pixels" in name])
        if layout.pixels != sorted(layout.pixels):
            pixels = pixels[:, np.argsort(np.argsort(layout.pixels))]
        cells = ["0"] * len(table) if layout.label is None else table[str(layout.label)].tolist()
        labels = [as_seen(cell) for cell in cells]
        if len(table) == len(block) and all(map(is_label, labels)):
            # Half precision keeps every level of a byte, also when divided by 255.
            is_small = pixel_type is np.float32 and np.abs(pixels).max() <= 255
            return pixels.astype(np.float16) if is_small else pixels, labels
    faults = (f"line {number} {fault}." for number, text in block for fault in check(text, layout))
    raise ValueError(next(faults, f"lines {block[0][0]} to {block[-1][0]} have stray quotes."))


def refuse_stray_labels(labels: list[str], numbers: list[int]) -> None:
    """A slip of the keyboard, or a row of totals, must not become a class."""
    counts = Counter(labels)
    words = [label for label in counts if number_in(label) is None]
    spellings: dict[str, str] = {}
    for word in words:
        plain = word.casefold()
        if counts[word] == 1 and (len(counts) > 2 * len(words) or plain in ("total", "sum")):
            doubt = "which does not look like a class"
        elif len(plain) > 1 and spellings.setdefault(plain, word) != word:
            doubt = f"but an earlier line has {spellings[plain]!r}"  # "a" and "A" may differ
        else:
            continue
        raise ValueError(f"line {numbers[labels.index(word)]} has {word!r} for a label, {doubt}.")


def is_label(cell: str) -> bool:
    return cell.lower() not in ("", "nan", "n/a", "#n/a", "null") and len(cell) <= 255


def check(text: str, layout: Layout) -> Iterator[str]:
    """What is wrong with a line."""
    cells = cells_of(text, layout.delimiter)
    if len(cells) != layout.width:
        yield f"has {len(cells)} columns, not {layout.width}"
        return
    if layout.label is not None and not is_label(cells[layout.label]):
        yield f"has {cells[layout.label][:20]!r} in column {layout.label + 1}, not a label"
    for i in layout.pixels:
        value = None if layout.delimiter == "," and "," in cells[i] else number_in(cells[i])
        if value is None:
            yield f"has {cells[i][:20]!r} in column {i + 1}, not a pixel"
