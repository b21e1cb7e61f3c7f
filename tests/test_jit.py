"""The ways in which a tracing compiler can change what a program means.

Most tests are stories. Each is told plainly on the numpy backend and then compiled, and all that it
yields must agree: at the moment that it is yielded, and again at the end.
"""

import copy
import gc
import inspect
import itertools
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from random_programs import difference, plainly, quietly, snapshot

import tinynet as tn
from tinynet import layers, ops

CALLS = range(5)


def floats(seed, shape=(4, 3)):
    return np.array(np.random.default_rng(seed).normal(size=shape), "float32")


def tensor(seed, shape=(4, 3)):
    return tn.Tensor(floats(seed, shape))


def weight(seed, shape=(4, 3)):
    return tn.Tensor(floats(seed, shape), requires_grad=True)


def raised(f, *args):
    """The name of the exception, or else the result."""
    try:
        return f(*args)
    except (Exception, KeyboardInterrupt) as error:
        return type(error).__name__


def told(story, jit, count_programs=lambda: 0, **cases):
    tn.utils.set_random_seed(0)
    seen, kept, counts = [], [], []
    with quietly():
        for value in story(jit, **cases):
            seen += snapshot(value, f"yield {len(kept)} ")
            kept.append(value)
            counts.append(count_programs())
    return seen + snapshot(kept, "at the end "), counts


def compiled_functions():
    """All that are alive, since those of `fit` have no public name."""
    kind = type(tn.jit(plainly))
    return [x for x in gc.get_objects() if type(x) is kind and hasattr(x, "programs")]


def compared(story=None, *, steady=False, fits=False):
    """Make a test of a story. If it is `steady`, nothing is compiled after its second yield."""
    if story is None:
        return lambda story: compared(story, steady=steady, fits=fits)

    def test(kernel_backend, **cases):
        def jit(f):
            made.append(tn.jit(f))
            return made[-1]

        def count_programs():
            ours = [f for f in compiled_functions() if id(f) not in others] if fits else made
            return sum(len(f.programs) for f in ours)

        with tn.use_backend("numpy"):
            expected, _ = told(story, plainly, **cases)
        made, others = [], {id(f): f for f in compiled_functions()} if fits else {}
        found, counts = told(story, jit, count_programs, **cases)
        assert difference(found, expected, 1e-4) is None
        assert max(counts), "no program ran"
        assert not steady or len(set(counts[1:])) == 1, counts

    jit, *cases = inspect.signature(story).parameters.values()
    test.__signature__ = inspect.Signature([jit.replace(name="kernel_backend"), *cases])
    return test


def each(name, cases):
    return pytest.mark.parametrize(name, cases.values(), ids=cases)


# ---- What a recording might freeze


@compared(steady=True)
def test_numbers_that_change(jit):
    f = jit(lambda x, rate, n: ops.maximum(x * rate, rate) / n + (x > rate))
    for i in range(40):
        yield f(tensor(i), 0.13 * i - 2, i + 3)


@compared
def test_numbers_that_are_special_at_first(jit):
    f = jit(lambda x, k: (x * k, x + k, abs(x) ** k, 1 / (ops.ones(2) * k)))
    for k in (1.0, 0.0, -0.0, 2.0, 0.5, -1.0, np.inf, np.nan, 3.0):
        yield f(tensor(0), k)


@compared
def test_numbers_that_are_equal_but_of_other_types(jit):
    f = jit(lambda x, k: x * k)
    for k in (1, 1.0, True, np.float32(1), np.float64(1), np.int8(1), 1):
        yield f(tensor(0), k), f(tn.Tensor(np.arange(3)), k)


@compared
def test_numbers_keep_their_precision(jit):
    f = jit(lambda x, k: (x + k) - x)
    for i in CALLS:
        yield f(tn.Tensor(np.arange(3)), 2**60 + i), f(tn.Tensor(np.ones(3)), 1 + 1e-9 * i) > 1


@compared(steady=True)
def test_attributes_closures_and_containers(jit):
    own, table = mock.Mock(), {}
    f = jit(lambda x: x * own.scale + table["shift"] + other)
    for i in CALLS:
        own.scale, table["shift"], other = i + 0.5, floats(i), tensor(i + 9)
        yield f(tensor(0))


@compared(steady=True)
def test_numpys_random_numbers(jit):
    rng = np.random.default_rng(0)
    f = jit(lambda x: (x * rng.random() + rng.normal(size=3))[rng.integers(-4, 4, 6)])
    for _ in CALLS:
        yield f(tensor(0)), rng.random()


@compared(steady=True)
def test_dropout_draws_afresh_inside_and_out(jit):
    drop = layers.Dropout(0.5)
    f = jit(lambda x: (drop(x, training=True), drop(x, training=True)))
    for _ in CALLS:
        yield f(tensor(0)), drop(tensor(0), training=True)


SETTINGS = {
    "an axis": lambda x, i: x.sum(i % 2),
    "an index": lambda x, i: x[i - 2],
    "a slice": lambda x, i: x[i % 3 : i % 3 + 2, :: i % 2 * 2 - 1],
    "a list as an index": lambda x, i: x[[0, i - 2, 0]],
    "an index or a mask": lambda x, i: x[[1, True, 0, False, 1][i]],
    "a shape": lambda x, i: x.reshape([1, 2, 3, 4, 6][i], -1),
    "a type": lambda x, i: ops.cast(x * 3, ["float64", "int32"][i % 2]),
    "padding": lambda x, i: ops.pad(x, [(i % 2, 1 - i % 2), (0, 0)], constant_values=i),
    "a slope": lambda x, i: ops.leaky_relu(x, i / 5),
    "a constant": lambda x, i: x + ops.full(3, i) + ops.arange(i, i + 3) + ops.eye(4, 3, i),
}


@each("op", SETTINGS)
@compared
def test_a_setting_that_changes(jit, op):
    f = jit(lambda x, i: (y := op(x * 2, i), tn.gradients((y * y).sum() + x.sum(), [x])))
    for i in [*CALLS, *CALLS]:
        yield f(weight(i), i)


@compared
def test_inputs_of_other_shapes_types_and_layouts(jit):
    f = jit(lambda x: (ops.square(x) + 1).sum(-1))
    x = floats(0, (4, 4)) * 9
    for array in (x, x.T, x[::-1], x[:1], x[:0], x[0], x.astype(float), x.astype("int8"), x > 0, x):
        yield f(array), f(tn.Tensor(array).T)


@compared(steady=True)
def test_other_weights_on_each_call(jit):
    @jit
    def step(w):
        (g,) = tn.gradients(ops.tanh(w).sum(), [w])
        w.assign(w - g)

    weights = [weight(i) for i in range(3)]
    for i in range(7):
        step(weights[i % 3])
        yield weights


@compared
def test_arguments_that_are_sometimes_one_tensor(jit):
    f = jit(lambda a, b: tn.gradients((a * ops.sin(b)).sum(), [a, b]))
    a, b = weight(0), weight(1)
    for pair in [(a, a), (a, a), (a, b), (b, a), (b, b), (a, b)]:
        yield f(*pair)


@compared
def test_the_same_ops_wired_in_another_way(jit):
    @jit
    def f(x, order):
        a, b = [ops.sin(x), ops.cos(x)][::order]
        return a - b

    for order in (1, 1, -1, 1, -1):
        yield f(tensor(0), order)


@compared
def test_a_method_on_two_instances(jit):
    class Scaler:
        def __init__(self, seed):
            self.w, self.calls = weight(seed), 0

        @jit
        def scaled(self, x, *, shift=0.0):
            self.calls += 1
            return self.w * x * self.calls + shift

    first, second = Scaler(1), Scaler(2)
    for one in (first, first, second, first, second):
        yield one.scaled(tensor(0)), Scaler.scaled(one, x=tensor(1), shift=2.0), one.calls


# ---- Control flow

READS = {
    "if": lambda y: 2.0 if y.sum() > 0 else 3.0,
    "item": lambda y: y.sum().item(),
    "float": lambda y: float(y[0, 0]),
    "int": lambda y: int(ops.argmax(y)),
    "format": lambda y: float(f"{y.max():.1f}"),
    "numpy": lambda y: np.sort(y.numpy()),
    "asarray": lambda y: np.asarray(y)[::-1],
    "a function of NumPy's": lambda y: np.cumsum(y, 0),
    "data": lambda y: y.data.sum(),
    "iteration": lambda y: max(row.sum() for row in y),
    "a mask's length": lambda y: len(y[y > 0]),
}


@each("read", READS)
@compared
def test_reading_a_value_in_the_middle(jit, read):
    f = jit(lambda x: ops.tanh((y := x * 2) * read(y)) + y)
    for i in range(8):
        yield f(tensor(i))


@compared
def test_printing_in_order(jit, capsys):
    @jit
    def f(x):
        print("before", x.shape)
        print(y := x * 2)
        print("after", repr(y + 1))

    for i in CALLS:
        f(tn.Tensor([i, 1.0]))
        yield capsys.readouterr().out


@compared
def test_loops_that_stop_early_or_go_on(jit):
    @jit
    def f(x, w, length):
        for _ in range(length):
            x = ops.tanh(x * w + 1)
        return x, tn.gradients((x * w).sum(), [w])

    for length in (3, 3, 1, 5, 0, 3, 4):
        yield f(tensor(0), weight(1), length)


@compared
def test_more_paths_than_are_worth_compiling(jit):
    f = jit(lambda x: ops.tanh(x).sum())
    for length in [*range(50), 1, 49]:
        yield f(tensor(0, length))


def test_the_programs_are_limited(kernel_backend):
    f = tn.jit(lambda x: x + 1)
    assert [f(ops.zeros(n)).sum().item() for n in range(50)] == [*range(50)]
    assert 0 < len(f.programs) <= 33


def test_the_numpy_backend_runs_it_plainly(kernel_backend):
    f = tn.jit(lambda x: x + 1)
    with tn.use_backend("numpy"):
        assert (f(tn.Tensor(1.0)).item(), len(f.programs)) == (2, 0)
    assert (f(tn.Tensor(2.0)).item(), len(f.programs)) == (3, 1)


@compared
def test_nesting_and_recursion(jit):
    inner = jit(ops.tanh)
    outer = jit(lambda x, depth: outer(inner(x) * 2, depth - 1) + x if depth else x)
    for i in CALLS:
        yield outer(tensor(i), i % 3), inner(tensor(i))


@compared
def test_a_generator_that_goes_on_outside(jit):
    def halves(x):
        while True:
            yield (x := x / 2)

    series = halves(tensor(0))
    f = jit(lambda: next(series) + 1)
    for _ in CALLS:
        yield f(), next(series)


# ---- Changes in place


@compared(steady=True)
def test_arrays_changed_after_an_op_used_them(jit):
    @jit
    def f(w, array, index):
        y = (w * array)[index]
        array *= -2
        index[:] = (index + 1) % 4
        return y, w * array, tn.gradients(y.sum(), [w])

    array, index = floats(0), np.array([0, 0, 3])
    for i in CALLS:
        yield f(weight(i), array, index), array, index


def subtract_in_place(w, alias):
    with tn.no_grad():
        w -= 0.1 * w


CHANGES = {
    "assign": lambda w, alias: w.assign(w * w),
    "its transpose": lambda w, alias: w.assign(w.T),
    "its rows reversed": lambda w, alias: w.assign(w[::-1] + 1),
    "its own product": lambda w, alias: w.assign(w @ w / 9),
    "its first row": lambda w, alias: w.assign(w - w[0]),
    "twice": lambda w, alias: (w.assign(w + 1), w.assign(w / 2)),
    "no_grad": subtract_in_place,
    "data": lambda w, alias: setattr(w, "data", w.data * 2),
    "an element": lambda w, alias: w.data.__setitem__((0, 1), 7),
    "an alias": lambda w, alias: alias.__imul__(-2),
    "an optimizer": lambda w, alias: tn.optimizers.SGD(0.1).apply([w.T.detach()], [w]),
}


@each("change", CHANGES)
@compared
def test_a_parameter_changed_between_two_uses(jit, change):
    @jit
    def f():
        before = w * 2, w.T, w.detach()
        change(w, alias)
        return before, w * 2

    w = weight(0, (37, 37))
    alias = w.data
    for _ in CALLS:
        yield f(), w, alias


@compared
def test_an_alias_sees_an_assignment_at_once(jit):
    w = weight(0)
    alias = w.data
    f = jit(lambda: (w.assign(w * 2), alias.copy()))
    for _ in CALLS:
        yield f()


@compared(steady=True)
def test_a_parameter_changed_between_calls(jit):
    w = weight(0)
    alias, f = w.data, jit(lambda x: x @ w.T)
    for i in CALLS:
        yield f(tensor(0))
        w.assign(w + 1) if i % 2 else alias.__imul__(2)


@compared(steady=True)
def test_swapping_two_parameters(jit):
    @jit
    def swap(a, b):
        old_a, old_b = a[...], b[...]
        a.assign(old_b)
        b.assign(old_a)

    a, b = weight(0), weight(1)
    for _ in CALLS:
        swap(a, b)
        yield a, b


@compared
def test_writing_to_a_result_changes_no_other(jit):
    f = jit(lambda x: (x * 2, x * 2, x + 0, x.detach(), ops.zeros(3), ops.zeros(3)))
    x = tensor(0)
    for _ in CALLS:
        for i, y in enumerate(results := f(x)):
            y.data[...] += i + 1
        yield results, x


@compared
def test_a_parameter_made_inside(jit):
    @jit
    def f(x):
        w = tn.Tensor(x * 2, requires_grad=True)
        (w * w).sum().backward()
        w.assign(w - w.grad)
        return w

    for i in CALLS:
        yield (w := f(tensor(i))), w.grad


# ---- What the user keeps


@compared
def test_intermediates_that_are_kept_only_sometimes(jit):
    @jit
    def f(x, keep):
        hidden = ops.tanh(x * 2)
        kept.extend([hidden, hidden.T] * keep)
        return (hidden + 1).sum()

    kept = []
    for i, keep in enumerate([0, 0, 0, 1, 0, 1, 1]):
        yield f(tensor(i), keep), kept


@compared(steady=True)
def test_a_result_that_is_the_next_input(jit):
    f, h = jit(lambda h: ops.tanh(h.T @ h / 99).T), tensor(0, (150, 150)) * 1
    for _ in CALLS:
        yield (h := f(h))


@compared(steady=True)
def test_only_a_results_array_or_a_view_is_kept(jit):
    f = jit(lambda x: x * 2)
    for i in CALLS:
        yield f(tensor(i)).data, f(tensor(i)).data[1:], f(tensor(i))[::-1]


@compared
def test_an_intermediate_held_only_by_a_cycle_or_a_closure(jit):
    @jit
    def f(x):
        garbage, cycle, y = [x * 2], [x * 3], x * 4
        garbage.append(garbage)
        cycle.append(cycle)
        return cycle, lambda: y

    results = [f(tensor(i)) for i in CALLS]
    gc.collect()
    yield [(cycle[1][0], closure()) for cycle, closure in results]


@compared
def test_what_is_returned_keeps_its_identity_and_form(jit):
    f = jit(lambda x: {"x": x, "twice": [y := x + 1, y], "others": (None, "text", 3)})
    for i in CALLS:
        found = f(x := tensor(i))
        yield found, found["x"] is x, found["twice"][0] is found["twice"][1]


COPIES = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda y: pickle.loads(pickle.dumps(y)),
    "Tensor": tn.Tensor,
    "Variable": tn.Variable,
}


@each("duplicate", COPIES)
@compared
def test_copying_a_result_inside_and_out(jit, duplicate):
    f = jit(lambda x: (duplicate(x * 2) + 1, x * 3))
    for i in CALLS:
        inside, y = f(tensor(i))
        yield inside, duplicate(y), duplicate(y) * 2


def test_a_result_outlives_its_function(kernel_backend):
    f, w = tn.jit(lambda w: (w * w).sum()), weight(0)
    y = [f(w) for _ in CALLS][-1]
    assert f.programs
    del f
    gc.collect()
    assert difference(snapshot(tn.gradients(y, [w])), snapshot([w.detach() * 2]), 1e-6) is None


def test_arguments_and_results_are_freed(kernel_backend):
    f, seen = tn.jit(lambda w: ops.tanh(w) * 2), []
    for i in CALLS:
        seen += [weakref.ref(w := weight(i)), weakref.ref(f(w))]
    del w
    gc.collect()
    assert f.programs
    assert [ref() for ref in seen] == [None] * len(seen)


# ---- Exceptions


def throw(error):
    raise error


def stale_gradient(w, y):
    loss = (w * w).sum()
    w.assign(w + 1)
    return tn.gradients(loss, [w])


MISTAKES = {
    "the user's own": lambda w, y: throw(KeyError),
    "an interrupt": lambda w, y: throw(KeyboardInterrupt),
    "shapes": lambda w, y: y + ops.ones(7),
    "a product": lambda w, y: y @ y,
    "an axis": lambda w, y: y.sum(2),
    "the maximum of nothing": lambda w, y: y[:0].max(),
    "an index": lambda w, y: y[np.array([0, 4])],
    "a computed index": lambda w, y: y[ops.argmax(y) + 4],
    "assigning to a result": lambda w, y: y.assign(w),
    "an ambiguous update": lambda w, y: w.__isub__(y),
    "a gradient of many values": lambda w, y: y.backward(),
    "a stale gradient": stale_gradient,
    "a lost gradient": lambda w, y: tn.gradients(tn.gradients((y * y).sum(), [w])[0].sum(), [w]),
    "a NaN gradient": lambda w, y: tn.optimizers.Adam().apply([ops.log(-y * y)], [w]),
}


@pytest.mark.parametrize("caught", ["inside", "outside"])
@each("mistake", MISTAKES)
@compared
def test_an_exception_keeps_what_came_before_and_no_more(jit, mistake, caught):
    @jit
    def f(fails):
        w.assign(w * 0.9)
        log.append(y := ops.tanh(w))
        if fails:
            log.append(raised(mistake, w, y) if caught == "inside" else mistake(w, y))
        w.assign(w + y)

    w, log = weight(0), []
    for fails in (False, False, True, False, True, True, False):
        yield raised(f, fails), w, log, w * 2
    assert sum(isinstance(x, str) for x in log) == 3 * (caught == "inside")


@compared
def test_an_index_that_leaves_its_range_on_a_later_call(jit):
    @jit
    def f(index):
        w[index * 2]
        log.append("reached")
        w.assign(w[index] * 2)

    w, log = weight(0), []
    for last in (0, 1, -2, 2, -3, 10**9, 1):
        yield raised(f, tn.Tensor([0, 1, -1, last])), w, log


@compared
def test_a_gradient_that_turns_nan_on_a_later_call(jit):
    @jit
    def step(x):
        optimizer.apply(tn.gradients(a.sum() + (b * b * x).sum(), [a, b]), [a, b])
        log.append("reached")

    a, b, optimizer, log = weight(0), weight(1), tn.optimizers.Adam(0.1), []
    for x in (1.0, 2.0, 3.0, np.nan, 1.0, np.inf, 2.0):
        yield raised(step, x), a, b, optimizer.iterations, log


@compared
def test_a_first_call_that_fails(jit):
    f = jit(lambda x, fails: ops.tanh(x) * (throw(KeyboardInterrupt) if fails else 2))
    for fails in (True, False, True, False):
        yield raised(f, tensor(0), fails)


# ---- A user's op, and threads


@compared
def test_a_users_op_runs_each_time_and_in_order(jit):
    @tn.op
    def cube(x):
        log.append(("forward", float(x.data.sum())))
        return x.data**3, lambda g, y: log.append("backward") or 3 * g * x * x

    @jit
    def f(w):
        log.append("start")
        cube(w + 1)  # unused, but for its side effect
        y = cube(w * 2)
        log.append("middle")
        return tn.gradients(ops.tanh(y).sum(), [w]), log.append("end")

    log = []
    for i in CALLS:
        yield f(weight(i)), log


@compared
def test_a_users_op_whose_shape_changes_or_that_raises(jit):
    @tn.op
    def above(x, /, limit):
        return (x.data[x.data > limit] if limit < 1 else throw(KeyError)), None

    f = jit(lambda x, limit: above(x * 2, limit) + 1)
    for i, limit in enumerate([0, 0, 0.5, 1, -1, 0]):
        yield raised(f, tensor(i), limit)


@compared
def test_threads_inside_one_function_at_once(jit):
    @jit
    def f(w, wait):
        y = ops.tanh(w * 2)
        wait()
        return y, tn.gradients((y * w).sum(), [w])

    barrier = threading.Barrier(3, timeout=60)
    with ThreadPoolExecutor(3) as pool:
        yield [*pool.map(lambda i: f(weight(i, (99, 99)), barrier.wait), range(12))]


WORK = {
    "reads": lambda w, y: y.numpy(),
    "computes": lambda w, y: y * w,
    "differentiates": lambda w, y: tn.gradients(y.sum(), [w]),
    "assigns": lambda w, y: w.assign(floats(9)),
    "sees an assignment": lambda w, y: w * 1,
}


@each("work", WORK)
@compared
def test_another_thread_in_the_middle_of_a_call(jit, work):
    @jit
    def f(w):
        w.assign(w * 2)
        y = ops.tanh(w)
        return pool.submit(work, w, y).result(timeout=60), y + w

    with ThreadPoolExecutor(1) as pool:
        for i in CALLS:
            yield f(weight(i))


# ---- Gradients


@compared
def test_grad_around_and_inside(jit):
    def cube(x):
        return (x * x * ops.sin(x)).sum()

    def second(f):
        return tn.grad(lambda x: tn.grad(f)(x).sum())

    fs = [tn.grad(jit(cube)), jit(tn.grad(cube)), second(jit(cube)), jit(second(jit(cube)))]
    for i in CALLS:
        yield [f(tensor(i)) for f in fs]


@compared
def test_backward_outside_after_later_calls(jit):
    w = weight(0)
    f = jit(lambda x: ops.tanh(ops.exp(w) * x).sum())
    for loss in [f(tensor(i)) for i in CALLS]:
        loss.backward()
        yield w.grad
    w.assign(w + 1)
    yield raised(loss.backward)


@compared
def test_a_graph_that_starts_outside(jit):
    w = weight(0)
    f = jit(lambda h: tn.gradients((h * h).sum(), [h, w]))
    for i in CALLS:
        yield f(ops.sin(w) if i % 2 else w * i)


@compared
def test_backward_accumulates_until_it_is_cleared(jit):
    @jit
    def f(x):
        (hidden := w * x).sum().backward()
        (hidden * hidden).sum().backward()
        return hidden.grad

    w = weight(0)
    for i in range(7):
        yield f(tensor(i)), w.grad
        w.grad.data *= 0.5
        w.grad = None if i == 3 else w.grad


@compared
def test_gradients_of_intermediates_after_a_read(jit):
    @jit
    def f(x, w):
        product = x @ w
        hidden = ops.relu(product + 1)
        loss = (hidden * hidden).mean()
        return loss.item(), tn.gradients(loss, [product, hidden, w]), tn.gradients(loss, [w])

    for i in CALLS:
        yield f(tensor(i), weight(i, (3, 5)))


@compared
def test_a_gradient_penalty_with_and_without_record(jit):
    @jit
    def f(w, record):
        (slope,) = tn.gradients(ops.sin(w).sum(), [w], record=record)
        return slope, raised(tn.gradients, (slope * slope).sum(), [w])

    for record in (True, True, False, True, False):
        slope, second = f(w := weight(0), record)
        yield slope, second, raised(tn.gradients, slope.sum(), [w])


@compared
def test_tracking_that_is_switched_between_calls(jit):
    a, b = weight(0), weight(1)
    f = jit(lambda: (y := (a * b.detach() + ops.sin(b)).sum(), raised(tn.gradients, y, [a])))
    for a.requires_grad, b.requires_grad in [*itertools.product([True, False], repeat=2)] * 2:
        yield f()
        with tn.no_grad():
            quiet = f()
        yield quiet


@compared(steady=True)
def test_tied_weights_and_a_changing_rate(jit):
    @jit
    def step(x):
        loss = ops.square(dense(dense(x)) @ dense.kernel.T - x).mean()
        optimizer.apply(tn.gradients(loss, dense.weights), dense.weights)
        return loss

    dense, optimizer = layers.Dense(3, "tanh"), tn.optimizers.SGD(0.1, 0.9)
    dense(tensor(0))
    step(tensor(0))
    for i in CALLS:
        optimizer.learning_rate = 0.1 / (i + 1)
        yield step(tensor(i)), dense.weights, optimizer.iterations


@compared
def test_a_softmax_that_leaves_still_gives_a_loss_its_logits(jit):
    f = jit(lambda x: ops.softmax(x * 100))
    for i in CALLS:
        yield tn.losses.sparse_categorical_crossentropy([0, 1, 2, 0], f(weight(i)))


# ---- Built-in layers


def network(*own):
    hidden = [layers.Dense(16, "tanh"), *own, layers.BatchNormalization(), layers.Dropout(0.2)]
    return tn.Sequential([tn.Input((3,)), *hidden, layers.Dense(1)])


def halved(owner, name):
    plain = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args, **named: plain(*args, **named) / 2)


ASSIGNMENTS = {
    "an activation": lambda model: mock.patch.object(model.layers[0], "activation", ops.relu),
    "a rate": lambda model: mock.patch.object(model.layers[2], "rate", 0.5),
    "a momentum": lambda model: mock.patch.object(model.layers[1], "momentum", 0.5),
    "a layer's call": lambda model: halved(model.layers[0], "call"),
    "a class's call": lambda model: halved(layers.Dense, "call"),
    "the base class": lambda model: halved(tn.Layer, "__call__"),
}


@pytest.mark.parametrize("when", ["between", "during"])
@each("assignment", ASSIGNMENTS)
@compared
def test_assigning_to_a_built_in_layer(jit, assignment, when):
    @jit
    def f(x, assigns):
        before = model(x, training=True)
        with assignment(model) if assigns else quietly():
            return before, model(x, training=True)

    model = network()
    for i, assigns in enumerate([False] * 3 + [True] * 2 + [False]):
        with assignment(model) if assigns and when == "between" else quietly():
            found = f(tensor(i), assigns and when == "during")
        yield found, model.get_weights()


@compared
def test_layers_that_are_built_frozen_and_reloaded(jit):
    model = tn.Sequential([layers.Dense(4, "relu"), layers.BatchNormalization()])
    f = jit(lambda x, training: model(x, training=training))
    for i in range(8):
        yield f(tensor(i), i != 2), model.get_weights()
        model.layers[1].trainable = i != 3
        model.set_weights([w * 0.9 for w in model.get_weights()])


# ---- fit


def fitted(model, optimizer="sgd", loss="mse", metrics=None, **options):
    x = floats(0, (100, 3))
    model.compile(optimizer, loss, metrics=metrics)
    history = model.fit(x, ops.sin(x[:, :1]).numpy(), 16, epochs=3, verbose=0, **options).history
    scores = model.evaluate(x, x[:, :1], verbose=0)
    return history, scores, model.predict(x, verbose=0), model.get_weights()


class Branching(layers.Layer):
    def call(self, x):
        return ops.sin(x) if x[0, 0] > 0 else x * x


@compared(fits=True)
def test_fit_with_a_layer_that_counts_draws_and_keeps(jit):
    class Restless(layers.Layer):
        def call(self, x, training=False):
            if not training:
                return x
            kept.append(y := x * (1 + len(kept) / 20) + rng.normal(0, 0.1, 16).astype("float32"))
            self.add_loss(0.01 * len(kept) * ops.mean(y * y))
            return y

    kept, rng, model = [], np.random.default_rng(0), network(Restless())
    yield fitted(model), kept


@compared(fits=True)
def test_fit_with_a_layer_that_branches(jit):
    model = network(Branching())
    yield fitted(model)


@compared(fits=True)
def test_fit_with_a_loss_and_a_metric_that_have_side_effects(jit):
    def loss(y_true, y_pred):
        log.append("loss")
        return ops.square(y_pred - y_true).mean(-1) * (1 + len(log) / 50)

    def metric(y_true, y_pred):
        log.append(y_pred.max().item())
        return abs(y_pred - y_true).mean(-1) + len(log)

    log, model = [], network()
    yield fitted(model, loss=loss, metrics=[metric]), log


@compared(fits=True)
def test_fit_with_a_rule_and_a_schedule_that_have_side_effects(jit):
    class Schedule(tn.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            log.append(step)
            return 0.1 / (1 + len(log) / 9)

    class Fading(tn.Optimizer):
        slots, decay = ("average",), 0.9

        def rule(self):
            def formula(w, g, average, rate):
                log.append("formula")
                average = self.decay * average + g
                return w - rate * average, average

            self.decay *= 0.9
            return formula, ()

    log, model = [], network()
    yield fitted(model, Fading(Schedule())), log


BY_A_CALLBACK = {
    "an own attribute": lambda model, batch: setattr(model.layers[1], "scale", 1 + batch / 4),
    "an array": lambda model, batch: model.layers[1].shift.fill(batch / 9),
    "a rate": lambda model, batch: setattr(model.layers[3], "rate", batch // 4 / 2),
    "freezing": lambda model, batch: setattr(model.layers[0], "trainable", batch < 4),
    "a weight": lambda model, batch: model.layers[0].kernel.data.__imul__(0.95),
    "the learning rate": lambda model, batch: model.optimizer.learning_rate.assign(batch / 99),
}


@each("change", BY_A_CALLBACK)
@compared(fits=True)
def test_fit_with_a_change_by_a_callback(jit, change):
    class Affine(layers.Layer):
        scale, shift = 1.0, np.zeros(16, "float32")

        def call(self, x):
            return ops.tanh(x * self.scale + self.shift)

    model = network(Affine())
    hook = tn.callbacks.LambdaCallback(on_batch_begin=lambda batch, logs: change(model, batch))
    yield fitted(model, callbacks=[hook])


@compared(fits=True)
def test_fit_interrupted_by_a_layer(jit):
    class Impatient(layers.Layer):
        def call(self, x, training=False):
            return throw(KeyboardInterrupt) if training and next(steps) == 10 else x

    steps, model = itertools.count(), network(Impatient())
    yield raised(fitted, model), model.get_weights(), model.optimizer.iterations
    yield fitted(model)


@compared(fits=True)
def test_exact_resume_with_a_layer_that_branches(jit, tmp_path):
    def train(*callbacks):
        tn.utils.set_random_seed(0)
        models.append(network(Branching()))
        backup = tn.callbacks.BackupAndRestore(tmp_path)
        return fitted(models[-1], tn.optimizers.SGD(0.02, 0.9), callbacks=[backup, *callbacks])[1:]

    def stopping_at(last):
        return tn.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, logs: epoch == last and throw(KeyboardInterrupt)
        )

    models = []
    whole = train(stopping_at(None))
    assert raised(train, stopping_at(2)) == "KeyboardInterrupt"
    assert difference(snapshot(train(stopping_at(0))), snapshot(whole), 0) is None
    yield whole


@compared
def test_a_gradient_of_a_gradient_for_a_result_that_its_rule_uses(jit):
    def f(w):
        hidden = ops.tanh(w * 2)
        (slope,) = tn.gradients((hidden * hidden).sum(), [w], record=True)
        return tn.gradients((slope * slope).sum(), [hidden, w])

    yield jit(f)(weight(0))


@compared
def test_a_look_at_what_was_computed_before_a_pending_change(jit):
    def f(w):
        early, other = w * 2, w * 3
        w.assign(w + 1)
        return early.numpy(), other

    yield jit(f)(tensor(0))


@compared
def test_narrow_results_in_rows_of_one_more_than_whole_registers(jit):
    # A store that is too wide would spoil the next row, which another thread has written.
    x, row = floats(0, (131, 257)).astype(float) * 30, floats(1, 257).astype(float)
    f = jit(lambda x: ops.cast(x * row + 0.137, "int8"))
    for _ in CALLS:
        yield f(tn.Tensor(x))
