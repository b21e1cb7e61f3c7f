"""Compiling the CPU's kernels: the cache, the other cores, and what the user sees meanwhile."""

import json
import re
import shutil
import sys
import time
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers import python

import tinynet as tn
from tinynet import clock
from tinynet.models.progress import Progress


@pytest.fixture
def package(tmp_path):
    """A copy, which Python finds when it starts in `tmp_path`."""
    ignored = shutil.ignore_patterns("__pycache__", "*.gz")
    return shutil.copytree(Path(tn.__file__).parent, tmp_path / "tinynet", ignore=ignored)


@pytest.mark.in_ci
def test_kernels_cached_by_different_programs_stay_apart(tmp_path):
    code = """
import sys, numpy as np, tinynet as tn
for name in sys.argv[1:]:
    print(getattr(tn.ops, name)(np.arange(2000, dtype="f").reshape(1, -1, 1), 2)[0, 0, 0].item())
"""

    def values(*names):
        return python(
            "-c", code, *names, NUMBA_CACHE_DIR=str(tmp_path), TINYNET_BACKEND="numba"
        ).stdout

    apart = values("max_pool") + values("average_pool")
    assert len(list(tmp_path.rglob("*.o"))) >= 2
    assert apart == values("max_pool", "average_pool") == "1.0\n0.5\n"


KERNEL = "tn.ops.max_pool(np.ones((1, 8192, 1), 'float32'), 2)"
POOL = f"import numpy as np, tinynet as tn; print({KERNEL}.sum())"


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.in_ci
def test_a_damaged_or_unwritable_cache_costs_only_a_compilation(tmp_path):
    def compiles(prelude=""):
        done = python(
            "-B", "-c", prelude + POOL, NUMBA_CACHE_DIR=str(tmp_path), TINYNET_BACKEND="numba"
        )
        assert done.stdout == "Tensor(4096.)\n"
        return "compiling" in done.stderr

    if sys.platform == "linux":
        assert compiles("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (64, 64));")
        assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert compiles()
    for damage in (flipped, lambda content: content[: len(content) // 2]):
        for path in tmp_path.rglob("*.o"):
            path.write_bytes(damage(path.read_bytes()))
        assert compiles()
    assert not compiles()


@pytest.mark.parametrize(
    "moment",
    [
        "frame.f_globals.get('__name__') == 'numba.core.decorators'",
        "frame.f_code.co_name == 'add_ir_module'",
    ],
    ids=["importing", "compiling"],
)
def test_ctrl_c_at_the_first_kernel(moment, tmp_path):
    script = f"""
import signal, sys, numpy as np, tinynet as tn
signal.signal(signal.SIGINT, signal.default_int_handler)

def press(frame, event, arg):
    if event == "call" and {moment}:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)

sys.setprofile(press)
try:
    {KERNEL}
except KeyboardInterrupt:
    print("stopped")
{POOL}
"""
    done = python("-c", script, NUMBA_CACHE_DIR=str(tmp_path), TINYNET_BACKEND="numba")
    assert done.stdout == "stopped\nTensor(4096.)\n"


def test_a_users_jitclass_compiles_and_is_not_announced():
    script = f"""
{POOL}
import numba, sys
print("mine", file=sys.stderr)

@numba.experimental.jitclass([("n", numba.int64)])
class Counter:
    def __init__(self, n):
        self.n = n

    def doubled(self):
        return 2 * self.n

print(Counter(4).doubled(), Counter(3).n)
"""
    done = python("-c", script, TINYNET_BACKEND="numba")
    assert (done.stdout.splitlines()[-1], done.stderr.split("mine")[1]) == ("8 3", "\n")


def test_a_tiny_problem_never_loads_the_compiler():
    code = """
import sys, numpy as np, tinynet as tn
model = tn.Sequential([tn.layers.Dense(64, "relu"), tn.layers.Dense(2, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
x = [[0, 0], [0, 1], [1, 0], [1, 1]]
model.fit(x, [0, 1, 1, 0], epochs=5, verbose=0)
model.predict(x, verbose=0)
tn.gradcheck(tn.ops.relu, np.ones(9))
print([name for name in ("numba", "matplotlib", "h5py", "pooch") if name in sys.modules])
"""
    assert python("-c", code, TINYNET_BACKEND="numba").stdout == "[]\n"


@pytest.mark.skipif(sys.platform == "win32", reason="its cache folder is not set by a variable")
def test_with_nowhere_to_cache_it_compiles_and_says_so(package, tmp_path):
    blocked = package / "kernels" / "cpu" / "machine" / "__pycache__"
    blocked.touch()  # a file in the folder's place stops even root
    done = python(
        *("-c", POOL),
        cwd=tmp_path,
        TINYNET_BACKEND="numba",
        NUMBA_CACHE_DIR="",
        **dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(blocked)),
    )
    assert done.stdout == "Tensor(4096.)\n"
    assert done.stderr.count("compiling") == 1


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


WATCH = """
import numpy as np, tinynet as tn
from tinynet.kernels.cpu.machine import workshop
made_here, made = [], []
def spy(name, names):
    original = getattr(workshop.Workshop, name)
    def method(self, unit, *rest):
        names.append(unit.function.__name__)
        original(self, unit, *rest)
    setattr(workshop.Workshop, name, method)
spy("compile", made_here), spy("finish", made)
"""


@pytest.mark.in_ci
def test_an_edit_compiles_only_what_it_changes(package, tmp_path):
    script = f"""{WATCH}
{KERNEL}
from tinynet.ops.embedding import embed
rows = embed(np.ones((9, 200), "float32"), np.arange(9.0, dtype="float32")).numpy()
print(*sorted(made), np.isnan(rows[:, 0]).sum())
"""

    def run():
        done = python("-B", "-c", script, cwd=tmp_path, TINYNET_BACKEND="numba", NUMBA_CACHE_DIR="")
        return done.stdout.strip()

    assert run() == "help_until_idle look_up play_tape pool_all 0"
    for path in (
        *package.glob("ops/*.py"),
        package / "seeds.py",
        *package.glob("kernels/cpu/*.py"),
    ):
        path.write_bytes(b"# a comment\n" + path.read_bytes())
    assert run() == "0"
    edit(package / "ops/embedding.py", ">= 0)", ">= 2)")
    assert run() == "look_up 2"
    edit(package / "kernels/cpu/embedding.py", "IDS_AHEAD = 8", "IDS_AHEAD = 4")
    assert run() == "look_up 2"


@pytest.mark.in_ci
@pytest.mark.parametrize("helps", [True, False])
def test_other_processes_compile_too_or_leave_the_work_to_this_one(helps, tmp_path):
    script = f"""{WATCH}
import json, sys
sys.executable = sys.executable if {helps} else "no such program"
tn.utils.set_random_seed(0)
stack = [tn.layers.Conv2D(16, 5), tn.layers.MaxPooling2D(), tn.layers.Flatten(), tn.layers.Dense(9)]
model, x = tn.Sequential(stack), np.random.default_rng(0).random((64, 28, 28, 1), "float32")
model.compile("sgd", "mse")
loss = model.fit(x, x[:, 0, :9, 0], verbose=0).history["loss"]
print(json.dumps([len(made), len(made_here), "transform_kernel" in made, loss]))
"""

    def run(backend):
        settings = {"TINYNET_BACKEND": backend, "NUMBA_NUM_THREADS": "2"}
        done = python("-c", script, NUMBA_CACHE_DIR=str(tmp_path), **settings)
        return *json.loads(done.stdout), done.stderr

    made, made_here, has_winograd, loss, said = run("numba")
    assert (made_here < made, has_winograd) == (helps, False)
    assert f"Compiling kernels 0/{made}" in said
    assert run("numba") == (0, 0, False, loss, "")
    np.testing.assert_allclose(loss, run("numpy")[3], rtol=1e-5)


def test_the_bar_and_its_summary_leave_compiling_out(monkeypatch, capsys):
    seconds = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: seconds[0])
    monkeypatch.setattr(clock.spent, "compiling", 0.0)
    with Progress("Epoch", 101, 1) as progress:
        with clock.compiling(), clock.compiling():
            seconds[0] += 3000
        seconds[0] += 2
        progress.advance(1)
        progress.show({})
        assert "03:20 left" in str(progress.bar)
    progress.summarise({})
    assert "Epoch - 2.00s" in capsys.readouterr().out
    assert clock.spent.compiling == 3000


@pytest.mark.skipif(sys.platform != "linux", reason="quotas are Linux's")
def test_a_containers_quota_sets_the_number_of_threads(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    script = """
import builtins, io, os
QUOTA, exists, read = "/sys/fs/cgroup/cpu.max", os.path.exists, open
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: set(range(64))
os.path.exists = lambda path: path == QUOTA or exists(path)
builtins.open = lambda x, *a, **k: io.StringIO("300000 100000") if x == QUOTA else read(x, *a, **k)
from tinynet.kernels.cpu.machine.hardware import THREADS
print(THREADS)
"""
    assert python("-c", script).stdout == "3\n"
    assert python("-c", script, NUMBA_NUM_THREADS="5").stdout == "5\n"


def test_two_kernels_of_one_name_stay_apart():
    from tinynet.kernels.cpu.machine.tape import Tape
    from tinynet.kernels.cpu.machine.team import parallel

    def kernel_that_stores(values):
        @parallel
        def store(job, y):
            y[0] = values[0]

        return store

    ys = np.zeros((2, 1), "float32")
    Tape(lambda _: [kernel_that_stores((i + 3,))(1, ys[i]) for i in (0, 1)], 0).play(b"", 1)
    assert ys.ravel().tolist() == [3, 4]


def test_waiting_threads_pause():
    from tinynet.kernels.cpu.machine import hardware, team, units

    for unit in team.TEAM_UNITS:
        assembly = hardware.target_machine().emit_assembly(units.linked_module(unit, "waiter"))
        assert re.search(r"\tpause" if "x86" in llvm.get_default_triple() else r"\tisb", assembly)
