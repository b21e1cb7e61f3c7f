"""Random programs, as source text, which must mean the same with and without `tn.jit`.

python tests/random_programs.py FIRST LAST    print each seed that fails, and why
python tests/random_programs.py SEED          shrink that seed's program, and print it
"""

import itertools
import math
import random
import re
import sys
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace
from textwrap import indent
from unittest import mock

import numpy as np

import tinynet as tn
from tinynet.autodiff import wrap

PRELUDE = '''\
import contextlib, copy, pickle, sys, types
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tinynet as tn
from tinynet import layers, losses, ops, optimizers

FLOAT = np.{dtype}
tn.utils.set_random_seed(0)
notes, weights, built, own = [], [], [], types.SimpleNamespace(scale=1.0, flag=True)


def note(*values):
    """Keeps them without reading them."""
    notes.append((sys._getframe(1).f_lineno, values))


@contextlib.contextmanager
def caught():
    try:
        yield
    except (ValueError, LookupError, RuntimeError, ArithmeticError, TypeError) as error:
        note(type(error).__name__)


def floats(seed, shape):
    values = np.random.default_rng(seed).normal(size=shape)
    return np.array(values * (1 + nudge(shape)), FLOAT)


def integers(seed, shape, low, high):
    return np.array(np.random.default_rng(seed).integers(low, high, shape))


def score(v):
    shares = np.cos(np.arange(v.size)).reshape(v.shape) / (v.size + 1) ** 0.5
    return (v * shares.astype(FLOAT)).sum()


def sides(v):  # a long vector's square would not fit in memory
    return ((1,) * (v.size > 4000) + v.shape)[-2:]


def trained():
    return [w for w in weights + [w for b in built for w in b.weights] if w.requires_grad]


def in_thread(f):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f).result()


@tn.op
def own_op(x):
    note("forward")
    return np.sin(x.data), lambda g, y: note("backward") or g * ops.cos(x)


inner = jit(lambda v, k: ops.tanh(v) * k)
optimizer = optimizers.{optimizer}
'''
AS_A_SCRIPT = "import tinynet as tn\n\njit, record, nudge = tn.jit, print, lambda shape: 0\n"
CALLS = """
for call in range(6):
    start, rate = len(notes), 0.3 + 0.11 * call
    x, array = tn.Tensor(floats(call, {x}), requires_grad={tracked}), floats(10 + call, {array})
    with caught():
        if call in (2, 4):
{around}
        else:
            note("returned", step(call, rate, x, array))
    note(x, array, weights, [b.weights for b in built], optimizer.iterations, np.random.rand())
    for w in [x, *trained()]:
        with caught():
            note(w.grad)
{between}
    record(f"call {{call}}", notes[start:])
record("at the end", notes)
"""
AROUND = [
    "note(step(call, rate, x, array))",
    "note(step(call, rate=rate, array=array, x=x))",
    "note(in_thread(lambda: step(call, rate, x, array)))",
    "note(jit(lambda: step(call, rate, x * 0.5, array))())",
    "note(tn.grad(lambda x: sum(map(score, step(call, rate, x, array))))(x))",
    "sum(map(score, step(call, rate, x, array))).backward()",
    "with tn.no_grad():\n    note(step(call, rate, x, array))",
]
OPTIMIZERS = [  # with a large epsilon, or a gradient that is all rounding would take a whole step
    "SGD(0.02)",
    "SGD(0.02, 0.9, nesterov=True, global_clipnorm=1)",
    "SGD(optimizers.schedules.ExponentialDecay(0.05, 2, 0.5), 0.5, clipvalue=0.3)",
    "RMSprop(0.02, epsilon=0.1)",
    "Adam(0.05, epsilon=0.1)",
    "AdamW(0.05, 0.1, epsilon=0.1, clipnorm=1)",
]

# ---- Statements. A {blank} is a method of Blanks, `one|other` is a choice, and "; " ends a line.

ELEMENTWISE = """
{v} = ops.`tanh|sigmoid|relu|sin|cos|abs|square|negative|linear`({a})
{v} = ops.`elu|gelu|selu|silu|softplus|softsign|leaky_relu|relu6|hard_sigmoid`({a})
{v} = ops.`exp|expm1`(ops.clip({a}, -2.1, 1.3))
{v} = ops.`log|log1p|sqrt|rsqrt`({a} * {a} + 0.5)
{v} = ops.`floor|ceil|round|sign`({a} + 0.137)
{v} = {a} `+|-|*` {b}
{v} = {b} `+|-|*` ops.tanh({a})
{v} = {a} / (ops.square({b}) + 1)
{v} = {a} `+|-|*|/` {number}
{v} = {number} `-|*` {a}
{v} = {a} ** `2|3|1|0`
{v} = (abs({a}) + 0.5) ** `{number}|-1|0.5|ops.tanh({b})`
{v} = ops.`maximum|minimum`({a}, `{b}|{number}` + 0.137)
{v} = ops.where({b} > 0.137, {a}, `{b}|{number}`)
{v} = np.`tanh|cos|abs`({a} * {number})
{v} = {a} * np.random.normal(size={a}.shape).astype(FLOAT)
{v} = ops.cast(ops.cast({a}, "float64") * {number}, FLOAT)
{v} = {a} + ops.`zeros_like|ones_like`({b}) * ops.full((), {number}, FLOAT)
{v} = {a} + ops.`arange({a}.shape[-1], dtype=FLOAT) / 9|eye(*sides({a}), dtype=FLOAT)`
{v} = `{a}.detach()|ops.stop_gradient({a})` * {b}
"""
INTEGERS = """
{v} = {a} `<|<=|>|>=` `{b}|{number}` + 0.137
{v} = ops.`equal|not_equal|less|greater_equal`({i}, `1|call`)
{v} = ops.`logical_and|logical_or`({m}, {a} > 0.137)
{v} = `ops.logical_not({m})|ops.isnan({a})|{m} + {m}|{m} * {m}`
{v} = ops.`argmax|argmin`({steps}, `{axis}|None`, {keep})
{v} = ops.cast({a} * 2 + 0.137, "`int32|int64|int8`")
{v} = `{i} * 3 - call|{i} * {i}|-{i}|ops.maximum({i}, 1)|ops.relu({i})|abs({i})`
{v} = ops.`sum|max|min`(`{i}|{m}`, `None|-1`)
{v} = ops.cast(`{i}|{m}`, FLOAT) `*|+` {a}
{v} = ops.cast(`{i} / 3|{a} * {i}|{a} * {m}|ops.tanh({i})|ops.mean({m})`, FLOAT)
{v} = ops.one_hot({i}, 4, `-1|0`, FLOAT)
{v} = ops.where({m}, `{a}|{i}`, `0|call`)
"""
REDUCTIONS = """
{v} = ops.`sum|mean`({a}, {axes}, {keep})
{v} = ops.`max|min`({a}, {axes}, {keep})
{v} = ops.`var|std|logsumexp`({a}, {axes}, {keep})
{v} = ops.norm({a}, axis={axes}, keepdims={keep})
{v} = {a} `-|*` {a}.`mean|max`({axes}, keepdims=True)
{v} = ({a} * {b}).`sum|mean`({axes})
{v} = ops.`softmax|log_softmax|normalize`({a}, {axis})
{v} = losses.`mean_squared_error|mean_absolute_error`({like}, {a})
{v} = losses.SparseCategoricalCrossentropy(from_logits=True)({labels}, {a})
{v} = losses.sparse_categorical_crossentropy({labels}, ops.softmax({a}))
{v} = losses.categorical_crossentropy(ops.softmax({like}), ops.softmax({a}))
{v} = losses.binary_crossentropy(ops.sigmoid({like}), ops.sigmoid({a}))
"""
VIEWS = """
{v} = {a}.reshape({reshaped})
{v} = `ops.transpose({a}, {order})|{a}.T|ops.swapaxes({a}, {axis}, -1)|ops.moveaxis({a}, 0, -1)`
{v} = {any}[{slices}]
{v} = {a}[{slices}]
{v} = ops.`flip({a}, {axes})|expand_dims({a}, {axis})|squeeze({a})`
{v} = ops.`broadcast_to({a}, (2, *{a}.shape))|repeat({a}, 2, {axis})|tile({a}, 2)`
{v} = ops.`concatenate|stack`(({a}, {like}, {a} * 2), {axis})
{v} = ops.`split({a}, [1], {axis})|unstack(ops.stack(({a}, {like}), -1), axis=-1)`[-1]
{v} = ops.pad({a}, {widths}, constant_values=`0|{number}`)
{v} = ops.take({a}, {index}, {axis})
{v} = {a}[{before}{index}]
{v} = {a}[{before}ops.cast(ops.argmax({steps}, {axis}).reshape(-1)[:5], "int32")]
{v} = {a}[np.arange(len({a})), ..., {columns}]
{v} = {a}[{before}{mask}]
{v} = {a}[{a} `<|>` {number} + 0.137].sum()
{v} = {a}[{before}call % {a}.shape[{axis}]]
{v} = {a}[{before}: 1 + call % 3].sum({axis})
"""
PRODUCTS = """
{v} = {a} @ {right} / {depth}
{v} = ops.`relu|tanh|gelu`({a} @ {right} / {depth} + {number})
{v} = {left} @ {a} / {depth}
{v} = {a} @ ops.swapaxes({a}, -1, -2) / {depth}
{v} = ops.swapaxes({a}, -1, -2) @ {like} / {depth}
{v} = ops.dot({a}, {a}.reshape(-1, {a}.shape[-1]).T) / {depth}
{v} = ops.conv({image}, {filters}, `1|2`, "`same|valid`") / 3
{v} = ops.`max_pool|average_pool`({image}, 2, `1|2`, "`same|valid`")
{v} = {dense}({a}.reshape(-1, {a}.shape[-1]))
{v} = {dropout}(`{a}|{dense}({a})`, training=`True|True|call % 2 == 0`)
{v} = {conv}({image})
{v} = {pool}(`{image}|{conv}({image})`)
{v} = {batch_norm}({a}, training=`True|call != 3`)
"""
FURTHER = """
{v} = {a}.`tanh|relu|sigmoid|abs|flatten|transpose|squeeze`()
{v} = {a}.`var|std|min|any|all`({axes}, keepdims={keep})
{v} = ops.erf({a} * {number})
{v} = ({a} + 0.137) `//|%` `{number}|(abs({b}) + 0.5)`
{v} = ({i} - 2) `//|%|&|^` `3|(-2)|(call + 1)`
{v} = `{m} & ({a} > 0.137)|~{m}|{m} ^ ({a} < 0.137)|ops.bitwise_or({m}, {a} > 0.137)`
{v} = ops.`any|all`({a} > 0.137, {axes}, {keep})
{v} = (abs({a}) + 0.5) ** `1.5|-0.5|-1.5|2.5`
{v} = ops.`tril|triu`(`{a}|{any}`, `0|0|1|-2`)
{v} = ops.`diag({small}, 1)|diag({small}, -1)|outer({small}, {like})`
{v} = ops.`diagonal({a}, 1, -1, 0)|trace({a})`
{v} = ops.cumsum({a}, `{axis}|None`) / {depth}
{v} = ops.cumsum(`{i}|{m}`, `-1|0|None`)
{v} = ops.`prod({factors}, {axes}, {keep})|cumprod({factors}, {axis})`
{v} = ops.sort({a}, `{axis}|None`)
{v} = ops.argsort({steps}, {axis})
{v} = ops.`top_k({a}, 2).values|top_k({steps}, 1 + call // 5).indices[..., :1]`
{v} = ops.take_along_axis({a}, ops.`argsort({steps}, {axis})|argmax({steps}, {axis}, True)`, {axis})
{v} = {a} + ops.`linspace(-1, {number}, {a}.shape[-1], dtype=FLOAT)|array({number}, FLOAT)`
{v} = ops.einsum({subscripts}) / {depth}
{v} = ops.einsum("`...ij,...kj|...i,...i|i...,j...->ij...`", {small}, {like}) / {depth}
{v} = ops.layer_normalization({a}, `None|{scales}`, `None|{scales}`, {axis}, 0.01)
{v} = ops.dot_product_attention({heads}, {heads} * 0.7, -{heads}, is_causal={keep})
{v} = ops.dot_product_attention({heads}, {keys}, {keys}, `mask={seen} > 0.5|{seen}, scale=rate`)
{v} = ops.sparse_categorical_crossentropy({labels}, `{a}, True|ops.softmax({a})`)
{v} = ops.categorical_crossentropy(ops.softmax({like}), {a}, True, {axis})
{v} = ops.binary_crossentropy(ops.sigmoid({like}), `{a}, True|ops.sigmoid({a})`)
{v} = tn.random.`normal|truncated_normal|uniform`({a}.shape, {a}, {number}, FLOAT, `None|call`)
{v} = tn.random.randint({a}.shape, -1, call + 2)
{v} = tn.random.categorical({steps}.reshape(-1, {a}.shape[-1]), 3)
{v} = tn.random.`shuffle({a}, {axis})|dropout({a}, 0.3)|dropout({a}, 0.5, (None,))`
{v} = {a} + tn.random.gamma({a}.shape, 2, FLOAT)
"""
PYTHON = """
note(`{a}|{any}`)
note(`{a}.numpy()|{any}.numpy()|score({a}).item()|np.asarray({a}.detach())`)
{v} = {a} * np.tanh(score({a}).item()).item()
{v} = ops.tanh({a}) if score({a}) > 0.137 else {a} * {number}
{v} = ops.sin({a}) if `own.flag|call == 4|np.random.rand() < 0.5` else {a} + 1
own.scale, own.flag = own.scale * 0.9, not own.flag
{v} = {a}; for _ in range(`call % 3|1 + call // 2|3`):;     {v} = ops.tanh({v} + {b})
{v} = {a} * 1.7; while ops.norm({v}) > 1.37 * {v}.size ** 0.5:;     {v} = {v} * 0.4
{v} = {a} * 1; {v} `+=|*=` {b}
{v} = own_op({a} * {number})
{v} = inner({a}, {number})
{v} = in_thread(lambda: {a} * {b}) + 1
{v} = `copy.deepcopy({a}.detach())|pickle.loads(pickle.dumps({a}.detach()))|tn.Tensor({a}.data)`
{v} = {a} + getattr(own, "{v}", 0); own.{v} = ops.tanh({v}).detach()
with tn.no_grad():;     {v} = {a} * {b}
{v} = {a} * {array}; {array}[...] `*= -0.9|+= 0.1`
{v} = {a} * {array}; {array}[...] = np.random.normal(size={array}.shape); {v} = {v} + {array}
{v} = {a}[{before}{index_array}]; {index_array}[...] = -1 - {index_array}
{v} = {a} * 2; {v}.data[...] += 1
note(ops.`relu|tanh|abs`(ops.where({a} > 0.137, {a}, np.`nan|inf`))`|.sum()|.max()`)
"""
MISTAKES = """
with caught():;     note({a} * 2, {a}`.reshape(7, 11, 13)| @ ops.ones((13, 1))|.sum(9)`)
with caught():;     ops.stack(({a}, {a}), -1) + ops.ones(2 + call % 2)
with caught():;     note({a}[{before}np.array([0, {a}.shape[{axis}] - call % 2])])
with caught():;     {a}[{before}ops.argmax({a}) * 0 + {a}.shape[{axis}] - call % 2]
with caught():;     note(tn.gradients(score(tn.gradients(score({t} * {t}), [{t}])[0]), [{t}]))
with caught():;     note(tn.gradients(score({a}), [{any}]))
with caught():;     optimizer.apply([ops.sqrt({w} * {w} - 1e3 * (call % 2) + 1)], [{w}]) #changes
{v} = {w} * {w}; {w}.assign({w} * 0.9); with caught():;     score({v}).backward() #changes
if call == `1|3|4`:;     raise KeyError
if call == `1|3|4`:;     {a}.reshape(7, 11, 13)
"""
GRADIENTS = """
{v} = tn.gradients(score({t}), [{source}])[0]
{v} = tn.gradients(score({t}), [{source}], record=True)[0]
{v} = tn.gradients({t}, [{source}], {t}.detach())[0]
note(tn.gradients(score({t}), trained()))
note(tn.gradients(score({t}) + score({a}), [{t}, {source}, *trained()]))
loss = score({t}); note(loss.item()); note(tn.gradients(loss, trained()))
{v} = tn.gradients(score({t} * {t}), [{source}], record=True)[0]; score({v}).backward()
score({t}).backward()
{t}.backward(ops.cos({t}).detach()); note({t}.grad)
{v} = tn.grad(lambda u: score(ops.sin(u) * {b}))({a})
{v} = tn.grad(lambda u: score(tn.grad(lambda u: score(inner(u, rate)))(u)))({a})
for w in trained():;     w.grad = None
optimizer.apply(tn.gradients(score({t}), trained()), trained()) #changes
optimizer.apply(tn.gradients((ops.tanh({t}) ** 2).mean(), trained()), trained()) #changes
score({t}).backward(); optimizer.apply([w.grad for w in trained()], trained()) #changes
"""
CHANGES = """
{w}.assign(`ops.tanh({w})|{w} * 0.5 + ops.tanh(score({a}))|ops.flip({w})`) #changes
{v} = {square} * 1; {square}.assign({square}.T) #changes
{v} = {w}[...]; {w}.assign({twin}); {twin}.assign({v}) #changes
{w}.data, {twin}.data = {twin}.data.copy(), {w}.data.copy() #changes
with tn.no_grad():;     w = {w};     w -= 0.1 * ops.sin(w) #changes
{v} = {w} * 2; {w}.data `-= 0.1|*= 0.9` #changes
{v} = ops.sin({w}).detach(); {w}.data[...] *= -0.9 #changes
{v} = {w} + 1; {alias}[...] *= -0.9; note({v}, {w} + 1) #changes
{w}.assign({w} * 0.9); note({alias}.copy()) #changes
{v} = {w} * 2; {w}.requires_grad = False; note({w} * 2); {w}.requires_grad = True
"""
BETWEEN_CALLS = """
{alias}[...] *= 0.9
{w}.assign(ops.tanh({w}))
{w}.requires_grad = call != 2
{w}.grad = None
own.scale += 0.25
"""
SHARES = {ELEMENTWISE: 8, INTEGERS: 2, REDUCTIONS: 4, VIEWS: 5, PRODUCTS: 4}
SHARES |= {PYTHON: 4, MISTAKES: 1, GRADIENTS: 5, CHANGES: 1.5}
FIRST_FURTHER = 10_000  # the seeds below it go without FURTHER, and so keep their programs


def templates(table):
    return table.strip().splitlines()


def choose(template, r):
    text = re.sub("`(.*?)`", lambda found: r.choice(found[1].split("|")), template)
    return text.removesuffix(" #changes").replace("; ", "\n")


class Blanks(dict):
    """What fills one statement's blanks. Any that it has to make goes into `setup`."""

    def __init__(self, writer):
        self.writer, self.r, self.setup = writer, writer.r, []

    def __missing__(self, blank):
        self[blank] = getattr(self, blank)()
        return self[blank]

    def value(self, blank):
        return self.writer.scope[self[blank]]

    @property
    def shape(self):
        return self.value("a").shape

    def make(self, letter, value, after=""):
        name = f"{letter}{next(self.writer.serials)}"
        self.setup.append(f"{name} = {value}" + (after and f"; {after.format(name)}"))
        exec(self.setup[-1], self.writer.scope)
        return name

    def floats(self, shape):
        return f"floats({self.r.randrange(20, 999)}, {tuple(shape)})"

    def weight(self, shape):
        form = self.r.choice(["tn.Tensor({}, requires_grad=True)", "tn.Variable({})"])
        return self.make("w", form.format(self.floats(shape)), "weights.append({})")

    def leaf(self, shape):
        if self.r.random() < 0.7:
            return self.weight(shape)
        return self.make("c", self.r.choice(["tn.Tensor({})", "{}"]).format(self.floats(shape)))

    def pick(self, test):
        """A tensor that passes, more likely a recent one, so that statements form chains."""
        names = [name for name in self.writer.pool if test(self.writer.scope[name])]
        return self.r.choices(names, [1.6**i for i in range(len(names))])[0] if names else None

    def fits(self, x):
        other = [self.value(blank).shape for blank in "aim" if blank in self][:1] or [()]
        return all(n == m or 1 in (n, m) for n, m in zip(x.shape[::-1], other[0][::-1]))

    def broadcastable(self):
        shape = [self.r.choice([n, n, 1]) for n in self.shape][self.r.choice([0, 0, 1, 2]) :]
        return [2, *shape] if len(shape) == len(self.shape) and self.r.random() < 0.2 else shape

    def v(self):
        return f"v{next(self.writer.serials)}"

    def a(self):
        return self.pick(lambda x: x.dtype.kind == "f" and self.fits(x)) or self.weight(())

    def any(self):
        return self.setdefault("a", self.pick(lambda x: True))

    def b(self):
        first = self.value("a")
        other = self.pick(lambda x: x is not first and x.dtype.kind == "f" and self.fits(x))
        return other if other and self.r.random() < 0.5 else self.leaf(self.broadcastable())

    def small(self):
        """For the ops that square a size."""
        found = self.pick(lambda x: x.dtype.kind == "f" and x.size <= 250)
        return self.setdefault("a", found or self.weight((5,)))

    def like(self):
        return self.leaf(self.shape)

    def whole(self, kind, form):
        shape = self.shape if "a" in self else self.writer.shape()
        values = form.format(f"integers({self.r.randrange(99)}, {shape}, 0, 4)")
        return self.pick(lambda x: x.dtype.kind in kind and self.fits(x)) or self.make("c", values)

    def i(self):
        return self.whole("iu", f"tn.Tensor({{}}.astype('{self.r.choice(['uint8', 'int64'])}'))")

    def m(self):
        return self.whole("b", "tn.Tensor({} > 1)")

    def t(self):
        return self.pick(lambda x: x.requires_grad) or self.w()

    def source(self):
        """A weight or an intermediate that `t` was computed from."""
        scope, names = self.writer.scope, sorted(self.writer.sources.get(self["t"], ()))
        names = [name for name in names if getattr(scope[name], "requires_grad", False)]
        return self.r.choice(names or [self["t"]])

    def w(self):
        names = [name for name in self.writer.pool if name[0] == "w"]
        return self.r.choice(names) if names else self.weight(self.writer.shape())

    def twin(self):
        return self.weight(self.value("w").shape)

    def square(self):
        return self.weight([self.r.choice([2, 5, 40])] * 2)

    def alias(self):
        return self.make("alias", f"{self['w']}.data")

    def array(self):
        return self.make("c", self.floats(self.broadcastable()))

    def steps(self):
        """Values that tie exactly or not at all, even where a function has saturated."""
        return f"ops.floor({self['a']} * 4 + 0.137)"

    def number(self):
        changing = ["rate", "own.scale", "(call + 1)", "np.random.uniform(0.5, 1)", "FLOAT(rate)"]
        return self.r.choice(["2", "0.7", "(-1.5)", *changing])

    def axis(self):
        return self.r.randrange(-len(self.shape), len(self.shape))

    def axes(self):
        rank = len(self.shape)
        some = self.r.sample(range(rank), self.r.randint(0, rank))
        return self.r.choice([None, tuple(some), *[self.axis() for _ in self.shape[:2]]])

    def keep(self):
        return self.r.random() < 0.5

    def order(self):
        return self.r.sample(range(len(self.shape)), len(self.shape))

    def reshaped(self):
        lengths = [self.shape[i] for i in self.order()]
        merged = (math.prod(lengths[:2]), *lengths[2:])
        return self.r.choice([-1, tuple(lengths), merged, (1, *merged), (-1, 2), (3, -1)])

    def slices(self):
        forms = [":", "::-1", "1:", ":-1", "::2", "-2::-2", "1::3", "0", "-1", "None, :", "None"]
        parts = [self.r.choice(forms) for _ in self.shape[: self.r.randint(1, 3)]]
        if not parts or self.r.random() < 0.4:
            parts.insert(self.r.randint(0, len(parts)), "...")
        return ", ".join(parts)

    def widths(self):
        return [(self.r.randrange(3), self.r.randrange(2)) for _ in self.shape]

    def before(self):
        return ":, " * (self["axis"] % len(self.shape))

    def index_array(self):
        n, shape = self.shape[self["axis"]], self.r.choice([(), (1,), (7,), (2, 3), (0,)])
        return self.make("c", f"integers({self.r.randrange(99)}, {shape}, {-n}, {n})")

    def index(self):
        n = self.shape[self["axis"]]
        fresh = f"np.random.randint({-n}, {n}, 4)"
        forms = ["{}", "tn.Tensor({})", "{}.tolist()"]
        return fresh if self.keep() else self.r.choice(forms).format(self["index_array"])

    def columns(self):
        return f"integers(call, {self.shape[:1]}, 0, {self.shape[-1]})"

    def labels(self):
        return f"integers(call, {self.shape[:-1]}, 0, {self.shape[-1]})"

    def mask(self):
        values = f"integers({self.r.randrange(99)}, {self.shape[self['axis']]}, 0, 3) > 0"
        return self.r.choice(["{}", "tn.Tensor({})"]).format(values)

    def operand(self, depth, is_left):
        """A vector, a matrix or a batch of them, perhaps stored the other way round."""
        matrix = [self.r.choice([1, 3, 8, 17, 50]), depth][:: 1 if is_left else -1]
        batch = self.r.choice([[], [], [self.r.choice([n, 1]) for n in self.shape[:-2]], [2]])
        if self.r.random() < 0.3:
            return f"ops.swapaxes({self.leaf([*batch, *matrix[::-1]])}, -1, -2)"
        return self.leaf([depth] if self.r.random() < 0.2 else [*batch, *matrix])

    def right(self):
        return self.operand(self.shape[-1], False)

    def left(self):
        return self.operand(self.shape[-2:][0], True)

    def depth(self):
        return 1 + math.isqrt(max(self.shape))

    def image(self):
        found = self.pick(lambda x: x.ndim == 4 and x.dtype.kind == "f" and x.size)
        shape = [self.r.choice(n) for n in ([1, 3], [4, 7, 12], [5, 8], [1, 3, 16])]
        return found or self.weight(shape)

    def filters(self):
        return self.weight([self.r.randint(1, 3), 3, self.value("image").shape[-1], 4])

    def factors(self):
        """Near 1, but for a few zeros."""
        return f"ops.where({self['a']} > 1.637, 0, 1 + ops.tanh({self['a']}) / {self.depth()})"

    def scales(self):
        return self.leaf([self.shape[self["axis"]]])

    def subscripts(self):
        """With one or two more operands, which share some of the axes of `a`."""
        lengths = dict(zip("abcde", self.shape)) | {"x": self.r.choice([1, 3, 17]), "y": 2}
        terms = ["abcde"[: len(self.shape)]]
        terms += ["".join(self.r.choices([*lengths], k=self.r.randrange(4))) for _ in "12"]
        terms = terms[: self.r.choice([2, 2, 3])]
        if math.prod(lengths[c] for c in "".join(terms[1:])) > 70_000:
            raise ValueError("It is too large.")
        letters = sorted({*"".join(terms)})
        output = "".join(self.r.sample(letters, self.r.randint(0, len(letters))))
        others = [self.leaf([lengths[c] for c in term]) for term in terms[1:]]
        return ", ".join([f'"{",".join(terms)}->{output}"', self["a"], *others])

    def heads(self):
        found = self.pick(lambda x: x.ndim == 4 and x.dtype.kind == "f" and x.shape[1] < 100)
        return found or self.weight([self.r.choice(n) for n in ([1, 3], [1, 7], [1, 2], [4, 17])])

    def keys(self):
        batch, _, heads, width = self.value("heads").shape
        return self.leaf([batch, 3, self.r.choice([1, heads]), width])

    def seen(self):
        return self.leaf([self.value("heads").shape[1], 3])

    def layer(self, template):
        if self.writer.dtype == "float64":
            raise ValueError("Layers have float32 weights.")
        return self.make("layer", "layers." + choose(template, self.r), "built.append({})")

    def dense(self):
        return self.layer("Dense(`2|7|32`, `None|'relu'|'tanh'|'softmax'`, `True|False`)")

    def dropout(self):
        return self.layer("Dropout(`0.2|0.5`)")

    def conv(self):
        return self.layer("Conv2D(`2|16`, `1|3`, `1|1|2`, 'same', activation=`None|'relu'`)")

    def pool(self):
        return self.layer("`Max|Max|Average`Pooling2D(`2|3`, padding='`same|valid`')")

    def batch_norm(self):
        return self.layer("BatchNormalization(momentum=0.8, epsilon=0.1)")


@dataclass
class Program:
    prelude: str
    statements: list[tuple[str, str]]  # each with its place: "setup", "body" or "between"
    calls: dict
    tolerance: float
    templates: set[str]

    def source(self):
        def lines(place, spaces=0):
            texts = [text for where, text in self.statements if where == place]
            return indent("\n".join(texts), " " * spaces)

        step = f"@jit\ndef step(call, rate, x, array):\n    results = [-x]\n{lines('body', 4)}"
        around = indent(self.calls["around"], " " * 12)
        calls = CALLS.format_map(self.calls | {"around": around, "between": lines("between", 4)})
        return f"{self.prelude}{lines('setup')}\n\n\n{step}\n    return results\n\n{calls}"

    def __str__(self):
        return AS_A_SCRIPT + self.source()


class Writer:
    """Tries each statement as it writes it, and so knows the shapes, and that it runs."""

    def __init__(self, r, shares):
        self.shares = shares
        self.r, self.serials = r, itertools.count(1)
        self.dtype = r.choice(["float32", "float32", "float64"])
        prelude = PRELUDE.format(dtype=self.dtype, optimizer=r.choice(OPTIMIZERS))
        shape, around = self.shape(), r.choice(AROUND)
        calls = {"x": shape, "array": shape[-1:], "tracked": r.random() < 0.7, "around": around}
        self.program = Program(prelude, [], calls, TOLERANCES[self.dtype], set())
        self.scope = {"jit": plainly, "nudge": lambda shape: 0, "call": 0, "rate": 0.3}
        exec(prelude, self.scope)
        self.scope["x"] = tn.Tensor(self.scope["floats"](0, shape), calls["tracked"])
        self.scope["array"] = self.scope["floats"](10, shape[-1:])
        self.pool, self.sources, self.unused = ["x"], {}, []

    def shape(self):
        if self.r.random() < 0.15:
            return self.r.choice([(131, 257), (20011,), (5, 67, 96), (3001, 7), (64, 128)])
        lengths = [1, 2, 3, 4, 5, 7, 8, 17] * 5 + [0]
        return tuple(self.r.choices(lengths, k=self.r.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4])))

    def write(self):
        self.add("{v} = x `+|*` array")
        for _ in range(self.r.randint(4, 22)):
            (table,) = self.r.choices([*self.shares], self.shares.values())
            template = self.r.choice(templates(table))
            if any(self.add(template) for _ in range(4)):
                self.program.templates.add(template)
        self.add("note(tn.gradients(score({t}), trained()))")
        self.program.statements += [("body", f"results.append({name})") for name in self.unused]
        for template in self.r.sample(templates(BETWEEN_CALLS), self.r.randrange(3)):
            self.add(template, "between")
        return self.program

    def add(self, template, place="body"):
        blanks, scope = Blanks(self), self.scope
        try:
            text = choose(template, self.r).format_map(blanks)
            exec(text, scope)
        except (ValueError, LookupError, RuntimeError, ArithmeticError, TypeError):
            return False
        if (new := blanks.get("v")) and not self.is_tame(scope[new]):
            return False
        self.program.statements += [*(("setup", line) for line in blanks.setup), (place, text)]
        named = re.findall(r"\b(?:[vw]\d+|x)\b", text)
        self.unused = [name for name in self.unused if name not in named] + [new] * bool(new)
        self.pool[:0] = sorted({name for name in named if name[0] == "w"} - {*self.pool})
        if new:
            self.pool.append(new)
            self.sources[new] = set(named).union(*(self.sources.get(n, ()) for n in named)) - {new}
        if template.endswith("#changes"):  # what was computed before has no gradient any more
            self.pool = [n for n in self.pool if n[0] != "v" or not scope[n].requires_grad]
            if "[...] *=" in text:  # which goes unseen, so that a later gradient has no meaning
                self.program.calls["around"] = AROUND[0]
        return True

    def is_tame(self, x):
        if not isinstance(x, tn.Tensor) or (x.dtype.kind == "f" and x.dtype != self.dtype):
            return False
        return x.size < 70_000 and x.ndim < 6 and (abs(x.numpy().astype(float)) < 200).all()


# ---- Running and comparing

TOLERANCES = {"float32": 1e-4, "float64": 1e-9}
FLOOR = 0.02  # values are near 1, so a far smaller one is what is left after they have cancelled


def plainly(f):
    return f


def snapshot(value, label=""):
    """Each (label, what must be equal, what must be close) in a nest, as it is at this moment."""
    if isinstance(value, dict):
        value = [*value.items()]
    if isinstance(value, list | tuple):
        parts = (snapshot(x, f"{label}[{i}]") for i, x in enumerate(value))
        return [(label, f"{len(value)} items", None), *itertools.chain(*parts)]
    if isinstance(value, tn.Tensor):
        kind = f"Tensor of {value.dtype} {value.shape}, requires_grad={value.requires_grad}"
        return [(label, kind, value.numpy())]
    if isinstance(value, float) or hasattr(value, "dtype"):
        array = np.array(value.get() if hasattr(value, "get") else value)  # from a GPU
        return [(label, f"{array.dtype} {array.shape}", array)]
    return [(label, repr(value), None)]


def difference(found, expected, tolerance):
    """The first between two snapshots, in words. A tolerance of 0 asks for the same bits."""
    for ours, theirs in itertools.zip_longest(found, expected, fillvalue=("the end", "none", None)):
        (label, kind, x), (expected_label, expected_kind, y) = ours, theirs
        if (label, kind) != (expected_label, expected_kind):
            return f"{label}: {kind}, in place of {expected_label}: {expected_kind}"
        if x is None or x.tobytes() == y.tobytes():
            continue
        if not tolerance or y.dtype.kind != "f":
            return f"{label}: {kind} is not the same"
        finite = np.isfinite(y)
        if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
            return f"{label}: {kind} has lost a NaN or an infinity"
        x, y = x[finite].astype(float), y[finite].astype(float)
        # Not `np.linalg.norm`, whose BLAS threads would contend with the kernels'.
        error, size = np.sum((x - y) ** 2) ** 0.5, max(np.sum(y**2), FLOOR**2 * y.size) ** 0.5
        if not error <= tolerance * size:
            return f"{label}: {kind} has a relative error of {error / size:.1e}"
    return None


def quietly():
    return warnings.catch_warnings(action="ignore", category=RuntimeWarning)


def run(program, jit, nudge=lambda shape: 0):
    """A snapshot of all that the program noted, and its `step`."""

    def record(when, notes):
        for line, values in notes:
            seen.extend(snapshot(values, f"{when}, line {line + offset} "))

    seen, offset = [], AS_A_SCRIPT.count("\n")
    scope = {"jit": jit, "nudge": nudge, "record": record}
    with quietly():
        exec(program.source(), scope)
    return seen, scope["step"]


def nudging_sums(nudge):
    """Adding in another order is as if each term were rounded anew. That shows in a sum whose terms
    cancel for any input, such as the gradient of a shift under a softmax. Counts stay exact."""
    plain_sum = tn.ops.sum.function

    def nudged_sum(x, *args, **named):
        terms = x.read()
        if x.dtype.kind == "f" and (terms % 1).any():
            x = wrap(np.asarray(terms * (1 + nudge(x.shape)), x.dtype))
        return plain_sum(x, *args, **named)

    return mock.patch.object(tn.ops.sum, "function", nudged_sum)


def reference(program):
    """What it gives plainly, or None if a nudge as small as rounding shows, to its inputs or to the
    terms of its sums."""

    def nudge(shape):
        return rng.normal(0, size, shape)

    rng, size = np.random.default_rng(0), program.tolerance / 500
    with tn.use_backend("numpy"):
        expected, _ = run(program, plainly)
        for how in (nullcontext(), nullcontext(), nudging_sums(nudge)):
            with how:
                nudged, _ = run(program, plainly, nudge)
            if difference(nudged, expected, program.tolerance / 10):
                return None
    return expected


def generate(seed):
    """The seed's first well-conditioned program, and what it gives plainly."""
    shares = SHARES | {FURTHER: 20} if seed >= FIRST_FURTHER else SHARES
    for attempt in itertools.count():
        with tn.use_backend("numpy"), quietly():
            program = Writer(random.Random(f"{seed} {attempt}"), shares).write()
        expected = reference(program)
        if expected and sum(kind == "'returned'" for _, kind, _ in expected) >= 4:
            return program, expected


def fault(program, expected):
    """How the compiled program goes wrong on the backend in use, if it does."""
    try:
        (found, step), (again, _) = run(program, tn.jit), run(program, tn.jit)
    except Exception as error:
        return f"crashed: {error!r}".splitlines()[0]
    if cause := difference(found, expected, program.tolerance):
        return f"differs: {cause}"
    if cause := difference(again, found, 0):
        return f"repeats badly: {cause}"
    return None if step.programs else "uncompiled: no program ran"


def shrink(program, cause):
    """Delete statements for as long as it goes wrong in the same way."""
    for i in reversed(range(len(program.statements))):
        shorter = replace(program, statements=program.statements[:i] + program.statements[i + 1 :])
        try:
            expected = reference(shorter)
        except (NameError, AttributeError):  # another statement needs this one
            continue
        found = expected and fault(shorter, expected)
        if found and found.split(":")[0] == cause.split(":")[0]:
            return shrink(shorter, found)
    return program, cause


def main(first, last=None):
    if last is None:
        program, expected = generate(first)
        if cause := fault(program, expected):
            program, cause = shrink(program, cause)
        print(f"{program}# {cause or 'It passes.'}")
        return bool(cause)
    failures = 0
    for seed in range(first, last + 1):
        if cause := fault(*generate(seed)):
            failures += 1
            print(seed, cause, flush=True)
    print(f"{failures} of {last + 1 - first} failed on {tn.get_backend()}.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])) if len(sys.argv) in (2, 3) else __doc__)
