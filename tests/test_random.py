"""`tn.random`: its distributions, and that a draw depends on its seed and its count alone."""

import numpy as np
import pytest
from helpers import assert_same_bits, proving_compiled, proving_kernels
from scipy import special, stats
from test_maths import whole

import tinynet as tn
from tinynet import layers, ops, random

N = 100_000
UNLIKELY = 1e-4  # a p-value
LOGITS = np.float32([[0, 1, -np.inf, 2, -1], [-np.inf, 3, 3, 0, -np.inf]])


def compilable(seed=None):
    return [
        random.uniform((3, 40), -1, 2, seed=seed),
        random.normal((3, 40), 1, 2, seed=seed),
        random.truncated_normal(50, seed=seed),
        random.randint((50,), -5, 1000, seed=seed),
        random.categorical(LOGITS, 50, seed=seed),
        random.shuffle(ops.arange(50), seed=seed),
        random.dropout(ops.ones((3, 40)), 0.5, seed=seed),
        random.dropout(ops.ones((3, 40)), 0.5, (1, None), seed=seed),
    ]


def every(seed=None):
    return [
        *compilable(seed),
        random.gamma((20,), 0.5, seed=seed),
        random.beta((20,), 1, 2, seed=seed),
        random.binomial((20,), 100, 0.5, seed=seed),
        random.shuffle(ops.arange(2000), seed=seed),
    ]


def test_every_backend_draws_the_same_and_afresh_under_jit(backend):
    with tn.use_backend("numpy"):
        expected = [[x.numpy() for x in every()] for _ in range(3)]
    assert not any(map(np.array_equal, *expected[:2]))
    for draw in (every, tn.jit(every)):
        tn.utils.set_random_seed(0)
        for arrays in expected:
            for found, array in zip(draw(), arrays, strict=True):
                np.testing.assert_array_equal(found.numpy(), array, strict=True)


def test_draws_are_compiled_into_one_program():
    assert_same_bits(whole(lambda: compilable(7)), compilable(7))


def test_seeds():
    assert_same_bits(every(1), every(1))
    assert not any(map(np.array_equal, every(1), every(2)))
    first, second = random.SeedGenerator(1), random.SeedGenerator(1)
    drawn = every(first)
    every()
    assert_same_bits(drawn, every(second))
    assert not any(map(np.array_equal, drawn, every(first)))


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda: random.uniform(N, -1, 2), stats.uniform(-1, 3)),
        (lambda: random.normal(N, 1, 2), stats.norm(1, 2)),
        (lambda: random.truncated_normal(N, 1, 2), stats.truncnorm(-2, 2, 1, 2)),
        (lambda: random.randint(N, 0, 3 << 30, "int64"), stats.uniform(0, 3 << 30)),
        (lambda: random.gamma(N, 0.5), stats.gamma(0.5)),
        (lambda: random.beta(N, 2, 3), stats.beta(2, 3)),
        (lambda: [random.uniform(()).item() for _ in range(2000)], stats.uniform()),
    ],
)
def test_a_continuous_law(draw, law):
    x, other = np.asarray(draw(), float), np.asarray(draw(), float)
    assert stats.kstest(x, law.cdf).pvalue > UNLIKELY
    assert law.support()[0] <= x.min() < x.max() <= law.support()[1]
    for neighbour in (np.roll(x, 1), np.roll(x, 16), other):
        pairs = np.histogram2d(law.cdf(x), law.cdf(neighbour), 8, [[0, 1]] * 2)[0]
        assert stats.chisquare(pairs.ravel()).pvalue > UNLIKELY


def test_the_normals_quantiles_reach_the_tails():
    bits = np.uint32([0, 256, 2**16, 2**23, 2**24, 2**30, 2**31, 2**32 - 1])
    expected = stats.norm.ppf(((bits >> 8) + 0.5) / 2**24)
    np.testing.assert_allclose(ops.draws.unit_normal(bits, np.inf), expected, 1e-6)


def test_discrete_laws():
    def assert_follows(samples, probabilities):
        counts, can = np.bincount(samples, minlength=len(probabilities)), probabilities > 0
        assert not counts[~can].any()
        assert stats.chisquare(counts[can], len(samples) * probabilities[can]).pvalue > UNLIKELY

    assert_follows(random.randint(N, -3, 4).numpy() + 3, np.full(7, 1 / 7))
    assert_follows(random.binomial(N, 4.0, 0.3, "int32").numpy(), stats.binom(4, 0.3).pmf(range(5)))
    for samples, row in zip(random.categorical(LOGITS + 1000, N).numpy(), LOGITS):
        assert_follows(samples, special.softmax(row.astype(float)))
    orders = [random.shuffle(np.arange(3)).numpy() @ [9, 3, 1] for _ in range(1200)]
    assert_follows(np.unique(orders, return_inverse=True)[1], np.full(6, 1 / 6))


def test_edges():
    assert random.uniform(1000, 2**23, 2**23 + 2).numpy().max() < 2**23 + 2
    assert random.randint(100, 0, 2**63 - 1, "int64").numpy().max() > 2**62
    assert random.normal((0, 3)).shape == (0, 3)
    assert random.randint((), 255, 256, "uint8").item() == 255
    with np.errstate(invalid="ignore"):
        assert random.categorical([[np.nan, 0], [-np.inf] * 2], 1).tolist() == [[2], [2]]
    columns = random.shuffle(np.arange(12).reshape(2, 6), axis=-1).numpy()
    assert (columns[1] - columns[0]).tolist() == [6] * 6
    kept = random.dropout(np.ones((3, 400), "float32"), 0.75, (1, None)).numpy()
    assert (kept == kept[0]).all()
    assert set(kept[0]) == {0, 4}
    assert random.dropout([1.0, np.inf], 1).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: random.normal(3, 4, seed=0.5), "seed must be an integer"),
        (lambda: random.normal((2.5,)), "must be an integer"),
        (lambda: random.normal((-1, 3)), "negative"),
        (lambda: random.normal((2**16, 2**16)), r"2\*\*31"),
        (lambda: random.normal((3,), np.zeros((2, 3))), "dimension|broadcast"),
        (lambda: random.uniform((3,), dtype="int32"), "randint"),
        (lambda: random.randint((3,), 5, 5), "minval < maxval"),
        (lambda: random.randint((3,), 0, 257, "uint8"), "holds 0 to 256"),
        (lambda: random.categorical(np.zeros((1, 300)), 1, "int8"), "holds 0 to 300"),
        (lambda: random.dropout(np.ones(3), 0.5, (2, 3)), "noise_shape"),
        (lambda: random.gamma((3,), -1), "random.gamma"),
        (lambda: random.randint(0, 10, (3,)), "maxval must be an integer"),
        (lambda: random.categorical([1.0, 2.0], 1), "rows, classes"),
        (lambda: random.dropout([1.0], 1.5), "rate"),
        (lambda: random.binomial((3,), 2.5, 0.5), "whole"),
        (lambda: tn.grad(lambda a: random.gamma((), a))(1.0), "no gradient"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises((ValueError, TypeError), match=words):
        mistake()


class Noisy(layers.Layer):
    def __init__(self, **named):
        super().__init__(**named)
        self.generator, self.seen = random.SeedGenerator(), []

    def call(self, x):
        noise = random.normal(x.shape) + random.uniform(x.shape, seed=self.generator)
        self.seen.append(noise)
        return x + noise


def trained(epochs, *callbacks):
    model = tn.Sequential([tn.Input((3,)), Noisy(), layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones((8, 3)), np.ones(8), 4, epochs, verbose=0, callbacks=list(callbacks))
    return model


def test_fit_draws_afresh_and_a_resumed_run_draws_the_same(tmp_path):
    class Stop(tn.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == self.at:
                raise KeyboardInterrupt

    def run(stop_at):
        tn.utils.set_random_seed(1)
        Stop.at = stop_at
        return trained(3, tn.callbacks.BackupAndRestore(tmp_path), Stop())

    with proving_kernels(), proving_compiled():
        straight = run(None)
        with pytest.raises(KeyboardInterrupt):
            run(2)
        resumed = run(None)
    assert len({x.numpy().tobytes() for x in straight.layers[0].seen[-6:]}) == 6
    assert_same_bits(straight.get_weights(), resumed.get_weights())


def test_a_layers_generator_is_saved(tmp_path):
    (model := trained(1)).save(tmp_path / "model.keras")
    loaded = tn.models.load_model(tmp_path / "model.keras", {"Noisy": Noisy})
    assert_same_bits(*(every(each.layers[0].generator) for each in (model, loaded)))
