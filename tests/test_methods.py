"""`Tensor`'s methods and operators against NumPy's, and the errors for PyTorch's spellings."""

import itertools
import operator

import numpy as np
import pytest

import tinynet as tn
from tinynet import ops

X = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4)).astype("float32")
AS_IN_NUMPY = [
    lambda x: x.var(),
    lambda x: x.var(-1, ddof=1, keepdims=True),
    lambda x: x.std((0, 2)),
    lambda x: x.std(axis=1, ddof=1),
    lambda x: x.min(1),
    lambda x: x.argmax(-1),
    lambda x: x.argmin(),
    lambda x: x.transpose(),
    lambda x: x.transpose(1, 2, 0),
    lambda x: x.transpose((1, -1, 0)),
    lambda x: x[0].transpose(1, 0),
    lambda x: x.swapaxes(0, 1),
    lambda x: x.mT,
    lambda x: x.flatten(),
    lambda x: x.sum().flatten(),
    lambda x: x[:0].ravel(),
    lambda x: x[:1, :1].squeeze(),
    lambda x: x.astype("int32"),
    lambda x: x.clip(1, 1.5),
    lambda x: x.clip(max=1),
    lambda x: x.round(1),
    lambda x: (x > 1) & (x < 1.5) | ~(x > 0.7) ^ True,
    lambda x: x // 0.3 + 2 // x,
    lambda x: -x % 0.3 + 2 % x,
    lambda x: x / x.size,
]


@pytest.mark.parametrize("f", AS_IN_NUMPY)
def test_a_method_gives_what_numpys_does(f, backend):
    found, expected = f(tn.Tensor(X, requires_grad=True)), f(X)
    assert isinstance(found, tn.Tensor)
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "tanh", "relu", "sigmoid", "abs"])
def test_a_method_is_its_op(name):
    slopes = [
        tn.grad(lambda x, f=f: f(x).sum())(X).numpy()
        for f in (getattr(tn.Tensor, name), getattr(ops, name))
    ]
    np.testing.assert_array_equal(*slopes)


def test_methods_as_in_pytorch():
    x = tn.Tensor(X)
    assert x.flatten(1).shape == (2, 12)
    assert x.flatten(0, -2).shape == (6, 4)
    np.testing.assert_array_equal(x.transpose(-2, -1), X.swapaxes(-2, -1))
    assert x.tolist() == X.tolist()
    assert tn.Tensor(3).tolist() == 3
    for axes in [(0, 1), (-2, -1)]:
        with pytest.raises(ValueError, match=r"in PyTorch and keeps them in NumPy.*x\.T"):
            x[0].transpose(*axes)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int8", "uint8"])
@pytest.mark.parametrize("f", [operator.floordiv, operator.mod])
def test_compiled_division_is_numpys(f, dtype):
    values = [0, 1, -1, 7, -7, 3, -3, 127, -127]
    values += [0.1, -0.1, 1e-30, 1e30, np.inf, -np.inf, np.nan] * (dtype[0] == "f")
    a, b = np.array(list(itertools.product(values, values))).astype(dtype).T
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(tn.jit(f)(tn.Tensor(a), tn.Tensor(b)), f(a, b))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_powers_are_numpys(dtype):
    def powers(x):
        return [x ** (n / 2) for n in range(-8, 9)]

    x = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-40, -1e-40, 3e38, -3e38, 2, -2], dtype)
    with np.errstate(all="ignore"):
        for found, expected in zip(tn.jit(powers)(tn.Tensor(x)), powers(x)):
            np.testing.assert_allclose(found, expected, 1e-6, 1e-44)


def test_a_tensor_is_an_index():
    i, rows = tn.Tensor([0.1, 0.7, 0.2]).argmax(), tn.Tensor([1])
    assert "abc"[i] == "b"
    assert list(range(i + 1)) == [0, 1]
    for x in (X, tn.Tensor(X)):
        for key in (i, rows, (i, rows), slice(i, i + 1), tn.Tensor([True, False])):
            plain = tn.nests.apply(lambda k: k.numpy() if isinstance(k, tn.Tensor) else k, key)
            np.testing.assert_array_equal(np.asarray(x[key]), X[plain], strict=True)
    for wrong in (rows, tn.Tensor(1.0), tn.Tensor(True)):
        with pytest.raises(TypeError, match="integer tensor with no axes"):
            "abc"[wrong]


def test_a_slice_keeps_the_bounds_that_it_was_given():
    x, i = tn.Tensor([1.0, 2.0, 3.0], requires_grad=True), tn.Tensor(0)
    y = x[i : i + 1].sum()
    i.assign(2)
    assert tn.gradients(y, [x])[0].tolist() == [1, 0, 0]


def test_size_is_a_plain_number_to_numpy():
    size = tn.Tensor(X).size
    assert (X / size).dtype == np.where(X > 1, X, size).dtype == np.float32


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (lambda x: x.sum(dim=1), "axis="),
        (lambda x: x.var(1, keepdim=True), "keepdims="),
        (lambda x: x.std(unbiased=False), "ddof"),
        (lambda x: x.flatten(start_dim=1), "start_axis="),
        (lambda x: ops.mean(x, dim=1), "axis="),
        (lambda x: ops.softmax(x, dim=1), "axis="),
        (lambda x: ops.concatenate([x, x], dim=1), "axis="),
        (lambda x: ops.zeros(3, requires_grad=True), "tn.Tensor"),
        (lambda x: x.view(-1), "x.reshape"),
        (lambda x: x.size(), "x.shape"),
        (lambda x: x.size(0), "x.shape"),
        (lambda x: x.unsqueeze(0), "expand_dims"),
        (lambda x: x.permute(2, 0, 1), "x.transpose"),
        (lambda x: x.masked_fill(x > 0, 0), "ops.where"),
        (lambda x: x.float(), "astype"),
        (lambda x: x.max(1).indices, "argmax"),
        (lambda x: x.__setitem__(0, 1), "ops.where"),
        (lambda x: ops.cat([x, x]), "ops.concatenate"),
        (lambda x: tn.randn(3), "tn.random.normal"),
        (lambda x: tn.zeros(3), "tn.ops.zeros"),
    ],
)
def test_pytorchs_spelling_is_answered_with_ours(theirs, ours):
    with pytest.raises((TypeError, AttributeError), match=ours):
        theirs(tn.Tensor(X))


def test_an_op_of_the_users_may_have_a_setting_called_dim():
    @tn.op
    def doubled(x, dim=0):
        return 2 * x.data, lambda g, y: 2 * g

    assert doubled(tn.Tensor(1.0), dim=1).item() == 2
