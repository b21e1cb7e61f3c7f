"""Each plot shows the right numbers, and draws without a display."""

import sys
import types

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits, python
from PIL import Image

import tinynet as tn
from tinynet import layers, plots
from tinynet.study.reports import Report

NAMES = [r"$\bad{$", "_b", "c"]  # matplotlib would refuse the first as a formula
ROWS = np.float32([[0.8, 0.1, 0.1], [0.6, 0.3, 0.1], [0.05, 0.94, 0.01], [0.1, 0.2, 0.7]])
REPORT = Report(np.array([0, 1, 2, 2]), ROWS, NAMES)


def drawn(figure):
    assert figure._repr_png_().startswith(b"\x89PNG")  # what a notebook asks for
    return figure.axes


def shown(axes):
    return np.ma.filled(axes.images[0].get_array().astype(float), np.nan)


@pytest.fixture
def model():
    stack = [layers.Conv2D(4, 3, activation="relu", name="first"), layers.MaxPooling2D()]
    stack += [layers.Dropout(0.5), layers.Conv2D(2, 3, name="second"), layers.Flatten()]
    model = tn.Sequential([tn.Input((28, 28, 1)), *stack, layers.Dense(10, "softmax", name="last")])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def test_history():
    loss, accuracy = drawn(plots.history({"loss": [3, 2], "acc": [0, 1], "val_loss": [5, 4]}))
    assert [line.get_xydata().tolist() for line in loss.lines] == [
        [[1, 3], [2, 2]],
        [[1, 5], [2, 4]],
    ]
    assert accuracy.get_title() == "acc"


def test_live_curves_reach_the_file_after_each_epoch(model, digits, tmp_path):
    path, seen = tmp_path / "new" / "curves.png", []

    class Viewer(tn.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            seen.append(np.asarray(Image.open(path)))

    live = plots.LiveHistory(path)
    record = model.fit(*(x[:32] for x in digits), epochs=2, verbose=0, callbacks=[live, Viewer()])
    assert not np.array_equal(*seen)
    assert list(live.figure.axes[0].lines[0].get_ydata()) == record.history["loss"]


def test_live_curves_update_one_output_in_a_notebook(model, digits, monkeypatch):
    updates, fake = [], types.SimpleNamespace
    output = fake(update=lambda figure: updates.append(len(figure.axes[0].lines[0].get_ydata())))
    monkeypatch.setitem(
        sys.modules, "IPython", fake(get_ipython=lambda: fake(kernel=1), version_info=(9, 0))
    )
    monkeypatch.setitem(sys.modules, "IPython.display", fake(display=lambda *_, display_id: output))
    model.fit(*(x[:32] for x in digits), epochs=2, verbose=0, callbacks=[plots.LiveHistory()])
    assert updates == [1, 2]


def test_samples_take_each_class_in_turn(digits):
    cells = drawn(plots.samples(digits[0][:6], [1, 1, 1, 2, 2, 0], NAMES, count=4))
    assert [axes.get_title() for axes in cells][1:] == ["_b", "c", "_b"]
    assert_agree(shown(cells[2]), digits[0][3, ..., 0])


def test_mistakes_come_worst_first(digits):
    worst, other = drawn(plots.mistakes(REPORT, digits[0][:4].reshape(4, 784)))
    assert worst.get_title() == "is c\nsaid _b\n94.0% sure"
    assert_agree(shown(other), digits[0][1, ..., 0])
    assert not drawn(plots.mistakes(Report(np.array([0]), ROWS[:1], NAMES), digits[0][:1]))


def test_the_confusion_matrix_has_a_row_for_each_actual_class():
    (axes,) = drawn(plots.confusion_matrix(REPORT))
    cells = {text.get_position()[::-1]: text.get_text() for text in axes.texts}
    assert cells == {(0, 0): "1", (1, 0): "1", (2, 1): "1", (2, 2): "1"}


def test_predictions(digits):
    _, bars = drawn(plots.predictions(digits[0][:1], ROWS[3:], NAMES, NAMES))
    assert_agree([bar.get_width() for bar in bars.patches], [0.1, 0.2, 0.7])


def test_filters(model, backend):
    first, second = (model.get_layer(name).kernel.numpy() for name in ("first", "second"))
    assert_agree(shown(drawn(plots.filters(model))[0])[:, 4:7], first[..., 0, 1])
    assert_agree(shown(plots.filters(model, "second").axes[0])[4:, 8:11], second[..., 2, 1])
    with pytest.raises(ValueError, match=r"Choose from .*first"):
        plots.filters(model, "third")


def test_feature_maps_see_inside_a_fused_block(model, digits, backend):
    _, *rows = plots.feature_maps(model, digits[0][0]).axes
    assert [row.get_title("left").split(", ")[1] for row in rows] == ["26x26", "13x13", "11x11"]
    expected = model.layers[0](digits[0][:1]).numpy()[0, ..., 1]
    assert_agree(shown(rows[0])[:26, 27:53], (expected - expected.min()) / np.ptp(expected))


def test_gradient_sizes(model, digits, backend):
    x, y = (each[:8] for each in digits)
    before = model.get_weights()
    (axes,) = plots.gradient_sizes(model, x, y).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["first", "second", "last"]
    assert_same_bits(model.get_weights(), before)
    model.train_on_batch(x, y)  # plain SGD moves each weight by 0.01 times its gradient
    moves = np.concatenate([(a - b).ravel() for a, b in zip(model.get_weights()[4:], before[4:])])
    assert_agree(axes.lines[0].get_ydata()[2], np.sqrt(np.mean(moves**2)) / 0.01, 1e-3)


def test_matplotlib_is_left_as_it_was_found():
    script = """
import sys, matplotlib, tinynet as tn
before = dict(dict.items(matplotlib.rcParams))
tn.plots.history({"loss": [1]})._repr_png_()
tn.draw_graph(tn.Tensor(1.0, True) * 2)._repr_png_()
assert dict(dict.items(matplotlib.rcParams)) == before and "matplotlib.pyplot" not in sys.modules
"""
    python("-c", script)
