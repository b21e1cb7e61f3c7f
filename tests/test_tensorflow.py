"""`tinynet.tensorflow`, apart from the numbers that `parity/` compares with TensorFlow's."""

import importlib
import itertools

import numpy as np
import pytest
from helpers import assert_agree

import tinynet as tn
from tinynet import layers
from tinynet import tensorflow as tf
from tinynet.backend import setting
from tinynet.utils import dataset

Dataset = tf.data.Dataset
PUBLIC = """regularizers activations backend callbacks config constraints datasets datasets.mnist
initializers layers losses metrics models ops ops.image optimizers optimizers.schedules
preprocessing.image random saving utils"""
MODULES = ["tinynet", *(f"tinynet.{name}" for name in PUBLIC.split())]
OF_TF = ["", ".math", ".nn", ".data", ".data.experimental", ".config", ".test", ".keras.layers"]


@pytest.mark.parametrize("name", MODULES)
def test_tf_keras_is_tinynet(name):
    alias = name.replace("tinynet", "tinynet.tensorflow.keras")
    assert importlib.import_module(alias) is importlib.import_module(name)
    assert importlib.import_module(name).__spec__.name == name


@pytest.mark.parametrize("name", [*MODULES, *(f"tinynet.tensorflow{name}" for name in OF_TF)])
def test_a_missing_name_points_to_the_docs(name):
    message = r"tinynet has no [\w.]*Nothing\. .*docs/keras\.md"
    with pytest.raises(AttributeError, match=message):
        _ = importlib.import_module(name).Nothing
    with pytest.raises(ImportError, match=message):
        exec(f"from {name} import Nothing")


def test_so_does_a_missing_module_or_method():
    with pytest.raises(ModuleNotFoundError, match=r"no applications\. .*docs/keras"):
        exec("from tinynet.tensorflow.keras.applications import VGG16")
    for owner in (Dataset, Dataset.range(3)):
        with pytest.raises(AttributeError, match=r"no tf\.data\.Dataset\.interleave\. .*docs"):
            _ = owner.interleave


def numbers(data):
    return [int(x) for x in data]


def test_a_shuffle_draws_from_its_buffer():
    data = Dataset.from_tensor_slices(np.arange(3000)).shuffle(10)
    first, second = (np.array(list(data.as_numpy_iterator())) for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(3000))
    assert (first - np.arange(3000)).max() == 9
    assert (first != second).mean() > 0.8


def test_shuffles_follow_their_seeds():
    fixed = Dataset.range(30).shuffle(99, reshuffle_each_iteration=False)
    assert numbers(fixed) == numbers(fixed) != list(range(30))
    assert numbers(fixed.shuffle(5, seed=1)) == numbers(fixed.shuffle(5, seed=1))
    orders = [tf.random.set_seed(n) or numbers(Dataset.range(30).shuffle(30)) for n in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]


def test_batches_of_arrays_are_indexed_not_stacked(backend, monkeypatch):
    monkeypatch.setattr(dataset, "stacked", None)
    x = np.arange(10)
    data = Dataset.from_tensor_slices((x, -x)).cache().shuffle(4).repeat(2).skip(1).batch(5)
    x[:] = 0  # the data set has a copy
    assert len(data) == 4
    assert [(a + b).tolist() for a, b in data] == [[0] * 5] * 3 + [[0] * 4]
    assert {n for a, _ in data for n in a.tolist()} == set(range(10))


def test_a_cache_keeps_only_a_whole_pass():
    calls = itertools.count()
    data = Dataset.range(4).map(lambda x: next(calls)).cache()
    assert [numbers(data.take(1)), numbers(data), numbers(data)] == [[0], *[[1, 2, 3, 4]] * 2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Dataset.from_tensor_slices(([1, 2], [1])), "same number of rows"),
        (lambda: Dataset.from_tensor_slices(["a.png"]), "holds numbers"),
        (lambda: list(Dataset.range(3).map(tf.range).batch(3)), "cannot hold the shapes"),
        (lambda: len(Dataset.range(3).repeat()), "infinite"),
        (lambda: Dataset.range(3).batch(0), "batch_size"),
        (lambda: tf.split([1, 2, 3], [1, 1]), "does not split"),
        (lambda: tf.nn.max_pool(tf.ones((1, 2, 2, 1)), 2, 2, "VALID", "NCHW"), "come last"),
        (lambda: tf.function(abs, [tf.TensorSpec([2])])(tf.ones(3)), "does not fit"),
        (lambda: layers.Dense(2, dtype=tf.float64), "does not support dtype"),
        (lambda: tf.device("/TPU:0").__enter__(), "Unknown device"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_a_draws_seed_goes_on_until_the_seed_is_set_again():
    runs = [tf.random.set_seed(3) or [tf.random.normal([2], seed=1) for _ in "ab"] for _ in "ab"]
    assert runs[0][0].tolist() == runs[1][0].tolist() != runs[0][1].tolist()
    assert set(tf.random.uniform([99], 2, 5, tf.int32).tolist()) == {2, 3, 4}
    means = tf.random.gamma([20_000], [1.0, 6.0], 2.0).mean(0)
    np.testing.assert_allclose(means, [0.5, 3], atol=0.05)  # alpha / beta, within 5 sigma


def test_random_changes_of_images():
    image = np.arange(6.0).reshape(2, 3, 1)
    flipped = tf.image.random_flip_left_right(np.stack([image] * 40))
    assert set(flipped[:, 0, 0, 0].tolist()) == {0, 2}
    assert {tf.image.random_crop(image, (1, 2, 1))[0, 0].item() for _ in range(60)} == {0, 1, 3, 4}


def test_a_function_is_compiled():
    with tn.use_backend("numba"), setting(log=(programs := [])):
        assert tf.function(lambda x: tf.reduce_sum(x * x))(np.float32([1, 2])) == 5
    assert len(programs) == 1


def test_a_layer_takes_its_own_activation_for_tensorflows():
    for name in ["relu", "softmax", "sigmoid", "tanh", "gelu", "leaky_relu", "swish"]:
        assert layers.Dense(2, getattr(tf.nn, name)).activation is tn.activations.get(name)


def test_a_results_values_can_be_changed_but_not_through_numpy():
    y = tf.ones(2) * 2
    y.numpy()[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(y, 0)
    assert y.tolist() == [2, 2]


class Scaled(tf.Module):
    def __init__(self, units=2):
        super().__init__()
        self.scale, self.steps, self.dense = tf.Variable(2.0), tf.Variable(0), layers.Dense(units)
        self.dense.build((None, 3))

    def learn(self, optimizer):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(self.scale * self.dense(tf.ones((1, 3)))))
        optimizer.apply(tape.gradient(loss, self.trainable_variables), self.trainable_variables)
        self.steps.assign_add(1)


def test_training_goes_on_from_a_checkpoint(tmp_path):
    assert tf.train.latest_checkpoint(tmp_path) is None
    a, b = (tf.train.Checkpoint(net=Scaled(), adam=tn.optimizers.Adam(0.1)) for _ in "ab")
    for _ in range(2):
        a.net.learn(a.adam)
        path = a.save(file_prefix=tmp_path / "new" / "ckpt")
    assert tf.train.latest_checkpoint(tmp_path / "new") == path == str(tmp_path / "new/ckpt-2")
    b.restore(path).expect_partial()
    for each in (a, b):
        each.net.learn(each.adam)
    assert (len(b.net.variables), int(b.net.steps), b.save_counter) == (4, 3, 2)
    for ours, theirs in zip(a.net.variables, b.net.variables):
        assert_agree(ours, theirs)
    with pytest.raises(ValueError, match="Its net has shapes"):
        tf.train.Checkpoint(net=Scaled(3)).restore(path)
