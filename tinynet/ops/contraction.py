"""`einsum`, as transposes, sums and matrix products. A letter names each axis."""

import functools
import math
import string
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from tinynet.autodiff import Shape, Tensor
from tinynet.ops.core import keeping_integers, transpose
from tinynet.ops.matrices import diagonal


class Plan(NamedTuple):
    """How to work out one `einsum`."""

    inputs: list[str]  # the letters of each operand, without those of its axes of length 1
    output: str
    lengths: dict[str, int]
    order: list[Shape]  # the operands to join at each step; their product becomes the last


@functools.lru_cache(1024)
def planned(subscripts: str, *shapes: Shape) -> Plan:
    blanks = [np.broadcast_to(0.0, shape) for shape in shapes]
    try:  # NumPy checks the subscripts, and finds an order that keeps the products small
        _, *order = np.einsum_path(subscripts, *blanks, optimize=("greedy", 2**62))[0]
    except (ValueError, IndexError) as error:
        raise ValueError(f"einsum {subscripts!r} does not fit shapes {shapes}: {error}") from None
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)  # for the "..."
    terms = left.split(",")
    widths = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes)]
    inputs = [term.replace("...", spare[:width][::-1]) for term, width in zip(terms, widths)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    if max(widths) and "..." not in output:
        raise ValueError(f"The output of einsum {subscripts!r} needs a '...', as its inputs have.")

    lengths: dict[str, int] = {}
    for letters, shape in zip(inputs, shapes):
        if len(set(zip(letters, shape))) > len(set(letters)):
            raise ValueError(f"einsum {subscripts!r} takes a diagonal of unequal axes in {shape}.")
        lengths |= {c: n for c, n in zip(letters, shape) if lengths.get(c, 1) == 1}
    inputs = ["".join(c for c, n in zip(*each) if n != 1) for each in zip(inputs, shapes)]
    return Plan(inputs, output.replace("...", spare[: max(widths)][::-1]), lengths, order)


class Term(NamedTuple):
    """An operand, with a letter for each axis."""

    x: Tensor
    letters: str

    def only(self, wanted: Collection[str]) -> "Term":
        """A repeated letter takes a diagonal, and one that is not wanted is summed over."""
        x, letters = self
        for c in letters:
            if (first := letters.find(c)) != (last := letters.rfind(c)):
                x = diagonal(x, 0, first, last)
                letters = letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + c
        axes = [i for i, c in enumerate(letters) if c not in wanted]
        return Term(x.sum(axes) if axes else x, "".join(c for c in letters if c in wanted))

    def arranged(self, *groups: str) -> Tensor:
        """With one axis for each group of letters. A letter that it lacks has length 1."""
        lengths = dict(zip(self.letters, self.x.shape))
        x = transpose(self.x, [self.letters.index(c) for c in "".join(groups) if c in lengths])
        return x.reshape([math.prod(lengths.get(c, 1) for c in group) for group in groups])


def product(a: Term, b: Term, wanted: str, lengths: dict[str, int]) -> Term:
    """Multiply two terms, and sum over the letters that are not wanted."""
    a, b = a.only(wanted + b.letters), b.only(wanted + a.letters)
    batch = "".join(c for c in a.letters if c in b.letters and c in wanted)
    inner = "".join(c for c in a.letters if c not in wanted)
    rows = "".join(c for c in a.letters if c not in b.letters)
    columns = "".join(c for c in b.letters if c not in a.letters)
    if not (inner and rows + columns):  # the matrices would have a depth of 1, or one element
        every = a.letters + columns
        return Term(a.arranged(*every) * b.arranged(*every), every).only(wanted)
    y = a.arranged(*batch, rows, inner) @ b.arranged(*batch, inner, columns)
    return Term(y.reshape([lengths[c] for c in batch + rows + columns]), batch + rows + columns)


@keeping_integers
def contract(*operands: Tensor, subscripts: str) -> Tensor:
    """`einsum`, with its tensors first."""
    inputs, output, lengths, order = planned(subscripts, *(x.shape for x in operands))
    terms = [Term(x.squeeze(), letters) for x, letters in zip(operands, inputs)]
    for places in order:
        total, *others = [terms.pop(i) for i in sorted(places, reverse=True)][::-1]
        while others:
            other = others.pop()
            wanted = output + "".join(term.letters for term in terms + others)
            total = product(total, other, wanted, lengths)
        terms.append(total)
    return terms[0].only(output).arranged(*output)


def einsum(subscripts: str, *operands: Any, optimize: Any = True) -> Tensor:
    """Multiply the operands, and sum over each letter that the output lacks: "ij,jk->ik" is a
    matrix product. The order of the products is always optimized, whatever `optimize` says."""
    if not (isinstance(subscripts, str) and operands):
        raise TypeError('einsum takes subscripts and then tensors, as in einsum("ij,j->i", a, b).')
    return contract(*operands, subscripts=subscripts)
