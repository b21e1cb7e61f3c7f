"""Generators, `PyDataset`s and other iterables of batches."""

import itertools

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits
from own_logic import data, stack

import tinynet as tn
from tinynet import layers
from tinynet.utils.py_dataset import PyDataset

X, Y, WEIGHTS = data()


class Rows(PyDataset):
    def __init__(self, **others):
        super().__init__(**others)
        self.heard = []

    def __len__(self):
        return 5

    def __getitem__(self, i):
        self.heard.append(i)
        return X[8 * i : 8 * i + 8], Y[8 * i : 8 * i + 8], WEIGHTS[8 * i : 8 * i + 8]

    def on_epoch_end(self):
        self.heard.append("end")


class Again:
    """Of unknown length, and it fills one array each time."""

    def __iter__(self):
        room = np.empty((8, 4))
        for x, y, weights in Rows():
            room[...] = x
            yield room, tn.Tensor(y), list(weights)


def network(loss="mse"):
    tn.utils.set_random_seed(0)
    model = stack(tn, 4, 1)
    model.compile("adam", loss, metrics=["mae"])
    return model


@pytest.mark.parametrize(
    ("source", "steps"),
    [(Rows, None), (Again, None), (Again, 5), (lambda: itertools.cycle(Rows()), 5)],
)
def test_a_stream_gives_what_its_arrays_give(source, steps, backend):
    ours, plain = network(), network()
    given = {"epochs": 2, "shuffle": False, "steps_per_epoch": steps, "validation_steps": steps}
    with tn.backend.setting(log=(programs := [])):
        history = ours.fit(source(), validation_data=source(), **given).history
    if backend != "numpy":
        assert len(programs) == 20 and len({program for program, _ in programs}) == 2
    arrays = X, Y, WEIGHTS
    expected = plain.fit(X, Y, 8, sample_weight=WEIGHTS, validation_data=arrays, **given).history
    assert_agree(list(history.values()), list(expected.values()))
    assert_agree(ours.evaluate(source(), steps=steps), plain.evaluate(X, Y, 8, 0, WEIGHTS))
    assert_agree(ours.predict(source(), steps=steps), plain.predict(X, 8))


def test_the_order_of_a_py_dataset():
    network().fit(rows := Rows(), epochs=2, verbose=0)
    first, second = rows.heard[1:6], rows.heard[7:12]
    assert sorted(first) == sorted(second) == [0, 1, 2, 3, 4] and first != second
    assert rows.heard[6::6] == ["end", "end"]
    network().fit(rows := Rows(), epochs=3, steps_per_epoch=2, shuffle=False, verbose=0)
    assert rows.heard[1:] == [0, 1, "end", 2, 3, "end", 4, 0, "end"]


@pytest.mark.parametrize("use_multiprocessing", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_workers_keep_the_order(use_multiprocessing):
    rows = Rows(workers=3, use_multiprocessing=use_multiprocessing, max_queue_size=2)
    assert_same_bits([np.concatenate([x for x, *_ in rows])], [X])
    assert len(rows.heard) == 5 * (not use_multiprocessing)


def test_a_generator_is_asked_for_no_batch_too_many():
    batches = iter(Rows())
    network().evaluate(batches, steps=2, verbose=0)
    assert len(list(batches)) == 3


def test_steps_of_arrays():
    ours, plain = network(), network()
    ours.fit(X, Y, 8, epochs=5, shuffle=False, steps_per_epoch=2, verbose=0)
    plain.fit(X, Y, 8, epochs=2, shuffle=False, verbose=0)
    assert_same_bits(ours.get_weights(), plain.get_weights())
    assert ours.evaluate(X, Y, 8, 0, steps=2) == plain.evaluate(X[:16], Y[:16], 8, 0)
    assert ours.predict(X, 8, 0, steps=2).shape == (16, 1)
    history = ours.fit(X, Y, epochs=5, validation_split=0.2, validation_freq=2, verbose=0).history
    assert (len(history["loss"]), len(history["val_loss"])) == (5, 2)


def test_data_that_runs_out():
    with pytest.warns(UserWarning, match="ran out after 5 of the 9"):
        network().fit(Rows(), steps_per_epoch=9, verbose=0)
    with pytest.warns(UserWarning, match="stopped before epoch 2/3"):
        assert network().fit(iter(Rows()), epochs=3, verbose=0).epoch == [0]
    with pytest.raises(ValueError, match="no batches left"):
        network().fit(X, Y, epochs=2, validation_data=iter(Rows()), verbose=0)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (([[1]], [[-1.0]]), "label -1"),
        (([[7]], [[1.0]]), "7"),
        (([[0.5]], [[1.0]]), "0.5"),
        (([[1], [1]], [[1.0]]), "a target for each input"),
        (([[1]], [[1.0]], [1], [1]), "A batch is"),
    ],
)
def test_each_batch_is_checked_before_its_update(last, message):
    model = tn.Sequential([layers.Embedding(3, 1), layers.Flatten(), layers.Activation("sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    good = np.array([[0], [2]]), np.array([[0.0], [1.0]])
    with pytest.raises(ValueError, match=message):
        model.fit(iter([good, good, tuple(map(np.array, last))]), verbose=0)
    assert model.optimizer.iterations == 2


def test_a_failure_in_a_stream_is_explained(backend):
    model = network(lambda y, p: tn.ops.sqrt(abs(y * p)))
    with pytest.raises(FloatingPointError, match=r"step 2 .* gradient of sqrt"):
        model.fit(iter([(X, Y + 1), (X, 0 * Y)]), verbose=0)
    assert model.optimizer.iterations == 1


def test_arguments_that_a_stream_cannot_honour():
    for arguments in ({"y": Y}, {"sample_weight": WEIGHTS}, {"validation_split": 0.1}):
        with pytest.raises(ValueError, match=next(iter(arguments))):
            network().fit(Rows(), **arguments)
