"""The names of classes: one spelling for each, and which of a model's a label means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
CLOTHES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")


def as_seen(text: str) -> str:
    """Texts that look the same become the same: spaces of all kinds, accents, hidden marks."""
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", text)).split())


def class_name(label: object) -> str:
    """7, "07" and "7.0" are all the class "7"."""
    text = as_seen(label.decode(errors="replace") if isinstance(label, bytes) else str(label))
    try:
        number = float(text)
    except ValueError:
        return text
    return str(int(number)) if number.is_integer() and "_" not in text else text


def loosely(name: str) -> str:
    """A folder cannot be called "T-shirt/top", and may well be called "ankle_boot"."""
    name = as_seen(name)
    return re.sub(r"(?<=[^\W\d])[ _/-]+(?=[^\W\d])", "", name).casefold() if name[1:] else name


def places_of(labels: Sequence[str], class_names: Sequence[str]) -> list[int]:
    """Each label's place in `class_names`, or -1.

    Where those are words, a number means the digit so spelled, the class so numbered in
    Fashion-MNIST, or else that place.
    """
    keys = [loosely(name) for name in class_names]
    counts = Counter(keys)
    places = {key: i for i, key in enumerate(keys) if counts[key] == 1}
    if not any(name.isdecimal() for name in class_names):
        clothes = [loosely(name) for name in CLOTHES]
        if places.keys() == {*clothes} or counts.keys() <= {*NUMBER_WORDS}:
            order = clothes if places.keys() == {*clothes} else NUMBER_WORDS
            places |= {str(n): places[key] for n, key in enumerate(order) if key in places}
        else:
            places |= {str(i): i for i in range(len(keys))}
    exact = {as_seen(name): i for i, name in enumerate(class_names)}
    return [exact.get(label, places.get(loosely(label), -1)) for label in labels]
