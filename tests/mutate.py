"""Breaks each gradient rule and each CPU kernel in turn, and confirms that some test then fails.

    python tests/mutate.py

Faults go in where Python receives the arrays, so nothing recompiles. A clean run first notes which
tests use which result; each fault is then shown to those tests, the quickest first.
"""

import sys
import time
from collections import Counter, defaultdict
from functools import partial
from itertools import filterfalse
from pathlib import Path

import numpy as np
import pytest
from _pytest.runner import runtestprotocol

from tinynet import nests
from tinynet.autodiff import OPS, as_tensor, wrap
from tinynet.kernels import cpu

HERE = Path(__file__).parent
TESTS = ["test_ops.py", "test_kernels.py"]
# Under tn.jit, a rule or a kernel returns before its values exist.
SELECTION = "(numpy and test_ops) or (numba and not (test_ops or jit or update or clipping))"


def scaled(x):
    """The amount that makes `x` 1% larger; a count grows by one."""
    return x * x.dtype.type(0.01) if x.dtype.kind == "f" else np.ones_like(x)


def last_element(x):
    """The amount that moves only the last element, by 1% of the largest."""
    change = np.zeros(x.shape, x.dtype)
    change.flat[-1:] = (0.01 * np.abs(x).max(initial=0) or 0.01) if x.dtype.kind == "f" else 1
    return change


class Mutator:
    """A pytest plugin. A target is (kind, op's name, which of its results)."""

    def __init__(self):
        self.users = defaultdict(dict)  # by target: the tests that use it, with a nonzero value?
        self.test = self.target = self.fault = None
        for op in OPS.values():
            if op.is_primitive and op.arity:
                op.function = partial(self.primitive, op.name, op.function)
        for name, kernel in cpu.load()[1].items():
            wrapper = self.kernel if OPS[name].arity else self.routine
            kernel.function = partial(wrapper, name, kernel.function)
            self.users[(wrapper.__name__, name, "any")]

    def change(self, target, array):
        """What to add to this result, if it is the one to break."""
        if self.target is None:
            self.users.pop((*target[:2], "any"), None)
            users = self.users[target]
            users[self.test] = users.get(self.test) or bool(np.any(array))
        return self.fault(np.asarray(array)) if target == self.target else None

    def passed_on(self, target, array):
        change = None if array is None else self.change(target, array)
        return array if change is None else np.asarray(array + change)

    def primitive(self, name, function, /, *args, **named):
        def broken(target, rule, g, y):
            share = as_tensor(rule(g, y))
            change = self.change(target, share.data)
            return share if change is None else share + wrap(np.asarray(change))

        value, *rules = function(*args, **named)
        targets = [("rule", name, f"input {i}") for i in range(len(rules))]
        for target in targets:
            self.users[target]  # a rule that no test runs counts as a survivor
        return value, *map(partial(partial, broken), targets, rules)

    def kernel(self, name, kernel, /, *args, **named):
        if (result := kernel(*args, **named)) is NotImplemented:
            return result
        value, backward = result

        def broken(g, needs):
            if (slopes := backward(g, needs)) is NotImplemented:
                return slopes
            return [
                self.passed_on(("kernel", name, f"gradient {i}"), slope) if need else None
                for i, (slope, need) in enumerate(zip(slopes, needs))
            ]

        return self.passed_on(("kernel", name, "value"), value), backward and broken

    def routine(self, name, kernel, *args):
        """Its results are what it returns and the arguments that it changes."""
        parts = {f"argument {i}": nests.flatten(x) for i, x in enumerate(args)}
        arrays = [(k, x, x.copy()) for k in parts for x in parts[k] if isinstance(x, np.ndarray)]
        if (result := kernel(*args)) is NotImplemented:
            return result
        written = [(k, x) for k, x, old in arrays if x.tobytes() != old.tobytes()]
        values = [x for x in nests.flatten(result) if x is not None]
        for part, x in [*written, *(("value", x) for x in values)]:
            if (change := self.change(("routine", name, part), x)) is not None:
                x += change
        return result

    def passes(self, test):
        self.test = test
        return not any(report.failed for report in runtestprotocol(test, log=False))

    def pytest_runtestloop(self, session):
        seconds = {}
        for test in session.items:
            start = time.perf_counter()
            assert self.passes(test), f"{test.nodeid} fails with nothing broken"
            seconds[test] = time.perf_counter() - start

        tried, caught = Counter(), Counter()
        for target, users in sorted(self.users.items()):
            # Scaling does nothing to a result that is always zero.
            for fault in [last_element, *[scaled] * any(users.values())]:
                tried[target[0]] += 1
                self.target, self.fault = target, fault
                catcher = next(filterfalse(self.passes, sorted(users, key=seconds.get)), None)
                if catcher:
                    self.fault = np.zeros_like
                    assert self.passes(catcher), f"{catcher.nodeid} fails for another reason"
                    caught[target[0]] += 1
                else:
                    print("survived:", *target, fault.__name__)
        for kind in tried:
            print(f"{kind}s: {caught[kind]} of {tried[kind]} faults caught")
        session.testsfailed = (tried - caught).total()
        return True


if __name__ == "__main__":
    options = ["-q", "-s", "--tb=no", "-k", SELECTION]
    sys.exit(pytest.main([*options, *(str(HERE / name) for name in TESTS)], [Mutator()]))
