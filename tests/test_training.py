"""`fit`, `evaluate` and `predict`: right numbers, and clear errors."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_agree, assert_same_bits, proving_compiled, proving_kernels

import tinynet as tn
from tinynet import layers, losses
from tinynet.backend import setting
from tinynet.recipes import RECIPES
from tinynet.utils import Scaled, to_categorical

SPARSE = "sparse_categorical_crossentropy"


def classifier(loss=SPARSE, optimizer="adam", inputs=784):
    tn.utils.set_random_seed(0)
    model = tn.Sequential(
        [
            tn.Input((inputs,)),
            layers.Dense(32, "relu", name="hidden"),
            layers.Dropout(0.2),
            layers.Dense(10, "softmax", name="scores"),
        ]
    )
    model.compile(optimizer, loss, metrics=["accuracy"])
    return model


def wrapped(y_true, y_pred):
    return losses.sparse_categorical_crossentropy(y_true, y_pred)


@pytest.fixture
def rows(digits):
    return digits[0][:500].reshape(500, -1), digits[1][:500]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("mnist-mlp", 242_762), ("mnist-cnn", 1_199_882), ("fashion-cnn", 136_914)],
)
def test_recipes_have_their_published_sizes(name, parameters):
    recipe = RECIPES[name]
    assert recipe.build((784,) if recipe.is_flat else (28, 28, 1)).count_params() == parameters


def test_a_model_learns(backend, digits):
    x, y = digits[0].reshape(-1, 784), digits[1]
    history = classifier().fit(x, y, epochs=4, validation_split=0.2, verbose=0)
    assert list(history.history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert history.epoch == [0, 1, 2, 3]
    assert history.history["val_accuracy"][-1] > 0.85


def test_the_same_seed_gives_the_same_bits(backend, rows):
    def train(seed):
        model = classifier()
        model.shuffle_seed += seed
        model.fit(*rows, epochs=2, verbose=0)
        return model.get_weights()

    assert_same_bits(train(0), train(0))
    assert not np.array_equal(train(0)[0], train(1)[0])


def test_two_calls_of_fit_equal_one(backend, rows):
    once, twice = classifier(), classifier()
    once.fit(*rows, epochs=2, verbose=0)
    for _ in range(2):
        twice.fit(*rows, verbose=0)
    assert_same_bits(once.get_weights(), twice.get_weights())


def test_backends_share_weights_shuffles_and_masks(kernel_backend, digits):
    def train():
        tn.utils.set_random_seed(0)
        model = tn.Sequential([tn.Input((28, 28, 1)), *RECIPES["mnist-cnn"].stack(layers, 10)])
        model.compile("sgd", SPARSE)
        history = model.fit(digits[0][:40], digits[1][:40], 16, verbose=0)
        return [history.history["loss"], model.predict(digits[0][:8], verbose=0)]

    with proving_kernels("conv_block", "dense_block"), proving_compiled():
        found = train()
    with tn.use_backend("numpy"):
        for actual, expected in zip(found, train()):
            assert_agree(actual, expected)


def test_a_model_carries_on_under_another_backend(kernel_backend, rows):
    moved, stayed = classifier(optimizer="sgd"), classifier(optimizer="sgd")
    for name in (kernel_backend, "numpy", kernel_backend):
        with tn.use_backend(name), proving_kernels("dense_block"), proving_compiled():
            moved.fit(*rows, verbose=0)
    stayed.fit(*rows, epochs=3, verbose=0)
    assert_agree(moved.predict(rows[0], verbose=0), stayed.predict(rows[0], verbose=0))


def test_fused_layers_equal_separate_ones(backend, digits):
    def stack():
        tn.utils.set_random_seed(0)
        pool, drop = layers.MaxPooling2D(), layers.Dropout(0.3)
        return [tn.Input((28, 28, 1)), layers.Conv2D(4, 3), layers.Activation("relu"), pool, drop]

    x = digits[0][:5]
    with proving_compiled():
        fused = tn.jit(tn.Sequential(stack()))(x, training=True)
    for layer in tn.Sequential(stack()).layers:
        x = layer(x, training=True)
    assert_agree(fused, x)


def test_a_subclass_is_not_fused_away(backend):
    class Doubled(layers.Dense):
        def call(self, inputs):
            return 2 * super().call(inputs)

    model = tn.Sequential([Doubled(1, kernel_initializer="ones")])
    assert model.predict([[1, 2]], verbose=0) == 6


@pytest.mark.parametrize("name", ["mnist-mlp", "mnist-cnn", "fashion-cnn"])
def test_a_recipes_step_is_one_program_of_fused_blocks(name, kernel_backend, digits):
    x, y = RECIPES[name].prepare((np.uint8(digits[0][:8] * 255), digits[1][:8]))
    model = RECIPES[name].build(x.shape[1:])
    with setting(log=(log := [])):
        model.fit(x, y, verbose=0)
    ((program, _),) = log
    names = [each.op.name for each in program.instructions if each.op]
    blocks = [layer for layer in model.layers if isinstance(layer, layers.Dense | layers.Conv2D)]
    assert names.count("dense_block") + names.count("conv_block") == len(blocks)
    assert not {"relu", "window_max", "dropout"}.intersection(names)


def test_targets_are_matched_row_by_row(backend):
    def squared(y_true, y_pred):
        return (y_true - y_pred) ** 2

    model = tn.Sequential([layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", squared)
    assert model.evaluate([[1], [2], [3]], [1, 2, 3], verbose=0) == 0


def test_the_epochs_loss_weighs_each_example_alike(backend):
    model = tn.Sequential([layers.Dense(1, kernel_initializer="ones")])
    model.compile(tn.optimizers.SGD(0.0), lambda y_true, y_pred: y_pred.mean())
    history = model.fit([[10], [10], [9]], [0, 0, 0], 2, shuffle=False, verbose=0)
    assert history.history["loss"] == [pytest.approx(29 / 3)]


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_split_that_hides_a_class(one_hot, rows):
    order = np.argsort(rows[1])
    x, y = rows[0][order], rows[1][order]
    model = classifier("categorical_crossentropy" if one_hot else SPARSE)
    with pytest.raises(ValueError, match=r"Class 9 .*Shuffle"):
        model.fit(x, to_categorical(y) if one_hot else y, validation_split=0.15)


def test_a_rare_class_may_fall_in_the_split(rows):
    y = np.append(rows[1][:-1] % 9, 9)
    assert classifier().fit(rows[0], y, validation_split=0.2, verbose=0).epoch == [0]


@pytest.mark.parametrize(
    "loss", [SPARSE, wrapped, losses.SparseCategoricalCrossentropy(from_logits=True)]
)
@pytest.mark.parametrize(
    "last", [layers.Activation("softmax"), layers.Dense(2, "softmax", False, "identity")]
)
def test_a_sure_and_wrong_softmax(loss, last, backend):
    first = layers.Dense(2, kernel_initializer="identity")
    model = tn.Sequential([first, last])
    if last.weights:
        last.set_weights([np.eye(2)])
    model.compile(tn.optimizers.SGD(1e-3), loss)
    x, y = np.tile([1000, 0], (3000, 1)), np.ones(3000)
    assert model.fit(x, y, 3000, verbose=0).history["loss"] == [1000]
    assert_agree(first.get_weights()[0], [[0, 1], [0, 1]])


def test_probabilities_without_a_softmax(backend):
    assert_agree(losses.categorical_crossentropy([[0, 1]], [[0.75, 0.25]]), [np.log(4)])


@pytest.mark.parametrize("loss", [SPARSE, wrapped])
@pytest.mark.parametrize("label", [10, -1, 2.5, np.nan])
def test_a_label_that_is_no_class(loss, label, backend, rows):
    model, y = classifier(loss), rows[1].astype(float)
    y[-7] = label
    before = model.get_weights()
    for split in (0, 0.2):
        with pytest.raises(ValueError, match=f"label {label} is not a class"):
            model.fit(rows[0], y, validation_split=split)
    assert_same_bits(model.get_weights(), before)


def test_the_wrong_kind_of_target_names_the_right_loss(rows):
    with pytest.raises(ValueError, match=SPARSE):
        classifier("categorical_crossentropy").fit(*rows)
    with pytest.raises(ValueError, match="use categorical_crossentropy"):
        classifier().fit(rows[0], to_categorical(rows[1]))


def test_predict_does_not_drop_out(backend, rows):
    model = classifier()
    first = model.predict(rows[0], verbose=0)
    assert type(first) is np.ndarray
    assert_same_bits(first, model.predict(rows[0], verbose=0))
    assert_agree(first, model(rows[0]))


def test_a_nan_in_the_data_names_its_step(backend, rows):
    model, clean, x = classifier(), classifier(), rows[0].copy()
    x[205, 300] = np.nan
    with pytest.raises(FloatingPointError, match="step 21 of epoch 1"):
        model.fit(x, rows[1], 10, shuffle=False, verbose=0)
    clean.fit(x[:200], rows[1][:200], 10, shuffle=False, verbose=0)
    assert_same_bits(model.get_weights(), clean.get_weights())


def test_a_diverging_rate_stops_training(backend, rows):
    with pytest.raises(FloatingPointError, match=r"step \d+ of epoch 1.*learning rate"):
        classifier(optimizer=tn.optimizers.SGD(1e30)).fit(*rows, verbose=0)


def test_a_last_step_that_breaks_the_weights(backend, rows):
    with pytest.raises(FloatingPointError, match="last step of epoch 1"):
        classifier(optimizer=tn.optimizers.SGD(1e38)).fit(rows[0] * 1e4, rows[1], 500, verbose=0)


def memory_map(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "convert",
    [
        lambda x, _: x.astype("float64"),
        lambda x, _: x.astype(">f4"),
        lambda x, _: x.astype("float16"),
        lambda x, _: x.tolist(),
        lambda x, _: x,
        lambda x, _: tn.Tensor(x),
        lambda x, _: pd.DataFrame(x, index=range(len(x), 0, -1)),
        lambda x, _: np.repeat(x, 2, axis=0)[::2],
        lambda x, _: np.broadcast_to(x, x.shape),
        lambda x, _: Scaled(x * 2, 2),
        memory_map,
    ],
)
@pytest.mark.in_ci
def test_any_kind_of_array_gives_the_same_result(convert, backend, rows, tmp_path_factory):
    x, y = np.uint8(rows[0][:100] * 3), rows[1][:100]
    clean, other = classifier(), classifier()
    clean.fit(x.astype("float32"), y.astype("float32"), verbose=0)
    other.fit(*(convert(each, tmp_path_factory.mktemp("data")) for each in (x, y)), verbose=0)
    assert_same_bits(other.get_weights(), clean.get_weights())


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ((0, 784), (0,), r"sequential.* no examples.*\(0, 784\)"),
        ((5, 784), (4,), r"sequential.*\(5, 784\).*\(4,\)"),
        ((5, 28, 28), (5,), r"sequential.*\(None, 28, 28\).*\(None, 784\)"),
        ((5, 784), (5, 3), r"\(5, 3\).*'scores'.*\(5, 10\)"),
    ],
)
def test_bad_shapes_are_named(x, y, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(np.zeros(x), np.zeros(y))


def test_a_kernel_larger_than_its_input():
    with pytest.raises(ValueError, match=r"'wide'.*\(5, 5\).*\(4, 4\)"):
        tn.Sequential([tn.Input((4, 4, 1)), layers.Conv2D(2, 5, name="wide")])


def test_set_weights_is_all_or_nothing(backend):
    model = classifier()
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"\(10,\).*\(9,\)"):
        model.set_weights([w + 1 for w in before[:-1]] + [np.zeros(9)])
    assert_same_bits(model.get_weights(), before)


def test_arguments_are_never_ignored():
    assert layers.Dense(3, kernel_constraint=None).units == 3
    with pytest.raises(ValueError, match="groups"):
        layers.Conv2D(4, 3, groups=2)
    with pytest.raises(TypeError, match="'lr'"):
        tn.optimizers.Adam(lr=0.1)


def test_a_loss_computed_with_numpy_is_refused(rows):
    with pytest.raises(ValueError, match="no gradient"):
        classifier(lambda y_true, y_pred: y_pred.numpy()[:, 0]).fit(*rows, verbose=0)


def test_summary(capsys):
    classifier().summary()
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["hidden", "(Dense)", "(None,", "32)", "25,120"] in lines
    assert ["Total", "params:", "25,450"] in lines


def test_to_categorical():
    assert to_categorical([[2], [0]]).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(ValueError, match="label -1"):
        to_categorical([-1, 2], 3)
