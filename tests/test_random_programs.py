"""Random programs mean the same with and without `tn.jit`."""

import pytest
from random_programs import FIRST_FURTHER, fault, generate, shrink

import tinynet as tn

pytestmark = pytest.mark.filterwarnings("ignore:The gradient for .* is None")


def check(seed):
    program, expected = generate(seed)
    cause = fault(program, expected)
    assert not cause, f"{program}\n# To shrink it: python tests/random_programs.py {seed}"


@pytest.mark.parametrize(
    "seed", [*range(60), 529, 596, 1008, 1449, 1743, 2763, 3920, 4354]
)  # the last found faults
@pytest.mark.in_ci
def test_random(seed, kernel_backend):
    check(seed)


@pytest.mark.parametrize("seed", range(FIRST_FURTHER, FIRST_FURTHER + 8))
def test_random_with_the_further_ops(seed, kernel_backend):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", [*range(60, 5060, 50), *range(FIRST_FURTHER, 11_000, 50)])
def test_six_thousand(first, kernel_backend):
    for seed in range(first, first + 50):
        check(seed)


@pytest.mark.in_ci
def test_a_jit_that_freezes_numbers_is_caught_and_the_program_shrunk(monkeypatch):
    def jit(f):
        def frozen(*args, **named):
            numbers = (
                first.setdefault(i, x) if type(x) is float else x for i, x in enumerate(args)
            )
            return f(*numbers, **named)

        first, frozen.programs = {}, {f}
        return frozen

    monkeypatch.setattr(tn, "jit", jit)
    with tn.use_backend("numpy"):
        program, cause = next((p, c) for p, e in map(generate, range(20)) if (c := fault(p, e)))
        shorter, cause = shrink(program, cause)
    assert cause.startswith("differs")
    assert len(shorter.statements) < len(program.statements)
    assert any("rate" in text for _, text in shorter.statements)
