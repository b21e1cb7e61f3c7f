"""An argument, by position or by name, means in tinynet what it means in Keras."""

import inspect
import operator
import re
import runpy

import numpy as np
import pytest
from helpers import ROOT, assert_agree

import tinynet as tn

MODULES = """
activations backend callbacks config datasets.fashion_mnist datasets.mnist initializers layers
losses metrics models ops optimizers optimizers.schedules preprocessing.sequence random regularizers
saving utils wrappers
"""
# What callers pass by position alone, and Keras itself names differently from class to class
SAME = {"sequences": "inputs", "sequence": "inputs", "data": "inputs"}
SAME |= {"sequences_shape": "input_shape"}
SAME |= {"var_list": "variables", "grad": "gradient", "previous_mask": "mask", "_": "inputs"}
BASES = ("Loss", "Metric", "MeanMetricWrapper")
Parameter = inspect.Parameter
parameters = runpy.run_path(str(ROOT / "docs/make_reference.py"))["parameters"]


def shared(keras):
    modules = [map(operator.attrgetter(path), (tn, keras)) for path in MODULES.split()]
    for ours, theirs in [(tn, keras), *modules]:
        for name in (name for name in dir(theirs) if not name.startswith("_")):
            if name in ("serialize", "deserialize") and ours is not tn.activations:
                continue  # one pair serves all families, for each of which Keras has another word
            if name == "KerasTensor":
                continue  # it is there for `isinstance`: layers make them
            if callable(mine := getattr(ours, name, None)):
                yield f"{ours.__name__}.{name}", mine, (other := getattr(theirs, name))
                for method in dir(other) if isinstance(mine, type) else ():
                    is_public = not method.startswith("_") or method == "__call__"
                    if is_public and inspect.isroutine(getattr(mine, method, None)):
                        yield f"{name}.{method}", getattr(mine, method), getattr(other, method)


def positional(found):
    return [SAME.get(p.name, p.name) for p in found if p.kind < p.VAR_POSITIONAL]


def is_same_default(ours, theirs):
    if Parameter.empty in (ours, theirs) or None in (ours, theirs):  # required, or chosen later
        return True
    return bool(np.all(np.array(ours, object) == np.array(theirs, object)))


def differences(ours, theirs):
    ours, theirs = parameters(ours), parameters(theirs)
    mine, other = positional(ours), positional(theirs)
    is_open = not other or any(p.kind == p.VAR_POSITIONAL for p in theirs)
    if mine[: len(other) if is_open else None] != other[: len(mine)]:
        yield f"{mine} is not how {other} begins"
    defaults = {p.name: p.default for p in theirs}
    for p in ours:
        if p.name in defaults and not is_same_default(p.default, defaults[p.name]):
            yield f"{p.name} is {p.default!r}, not {defaults[p.name]!r}"


def test_every_shared_signature(keras):
    pairs = list(shared(keras))
    assert len(pairs) > 1000
    assert {name: found for name, *pair in pairs if (found := list(differences(*pair)))} == {}


def test_the_comparison_can_fail(keras):
    assert list(differences(lambda name=None: 0, keras.losses.MeanSquaredError))
    assert list(differences(lambda x, axis=0: 0, keras.ops.softmax))


def test_default_names(keras):
    for family in ("losses", "metrics"):
        for name, ours in vars(getattr(tn, family)).items():
            theirs = getattr(getattr(keras, family), name, None)
            if isinstance(ours, type) and theirs and name not in BASES:
                assert ours().name == re.sub(r"_\d+$", "", theirs().name)  # which counts instances


@pytest.mark.parametrize("reduction", ["sum", "mean", "mean_with_sample_weight", "none", None])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_reductions(reduction, is_weighted, keras, rng):
    x, y = rng.normal(size=(2, 10, 3)).astype("float32")
    weights = rng.random(10).astype("float32") if is_weighted else None

    def results(library):
        loss = library.losses.MeanSquaredError(reduction)
        yield loss(y, x, weights)
        if reduction not in ("none", None):
            model = library.Sequential([library.layers.Dense(3, kernel_initializer="ones")])
            model.compile("sgd", loss, run_eagerly=True)
            yield model.fit(x, y, 4, 1, 0, shuffle=False, sample_weight=weights).history["loss"]
            yield model.get_weights()[0]

    for actual, expected in zip(results(tn), results(keras), strict=True):
        assert_agree(actual, expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda k: k.ops.convert_to_tensor([1, 2], "float32"),
        lambda k: k.ops.one_hot(np.array([[1, 2]]), 3, 1),
        lambda k: k.ops.round(np.float32([1.26, 2.5]), 1),
        lambda k: k.ops.subtract(x2=np.float32([1]), x1=np.float32([3])),
        lambda k: k.Variable("ones", (2,), "int32", False),
    ],
)
def test_arguments_by_position(make, keras):
    ours, theirs = make(tn).numpy(), make(keras).numpy()
    assert (ours.dtype, ours.tolist()) == (theirs.dtype, theirs.tolist())
