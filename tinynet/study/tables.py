"""Rows of text in aligned columns."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """`sides` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths)).rstrip()
        for row in rows
    ]


def shape_text(shape: Sequence[int]) -> str:
    """Without spaces, as in (128,10)."""
    return f"({','.join(map(str, shape))})"
