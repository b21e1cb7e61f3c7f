"""Random programs of nested transforms, against loops and finite differences and against JAX.

A program is a function of a library and of the vectors in scope, and gives a vector. The function
that a transform is given can use any of those, as a closure does.
"""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import tinynet as tn
from tinynet import ops

N = 2
MATRIX = np.array([[0.6, -0.4], [0.3, 0.8]])


@tn.op
def own_sine(x):
    return np.sin(x.data), lambda g, y: g * ops.cos(x)


# Each takes the library and two vectors.
STEPS = [
    lambda m, a, b: a * b,
    lambda m, a, b: a - b[::-1] / 2,
    lambda m, a, b: m.np.tanh(a) + b,
    lambda m, a, b: m.own_sine(a * b),
    lambda m, a, b: m.np.exp(-a * a) * b.sum(),
    lambda m, a, b: MATRIX @ a * m.np.cos(b @ MATRIX),
    lambda m, a, b: (a[:, None] * b) @ m.np.sin(a),
    lambda m, a, b: a / m.np.sqrt(1 + b**2),
    lambda m, a, b: m.np.concatenate([a, b])[np.array([3, 0])] * a.mean(),
    lambda m, a, b: m.np.where(np.array([True, False]), a * a, m.np.log(2 + m.np.sin(b))),
    lambda m, a, b: m.np.cumsum(m.np.stack([a, b]).T.reshape(-1) ** 2)[1:3] / 3,
]


def with_value_and_grad(m, f, a, b):
    def scalar_and_aux(p):
        y = f(p["u"] * p["v"][0])
        return y.sum(), y

    (value, aux), slopes = m.value_and_grad(scalar_and_aux, has_aux=True)({"u": a, "v": [b]})
    return value * aux + slopes["u"] - slopes["v"][0]


def with_vjp(m, f, a, b):
    y, pull = m.vjp(f, a)
    return pull(y * b)[0]


def with_vmap_of_pairs(m, f, a, b):
    mapped = m.vmap(lambda shared, u: f(shared * u), (None, 1), 1)
    return mapped(b, m.np.stack([a, b, a - b], 1)).mean(1)


# Each takes the library, a function from vector to vector, and two vectors. With each is the
# order of its derivative.
TRANSFORMS = [
    (1, lambda m, f, a, b: m.grad(lambda u: f(u) @ b)(a)),
    (1, with_value_and_grad),
    (1, with_vjp),
    (1, lambda m, f, a, b: sum(m.jvp(f, (a,), (b,)))),
    (1, lambda m, f, a, b: m.jacobian(f)(a) @ b),
    (2, lambda m, f, a, b: m.hessian(lambda u: f(u) @ b)(a)[0]),
    (0, lambda m, f, a, b: np.array([1.0, -0.5]) @ m.vmap(f)(m.np.stack([a, b]))),
    (0, with_vmap_of_pairs),
    (0, lambda m, f, a, b: m.jit(f)(a) * b),
]


def program(rng, scope, depth, orders):
    """With transforms `depth` deep, whose derivatives have `orders` in all at most."""
    i, j, k, step = scope - 1, rng.randrange(scope), rng.randrange(scope), rng.choice(STEPS)
    if not depth:
        return lambda m, xs: step(m, xs[i], xs[j]) * m.np.cos(xs[k])
    order, transform = rng.choice([each for each in TRANSFORMS if each[0] <= orders])
    inner = program(rng, scope + 1, depth - 1, orders - order)

    def run(m, xs):
        y = transform(m, lambda u: inner(m, [*xs, u]), step(m, xs[i], xs[j]), xs[k])
        return m.np.sin(y / 2) + xs[i] / 4

    return run


def tinynet(jit):
    names = ["grad", "value_and_grad", "vjp", "jvp", "jacobian", "hessian", "vmap"]
    transforms = {name: getattr(tn, name) for name in names}
    return SimpleNamespace(np=ops, own_sine=own_sine, jit=jit, **transforms)


class ByHand:
    """The transforms as their definitions, in NumPy."""

    np, own_sine, jit = np, staticmethod(np.sin), staticmethod(lambda f: f)

    def jvp(self, f, primals, tangents, h=2e-3):
        def across(step):
            return f(primals[0] + step * tangents[0]) - f(primals[0] - step * tangents[0])

        return f(*primals), (8 * across(h) - across(2 * h)) / (12 * h)

    def jacobian(self, f):
        return lambda x: np.stack([self.jvp(f, [x], [unit])[1] for unit in np.eye(N)], -1)

    grad = jacobian

    def hessian(self, f):
        return self.jacobian(self.jacobian(f))

    def vjp(self, f, x):
        return f(x), lambda u: (u @ self.jacobian(f)(x),)

    def value_and_grad(self, f, has_aux):
        def both(p):
            for_u = self.grad(lambda u: f(p | {"u": u})[0])(p["u"])
            for_v = self.grad(lambda v: f(p | {"v": [v]})[0])(p["v"][0])
            return f(p), {"u": for_u, "v": [for_v]}

        return both

    def vmap(self, f, in_axes=(0,), out_axes=0):
        def looped(*args):
            examples = np.moveaxis(args[-1], in_axes[-1], 0)
            return np.stack([f(*args[:-1], x) for x in examples], out_axes)

        return looped


def compare(seed, depth, orders, ours, theirs, tolerance):
    run = program(random.Random(seed), 2, depth, orders)
    xs = list(np.random.default_rng(seed).uniform(-1, 1, (2, N)))
    expected = np.asarray(run(theirs, xs))
    for _ in range(2):  # what was compiled runs again
        actual = run(ours, [tn.Tensor(xs[0], requires_grad=seed % 2), tn.Tensor(xs[1])])
        np.testing.assert_allclose(actual.numpy(), expected, 0, tolerance, err_msg=f"seed {seed}")


@pytest.mark.parametrize("seed", range(40))
def test_against_loops_and_finite_differences(seed):
    compare(seed, 3, 2, tinynet(tn.jit), ByHand(), 1e-6)


@pytest.mark.parametrize("seed", range(40, 46))
def test_inside_jit(seed, kernel_backend):
    ours = tinynet(tn.jit)
    run = program(random.Random(seed), 2, 2, 2)
    compiled = tn.jit(lambda *xs: run(ours, xs))
    for xs in np.random.default_rng(seed).uniform(-1, 1, (3, 2, N)):
        actual = compiled(*map(tn.Tensor, xs))
        np.testing.assert_allclose(actual.numpy(), run(ByHand(), list(xs)), 0, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(4), range(4, 100)], ids=["few", "many"])
def test_against_jax(seeds):
    jax = pytest.importorskip("jax")
    theirs = SimpleNamespace(**vars(jax) | {"np": jax.numpy, "own_sine": jax.numpy.sin})
    theirs.jit = lambda f: f  # it would only take time
    with jax.enable_x64():
        for seed in seeds:
            compare(seed, 3 + seed % 2, 4, tinynet(tn.jit), theirs, 1e-9)
