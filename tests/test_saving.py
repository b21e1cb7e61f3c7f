"""Model files: nothing is lost, and a bad file gets a quick, clear refusal."""

import io
import json
import os
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
from helpers import (
    ROOT,
    assert_agree,
    assert_same_bits,
    proving_compiled,
    proving_kernels,
    python,
    rewritten,
)
from zoo import KERNELS, MODELS, custom_objects

import tinynet as tn
from tinynet import layers, nests
from tinynet.models import load_model

FIXTURE = ROOT / "tests/fixtures/format_1.keras"
posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")


def small():
    model = tn.Sequential([tn.Input((3,)), layers.Dense(40), layers.Dropout(0.5), layers.Dense(2)])
    model.compile("adam", "mse")
    return model


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize("name", [*MODELS, "dropout"])
def test_a_loaded_model_trains_on_with_the_same_bits(name, suffix, backend, rng, tmp_path):
    plain = small(), rng.normal(size=(12, 3)), rng.normal(size=(12, 2))
    model, x, y = MODELS[name](tn, rng) if name in MODELS else plain
    model.metadata = {"classes": ["één", "二"], "scale": 255}
    model.fit(x, y, 4, verbose=0)
    model.save(tmp_path / f"model.{suffix}")
    loaded = load_model(tmp_path / f"model.{suffix}", custom_objects(tn))
    assert loaded.metadata == model.metadata
    with proving_kernels(*KERNELS.get(name, ["dense_block"])), proving_compiled():
        assert loaded.fit(x, y, 4, verbose=0).history == model.fit(x, y, 4, verbose=0).history
    assert_same_bits(loaded.get_weights(), model.get_weights())


def test_the_first_format_still_opens():
    """Never write this file anew: every release must open what the first one wrote."""
    model = load_model(FIXTURE)
    x, expected = model.metadata["inputs"], model.metadata["outputs"]
    for actual, wanted in zip(model.predict(x, verbose=0), expected, strict=True):
        assert_agree(actual, wanted)
    assert (model.optimizer.iterations, type(model.optimizer)) == (6, tn.optimizers.AdamW)
    assert all(np.any(slot) for slots in model.optimizer.state.values() for slot in slots)


def test_loading_and_predicting_need_no_compiler():
    script = f"m = tinynet.models.load_model({str(FIXTURE)!r}); m.predict(m.metadata['inputs'])"
    python("-c", f"import sys, tinynet; {script}; assert 'numba' not in sys.modules")


def test_a_layer_in_two_nested_models_stays_one_layer(tmp_path):
    shared, inputs = layers.Dense(3), tn.Input((3,))
    first, second = (tn.Sequential([shared, layers.ReLU()]) for _ in range(2))
    tn.Model(inputs, second(first(inputs))).save(tmp_path / "model.keras")
    assert load_model(tmp_path / "model.keras").count_params() == 12


def test_a_model_for_long_sequences_loads(tmp_path):
    model = tn.Sequential([tn.Input((9, 1)), layers.GRU(2, return_sequences=True)])
    model.save(tmp_path / "short.keras")
    longer = {"config": lambda text: text.replace(b"[null, 9, 1]", b"[null, 1000000, 1]")}
    rewritten(tmp_path / "long.keras", tmp_path / "short.keras", **longer)
    assert load_model(tmp_path / "long.keras").output_shape == (None, 1_000_000, 2)


def test_training_false_is_kept_unless_an_earlier_keras_wrote_it_by_default(tmp_path):
    inputs = tn.Input((50,))
    tn.Model(inputs, layers.Dropout(0.5)(inputs, training=False)).save(tmp_path / "new.keras")
    earlier = {"metadata": lambda _: '{"keras_version": "3.5.0"}'}
    rewritten(tmp_path / "old.keras", tmp_path / "new.keras", **earlier)
    models = [load_model(tmp_path / name) for name in ("new.keras", "old.keras")]
    assert [model(np.ones((1, 50)), training=True).numpy().min() for model in models] == [1, 0]


def test_a_clone_has_new_weights(rng):
    model, x, _ = MODELS["subclass"](tn, rng)
    expected = model(x)
    clone = tn.models.clone_model(model)
    assert not np.allclose(clone(x), expected)
    clone.set_weights(model.get_weights())
    assert_same_bits(clone(x), expected)


def test_users_classes_are_asked_for_by_name(rng, tmp_path):
    model, x, _ = MODELS["subclass"](tn, rng)
    model(x)
    model.save(path := tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"layer 'Residual'.*custom_objects"):
        load_model(path)
    only_the_class = {"Residual": type(model)}
    with pytest.raises(ValueError, match=r"function 'quartic'.*compile=False"):
        load_model(path, only_the_class)
    assert_same_bits(load_model(path, only_the_class, compile=False)(x), model(x))


def test_a_registered_class_needs_no_custom_objects(monkeypatch, tmp_path):
    monkeypatch.setattr(tn.utils.registry, "_registered", {})

    @tn.saving.register_keras_serializable("course")
    class Dense(layers.Layer):  # the name of a built-in, which it must not be taken for
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def call(self, x):
            return x * self.factor

    tn.Sequential([tn.Input((1,)), Dense(3)]).save(tmp_path / "model.keras")
    assert load_model(tmp_path / "model.keras")([[2]]).item() == 6
    tn.saving.get_custom_objects().clear()
    with pytest.raises(ValueError, match="layer 'Dense'"):
        load_model(tmp_path / "model.keras")


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "model.weights.h5"])
def test_weights_load_whole_or_not_at_all(name, tmp_path):
    model, other, path = small(), small(), tmp_path / name
    (model.save_weights if "weights" in name else model.save)(path)
    other.load_weights(path)
    assert_same_bits(other.get_weights(), model.get_weights())
    for widths in ([40, 3], [40], [40, 2, 2]):
        misfit = tn.Sequential([tn.Input((3,)), *map(layers.Dense, widths)])
        before = misfit.get_weights()
        with pytest.raises(ValueError, match=name):
            misfit.load_weights(path)
        assert_same_bits(misfit.get_weights(), before)


# ---- Nothing is lost


def test_nan_weights_are_never_saved(tmp_path):
    model, path = small(), tmp_path / "model.keras"
    model.save(path)
    before = path.read_bytes()
    model.layers[-1].bias.assign([0, np.nan])
    for save, name in [(model.save, path), (model.save_weights, tmp_path / "a.weights.h5")]:
        with pytest.raises(FloatingPointError, match=f"'bias' of layer '{model.layers[-1].name}'"):
            save(name)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (before, ["model.keras"])


@posix_only
@pytest.mark.parametrize("name", ["model.keras", "model.h5", "model.weights.h5"])
@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "kill"])
def test_a_save_that_stops_halfway_leaves_the_earlier_file(name, handler, tmp_path):
    (tmp_path / name).write_bytes(b"earlier")
    script = f"""
import resource, signal, h5py, tinynet as tn
model = tn.Sequential([tn.Input((300,)), tn.layers.Dense(300)])
signal.signal(signal.SIGXFSZ, signal.{handler})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
model.{"save_weights" if "weights" in name else "save"}({name!r})
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (tmp_path / name).read_bytes() == b"earlier"
    if handler == "SIG_IGN":
        assert f"Cannot write {name}: File too large" in done.stderr.decode()
        assert os.listdir(tmp_path) == [name]
    else:
        assert done.returncode < 0


@posix_only
def test_a_save_goes_through_a_link_and_keeps_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link.keras").symlink_to("real")
    small().save(tmp_path / "link.keras")
    assert load_model(tmp_path / "real").built
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_refusals_to_save(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.keras"):
        small().save(tmp_path / "model")
    with pytest.raises(FileNotFoundError, match=r"Cannot write .*missing"):
        small().save(tmp_path / "missing/model.keras")
    (tmp_path / "model.keras").touch()
    with pytest.raises(FileExistsError):
        small().save(tmp_path / "model.keras", overwrite=False)


# ---- Bad files


def with_layers(*specs, shape=(3,)):
    def change(text):
        config = json.loads(text)
        first = {"class_name": "InputLayer", "config": {"batch_shape": [None, *shape]}}
        config["config"]["layers"] = [first, *specs]
        return json.dumps(config)

    return {"config": change}


def layer(name, module="keras.layers", **config):
    return {"module": module, "class_name": name, "config": config}


def with_bias(make):
    def change(content):
        with h5py.File(buffer := io.BytesIO(content), "r+") as file:
            del file["layers/dense/vars/1"]
            make(file["layers/dense/vars"])
        return buffer.getvalue()

    return {"model": change}


def virtual(group):
    layout = h5py.VirtualLayout((40,), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "values", (40,))
    group.create_virtual_dataset("1", layout)


def empty_heap_entry(content):
    with h5py.File(buffer := io.BytesIO(content), "r+") as file:
        file.attrs["keras_version"] = "3"
    content = bytearray(buffer.getvalue())
    at = content.index(b"GCOL") + 16
    content[at : at + 16] = bytes(16)
    return bytes(content)


def doubling(depth):
    """Models that each call the one inside twice."""
    model = layers.Dropout(0.1)
    for _ in range(2):
        inputs = tn.Input((3,))
        model = tn.Model(inputs, model(model(inputs)))
    spec = json.loads(model.to_json())
    for i in range(depth):
        outer = json.loads(model.to_json())
        inner = outer["config"]["layers"][1]
        inner["config"] = spec["config"] | {"name": f"level {i}"}
        spec = outer
    return json.dumps(spec)


BAD_FILES = {  # how to make each from a good file, and what its refusal must say
    "zip bomb": ({"model": lambda _: bytes(260 << 20)}, "would unpack to 260 MiB"),
    "config bomb": ({"config": lambda _: "[" + "[]," * 3_000_000 + "0]"}, "would unpack"),
    "deep config": ({"config": lambda _: "[" * 100_000}, "damaged"),
    "newer format": ({"tinynet": lambda _: '{"format": 99}'}, "newer tinynet"),
    "huge weight": (with_layers(layer("Dense", units=10**10)), "more than the file holds"),
    "huge input": (with_layers(layer("Flatten"), shape=(10**6, 10**6)), "above the limit"),
    "huge padding": (
        with_layers(layer("ZeroPadding2D", padding=10**5), shape=(4, 4, 1)),
        "above the limit",
    ),
    "huge scaling": (
        with_layers(layer("UpSampling2D", size=10**8), shape=(4, 4, 1)),
        "above the limit",
    ),
    "endless nest": ({"config": lambda _: doubling(40)}, "the limit"),
    "unknown layer": (with_layers(layer("ConvLSTM2D")), "layer 'ConvLSTM2D'"),
    "code": (
        with_layers(layer("Lambda", function=layer("__lambda__", code="4w=="))),
        "never loads code",
    ),
    "import": (with_layers(layer("Popen", "subprocess", args=["touch", "ran"])), "layer 'Popen'"),
    "function": (
        with_layers(
            layer(
                "Activation",
                activation={"module": "os", "class_name": "function", "config": "system"},
            )
        ),
        "function 'system'",
    ),
    "setting": (
        with_layers(layer("Embedding", input_dim=2, output_dim=2, lora_rank=4)),
        "lora_rank",
    ),
    "huge array": (with_bias(lambda g: g.create_dataset("1", (10**6, 10**6), "f4")), "claims more"),
    "unwritten array": (with_bias(lambda g: g.create_dataset("1", (40,), "f4")), "claims more"),
    "compressed": (
        with_bias(lambda g: g.create_dataset("1", data=np.zeros(40), compression=9)),
        "compressed",
    ),
    "external link": (
        with_bias(lambda g: g.__setitem__("1", h5py.ExternalLink("other.h5", "values"))),
        "link",
    ),
    "external data": (
        with_bias(lambda g: g.create_dataset("1", (40,), "f4", external="other.h5")),
        "link",
    ),
    "virtual data": (with_bias(virtual), "link"),
    "circle": (with_bias(lambda g: g.__setitem__("1", g)), "second link"),
    "text": (with_bias(lambda g: g.create_dataset("1", data=["a"] * 40)), "not numbers"),
    "heap": ({"model": empty_heap_entry}, "heap of strings"),
    "nan": (with_bias(lambda g: g.create_dataset("1", data=np.full(40, np.nan))), "NaN"),
}

LOAD_ALL = """
import json, os, resource, signal, h5py, tinynet
with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + (300 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
outcomes = {}
for name in sorted(os.listdir("files")):
    signal.setitimer(signal.ITIMER_PROF, 10)  # of processor time; it ends the process
    print(name, flush=True)
    try:
        model = tinynet.models.load_model(f"files/{name}")
        outcomes[name] = sum(float(abs(w).sum()) for w in model.get_weights())
    except ValueError as error:
        outcomes[name] = str(error)
print(json.dumps(outcomes))
"""


def load_all_under_a_cap(folder):
    """For each file, its refusal or the size of its weights."""
    outcomes = json.loads(python("-c", LOAD_ALL, cwd=folder).stdout.splitlines()[-1])
    assert not {name: x for name, x in outcomes.items() if "MemoryError" in str(x)}
    return outcomes


@posix_only
def test_bad_files_are_refused_under_a_cap(tmp_path):
    small().save(tmp_path / "good.keras")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["values"] = np.ones(40, "f4")
    (tmp_path / "files").mkdir()
    for name, (changes, _) in BAD_FILES.items():
        rewritten(tmp_path / "files" / name, tmp_path / "good.keras", **changes)
    outcomes = load_all_under_a_cap(tmp_path)
    wrong = {n: x for n, x in outcomes.items() if BAD_FILES[n][1] not in str(x).split(". ", 1)[-1]}
    assert wrong == {}
    assert not (tmp_path / "ran").exists()


@posix_only
def test_damage_to_the_names_in_a_large_group(tmp_path):
    (tmp_path / "files").mkdir()
    dense = [layers.Dense(1) for _ in range(12)]
    tn.Sequential([tn.Input((1,)), *dense]).save(tmp_path / "good.h5")
    content = (tmp_path / "good.h5").read_bytes()
    blocks = [found.start() for found in re.finditer(b"FHDB", content)]  # which hold the names
    for at in blocks:
        (tmp_path / f"files/{at}.h5").write_bytes(content[: at + 30] + b"?" + content[at + 31 :])
    outcomes = load_all_under_a_cap(tmp_path)
    assert blocks
    assert all("damaged" in outcome for outcome in outcomes.values())


def damaged(content, rng):
    content = bytearray(content)
    if rng.random() < 0.1:
        return content[: rng.integers(len(content))]
    for at in rng.integers(len(content), size=rng.integers(1, 4)):
        content[at] = rng.choice([0, 255, content[at] ^ 1 << rng.integers(8)])
    return content


def mutated(text, rng):
    leaves = nests.flatten(config := json.loads(text))
    strange = [None, -1, 0, 10**4, 10**12, 1e300, "", "Dense", [], {}, [10**9] * 2, True]
    at = rng.integers(len(leaves))
    leaves[at] = [*strange, leaves[rng.integers(len(leaves))]][rng.integers(len(strange) + 1)]
    return json.dumps(nests.pack(leaves, config))


@posix_only
@pytest.mark.parametrize("rounds", [25, pytest.param(600, marks=pytest.mark.slow)])
def test_fuzzed_files_are_refused_or_unharmed(rounds, rng, tmp_path):
    (folder := tmp_path / "files").mkdir()
    for name in ("images", "branches"):
        model, *_ = MODELS[name](tn, rng)
        for suffix in ("keras", "h5"):
            model.save(good := folder / f"{name} good.{suffix}")
            for i in range(rounds):
                (folder / f"{name} {i}.{suffix}").write_bytes(damaged(good.read_bytes(), rng))
        for i in range(rounds):
            source = folder / f"{name} good.keras"
            rewritten(folder / f"{name} config {i}", source, config=lambda x: mutated(x, rng))
    outcomes = load_all_under_a_cap(tmp_path)
    for name, outcome in outcomes.items():
        good = outcomes[f"{name.split()[0]} good.keras"]
        assert isinstance(good, float)
        assert outcome == good or outcome.startswith(f"Cannot load files/{name}. ")
