"""Changing a parameter changes the one that the model uses, trains and saves."""

import copy
import mmap
import operator
import pickle

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits, proving_compiled

import tinynet as tn
from tinynet import layers, ops
from tinynet.models import load_model

pytestmark = pytest.mark.usefixtures("backend")


def by_operator(p):
    with tn.no_grad():
        p -= 0.25 * p.grad


def by_data(p):
    p.data -= 0.25 * p.grad.data


def by_new_data(p):
    p.data = p.data - 0.25 * p.grad.data


@pytest.mark.parametrize("update", [by_operator, by_data, by_new_data])
@pytest.mark.parametrize("make", [lambda x: tn.Tensor(x, True), tn.Variable])
@pytest.mark.parametrize("values", [4.0, [4.0, 4.0]])
def test_descent_by_hand(update, make, values):
    p = make(values)
    for _ in range(2):
        p.grad, loss = None, (p * p).sum()
        loss.backward()
        update(p)
    assert (p.numpy() == 1).all()
    with pytest.raises(RuntimeError, match="updated after the forward pass"):
        loss.backward()


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "matmul"])
def test_each_operator_in_place(name):
    values, other = np.array([[1.0, 2], [3, 4]]), np.full((2, 2), 2.0)
    p, constant = tn.Tensor(values, True), tn.Tensor(values)
    result, expected = p * 1, getattr(operator, name)(values, other)
    with tn.no_grad():
        found = [getattr(operator, f"i{name}")(x, other) for x in (p, constant, result)]
    assert found[0] is p
    assert_same_bits([x.numpy() for x in (*found, constant, result)], [expected] * 3 + [values] * 2)


def test_an_operator_in_place_while_recording():
    w, bias = tn.Tensor(2.0, True), tn.Tensor(1.0, True)
    total = bias
    total += w * w
    total *= 3
    total.backward()
    assert (bias.item(), bias.grad.item(), w.grad.item()) == (1, 3, 12)
    for step in (w.grad, w.grad + 0.1 * w, 1.0):
        with pytest.raises(ValueError, match="no_grad"):
            w -= step

    def f(x):
        x += 1
        x *= x
        return x

    assert tn.grad(f)(2.0).item() == 6
    assert tn.gradcheck(f, [2.0])


def test_a_gradient_can_be_scaled_in_place():
    a, b = tn.Tensor([1.0, 2], True), tn.Tensor([1.0, 2], True)
    (a + b).sum().backward()
    a.grad.data *= 3
    first, second = tn.gradients(((a + b) ** 2).sum(), [a, b])
    first.data *= 0
    assert [g.numpy()[0] for g in (a.grad, b.grad, first, second)] == [3, 1, 0, 4]


def test_a_result_changed_in_place_is_noticed():
    y = ops.exp(tn.Tensor([1.0], True))
    y.data -= 1
    with pytest.raises(RuntimeError, match="result of exp was updated"):
        y.backward()


def saved_and_loaded(model, folder, suffix="keras", **custom):
    model.save(folder / f"model.{suffix}")
    return load_model(folder / f"model.{suffix}", custom)


def test_pruning(tmp_path):
    model = tn.Sequential([tn.Input((4,)), layers.Dense(1, kernel_initializer="ones")])
    model.layers[0].kernel *= np.array([[1], [1], [0], [0]])
    for w in model.weights:
        w += 1
    for each in (model, saved_and_loaded(model, tmp_path)):
        assert each.predict(np.ones((1, 4)), verbose=0) == 7


@pytest.mark.parametrize("new", [lambda w: w * 2, tn.Tensor.numpy, tn.Variable, lambda w: None])
def test_a_weight_cannot_be_replaced(new):
    (dense := layers.Dense(1)).build((None, 2))
    with pytest.raises(AttributeError, match=r"kernel\.assign"):
        dense.kernel = new(dense.kernel)


def test_what_would_make_the_file_differ_from_the_model(tmp_path):
    class Listed(layers.Layer):
        def build(self, shape):
            self.all = [self.add_weight((1,), "ones")]

        def call(self, x):
            return x * self.all[0]

    model = tn.Sequential([tn.Input((1,)), layers.Dense(1), Listed()])
    with pytest.raises(AttributeError, match=r"use_bias .* fixed by its weights"):
        model.layers[0].use_bias = False
    model.layers[1].all[0] = model.layers[1].all[0] * 3
    with pytest.raises(ValueError, match="in place of its weight"):
        model.save(tmp_path / "model.keras")


def test_inside_call_an_operator_makes_a_new_tensor():
    class Shift(layers.Layer):
        def build(self, shape):
            self.bias = self.add_weight((1,), "ones")
            self.calls = self.add_weight((), "zeros", trainable=False)

        def call(self, x):
            self.calls += 1
            y = self.bias
            y *= 2
            y += x
            return y

    model = tn.Sequential([tn.Input((1,)), Shift()])
    assert model.predict([[1], [2]], 1, 0).tolist() == [[3], [4]]
    assert_same_bits(model.get_weights(), [[1], 2])


class Holder(layers.Layer):
    def __init__(self, shared=None, **others):
        super().__init__(**others)
        self.count = tn.Variable(2**24 + 1, trainable=False)
        self.factor = tn.Variable(np.ones(1, "float32"))
        self.offsets = {"all": [tn.Variable(0.0)]}
        self.shared = shared

    def build(self, shape):
        self.own = self.add_weight((1,), "ones")

    def call(self, x):
        return x * self.factor * self.own * self.shared + self.offsets["all"][0]


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_variables_in_attributes_are_trained_and_saved(suffix, rng, tmp_path):
    shared, x = tn.Variable(np.ones(1, "float32")), rng.normal(size=(64, 1))
    model = tn.Sequential([tn.Input((1,)), Holder(shared), Holder(shared)])
    model.compile("adam", "mse")
    before = [w.numpy() for w in model.trainable_weights]
    model.fit(x, 5 * x + 1, verbose=0)
    assert len(before) == 7
    assert not any(
        np.array_equal(w.numpy(), old) for w, old in zip(model.trainable_weights, before)
    )
    model.layers[0].count += 2
    loaded = saved_and_loaded(model, tmp_path, suffix, Holder=Holder)
    assert loaded.layers[0].shared is loaded.layers[1].shared
    assert loaded.layers[0].count.item() == 2**24 + 3
    for each in (model, loaded):
        each.fit(x, x, verbose=0)
    assert_same_bits(loaded.get_weights(), model.get_weights())
    assert Holder(shared, trainable=False).trainable_weights == []


def test_a_weight_of_another_layer_in_an_attribute_counts_once(tmp_path):
    (dense := layers.Dense(1)).build((None, 1))
    model = tn.Sequential([tn.Input((1,)), dense, Holder(dense.kernel)])
    assert sum(w is dense.kernel for w in model.weights) == 1
    loaded = saved_and_loaded(model, tmp_path, Holder=Holder)
    assert_agree(loaded.predict([[2]], verbose=0), model.predict([[2]], verbose=0))


def test_a_tracked_tensor_in_an_attribute_is_refused():
    model = tn.Sequential([Holder(tn.Tensor(1.0, True))])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"neither trained nor saved.*tn\.Variable"):
        model.fit([[1]], [1], verbose=0)


@pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)
def test_weights_that_arrive_as_read_only_maps(backend, tmp_path):
    def mapped(buffer):
        (path := tmp_path / str(len(maps))).write_bytes(buffer.raw())
        with open(path, "rb") as file:
            maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    model = tn.Sequential([tn.Input((8,)), layers.BatchNormalization(), layers.Dense(1)])
    model.compile("adam", "mse")
    x, maps = np.arange(64.0).reshape(8, 8), []
    model.fit(x, x[:, 0], verbose=0)
    arrived = pickle.loads(pickle.dumps(model, 5, buffer_callback=mapped), buffers=maps)
    with proving_compiled():
        for each in (model, arrived):
            each.fit(x, x[:, 0], verbose=0)
    assert_same_bits(arrived.get_weights(), model.get_weights())
    for i in (0, 2):
        locked = copy.deepcopy(model)
        locked.weights[i].read().flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            locked.fit(x, x[:, 0], verbose=0)
