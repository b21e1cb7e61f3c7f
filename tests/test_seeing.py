"""The numbers behind the plots of attribution, embeddings and training, and plots in a notebook."""

import base64
import io
import sys
import types

import numpy as np
import pytest
from helpers import assert_agree, assert_same_bits
from PIL import Image

import tinynet as tn
from tinynet import layers, ops, plots, study

NAMES = [r"$\bad{$", "_b", "c"]  # matplotlib would refuse the first as a formula


class Subclassed(tn.Model):
    def __init__(self, stack):
        super().__init__()
        self.stack = stack

    def call(self, x):
        for layer in self.stack:
            x = layer(x)
        return x


class Network:
    """A small classifier in one of four styles, with its arithmetic in NumPy."""

    def __init__(self, style, rng):
        self.conv = layers.Conv2D(4, 1, activation="tanh", name="conv")
        self.last = layers.Dense(3, "softmax", name="last")
        self.stack = [self.conv, layers.Dropout(0.5), layers.Flatten(name="flat"), self.last]
        self.x = rng.uniform(size=(5, 4, 6, 3)).astype("float32")
        self.model = self.in_style(style)
        self.model(self.x)
        self.layer = self.conv if style == "by hand" else None
        self.k, self.w = self.conv.kernel.numpy()[0, 0], self.last.kernel.numpy()

    def in_style(self, style):
        if style == "sequential":
            return tn.Sequential(self.stack)
        if style == "functional":
            inputs = tn.Input((4, 6, 3))
            return tn.Model(inputs, self.last(tn.Sequential(self.stack[:-1])(inputs)))
        if style == "subclassed":
            return Subclassed(self.stack)
        return lambda x: self.last(self.conv(x).reshape(len(x), -1))

    def features(self):
        return np.tanh(self.x @ self.k)

    def probabilities(self):
        powers = np.exp(self.features().reshape(5, -1) @ self.w)
        return powers / powers.sum(1, keepdims=True)

    def slopes(self, seed):
        """Of sum(seed * logits), for the features and for the input."""
        of_features = (seed @ self.w.T).reshape(5, 4, 6, 4)
        return of_features, (of_features * (1 - self.features() ** 2)) @ self.k.T


@pytest.fixture(params=["sequential", "functional", "subclassed", "by hand"])
def net(request, rng):
    return Network(request.param, rng)


def images_in(figure):
    return [np.asarray(axes.images[-1].get_array()) for axes in figure.axes if axes.images]


def test_saliency(net, backend):
    for classes in (None, 1, [0, 1, 2, 1, 0]):
        chosen = net.probabilities().argmax(1) if classes is None else np.resize(classes, 5)
        expected = np.abs(net.slopes(np.eye(3)[chosen])[1]).max(-1)
        assert_agree(study.saliency_maps(net.model, net.x, classes), expected)
    assert all(w.grad is None for w in net.last.weights)


def test_grad_cam(net, backend):
    net.conv.trainable = False  # as the base of a model often is
    weights = net.slopes(np.eye(3)[[2] * 5])[0].mean((1, 2), keepdims=True)
    expected = np.maximum((weights * net.features()).sum(-1), 0)
    assert_agree(study.grad_cam_maps(net.model, net.x, 2, net.layer), expected, 1e-4)
    assert expected.any() and "run" not in vars(net.conv)


def test_adversarial_images(net, backend):
    labels = np.eye(3)[[0, 1, 2, 1, 0]]
    step = 0.1 * np.sign(net.slopes(net.probabilities() - labels)[1])
    assert_agree(study.adversarial_images(net.model, net.x, labels), np.clip(net.x + step, 0, 1))


def test_a_sure_model_of_bytes_is_attacked_too():
    def model(x):
        return ops.softmax(x @ np.float32([[9, 0], [0, 9]]))  # its probabilities round to 0 and 1

    changed = study.adversarial_images(model, np.uint8([[200, 10]]), epsilon=0.2)
    assert changed.tolist() == [[149, 61]]


@pytest.mark.parametrize("end", [ops.sigmoid, ops.linear])
def test_one_output_stands_for_two_classes(end):
    def model(x):
        return end(x @ np.float32([[2], [-3]]))

    x = np.float32([[0.9, 0.2], [0.2, 0.9]])
    assert_agree(study.saliency_maps(model, x), [[2, 3], [2, 3]])
    assert_agree(study.adversarial_images(model, x), [[0.8, 0.3], [0.3, 0.8]])


def test_the_figures_show_those_numbers(rng):
    net = Network("sequential", rng)
    model, x = net.model, net.x
    for plot, maps in (
        (plots.saliency, study.saliency_maps),
        (plots.grad_cam, study.grad_cam_maps),
    ):
        figure, expected = plot(model, x[1], 2, NAMES), maps(model, x[1:2], 2)[0]
        assert_agree(images_in(figure)[1], expected / expected.max())
        assert figure.axes[0].get_title() == f"c\n{net.probabilities()[1, 2]:.1%}"
    figure = plots.adversarial_example(model, x, class_names=NAMES, count=2, epsilon=0.3)
    changed = study.adversarial_images(model, x[:2], epsilon=0.3)
    assert_agree(images_in(figure)[-1], changed[1])
    fooled = model(changed).numpy().argmax(1) != net.probabilities()[:2].argmax(1)
    assert figure.get_suptitle().endswith(f"wrong on {fooled.sum()} of 2")
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_embeddings_are_principal_components(net):
    figure = plots.embeddings(net.model, net.x, [0, 1, 0, 1, 1], NAMES, net.layer)
    vectors = net.features().reshape(5, -1)
    variances, directions = np.linalg.eigh(np.cov(vectors.T))
    expected = (vectors - vectors.mean(0)) @ directions[:, :-3:-1]
    points = np.vstack([dots.get_offsets() for dots in figure.axes[0].collections])
    assert_agree(np.abs(points), np.abs(expected[[0, 2, 1, 3, 4]]), 1e-4)
    assert f"{variances[-1] / variances.sum():.0%}" in figure.axes[0].get_xlabel()
    assert figure.legends[0].texts[1].get_text() == "_b"


def test_embeddings_of_words_and_of_much_sorted_data(rng):
    model = tn.Sequential([tn.Input((3,)), layers.Embedding(3, 2), layers.Dense(1)])
    (axes,) = plots.embeddings(model, list("a\n$")).axes
    assert [text.get_text() for text in axes.texts] == ["a", r"'\n'", r"\$"]
    assert_agree([text.xy for text in axes.texts], model.weights[0].numpy())

    vectors = rng.normal(size=(600, 60)) * np.arange(60) ** 2
    (axes,) = plots.embeddings(vectors, np.arange(600) // 200, count=300).axes
    points = np.concatenate([dots.get_offsets() for dots in axes.collections])
    assert len(axes.collections) == 3
    assert_agree(points.var(0, ddof=1), np.linalg.eigvalsh(np.cov(vectors[::2].T))[:-3:-1])


def test_activation_histograms(net):
    if net.layer:
        figure = plots.activation_histograms(lambda x: {"conv": net.conv(x)}, net.x)
    else:
        figure = plots.activation_histograms(net.model, net.x)
        assert [axes.get_title().split()[0] for axes in figure.axes] == ["conv", "last"]
    counts, edges, _ = figure.axes[0].patches[0].get_data()
    expected = np.histogram(net.features(), 50)
    assert counts.tolist() == expected[0].tolist()
    assert_agree(edges, expected[1])
    assert f"std {net.features().std():.2g}" in figure.axes[0].get_title()


def test_histograms_count_zeros_dead_units_and_nans():
    given = {"h": tn.Tensor([[0, 1.0, 0], [0, 3, 2]]), "bad": [np.float32([np.nan, 1])]}
    first, second = plots.activation_histograms(given).axes
    assert first.get_title().endswith("50% zero, 1 of 3 units dead")
    assert first.patches[0].get_data()[0].sum() == 3
    assert second.get_title().endswith("1 not finite")


def test_looking_leaves_a_model_as_it_was(rng):
    stack = [layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(2)]
    model, x = tn.Sequential([tn.Input((4,)), *stack]), rng.normal(3, 1, (50, 4))
    before = model.get_weights()
    first, second = (plots.activation_histograms(model, x, training=True) for _ in range(2))
    assert "std 1\n" in first.axes[0].get_title() + "\n"
    assert first.axes[1].get_title() == second.axes[1].get_title()
    assert_same_bits(model.get_weights(), before)


def test_update_ratios_in_fit(rng, backend):
    model, record = Network("subclassed", rng).model, plots.UpdateRatios()
    model.compile(tn.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
    x, y, expected = rng.uniform(size=(6, 4, 6, 3)), np.arange(6) % 3, []
    model.stack[1].rate, start = 0, model.get_weights()
    for rows in [slice(3), slice(3, 6)] * 2:
        loss = tn.losses.sparse_categorical_crossentropy(y[rows], model(x[rows])).mean()
        slopes = tn.gradients(loss, model.weights)
        expected.append(
            0.1 * np.linalg.norm(slopes[2].numpy()) / np.linalg.norm(model.get_weights()[2])
        )
        model.optimizer.apply(slopes, model.weights)
    model.set_weights(start)
    model.fit(x, y, 3, epochs=2, shuffle=False, verbose=0, callbacks=[record])
    figure = plots.update_ratios(record)
    assert [text.get_text() for text in figure.legends[0].texts][:2] == [
        "conv/kernel",
        "last/kernel",
    ]
    assert_agree(figure.axes[0].lines[1].get_ydata(), expected, 1e-3)


def test_update_ratios_by_hand():
    record, w = plots.UpdateRatios(), tn.Tensor([3.0, 4.0], requires_grad=True)
    parameters = {"old": [w], "new": np.ones(2), "still": np.ones(1)}
    for _ in range(3):
        record.record(parameters)
        w.assign(w * 0.75)
        parameters["new"] = parameters["new"] * 1.5
    assert record.ratios == {"old/0": [0.25] * 2, "new": [0.5] * 2, "still": [0] * 2}
    assert plots.update_ratios(record).legends[0].texts[2].get_text() == "still (never moved)"


def test_what_cannot_be_drawn_is_refused(rng):
    net = Network("sequential", rng)
    model, x = net.model, net.x
    for message, plot in {
        "not an integer from 0 to 2": lambda: plots.saliency(model, x, 3),
        "5 images, but 2 classes": lambda: plots.saliency(model, x, [0, 1]),
        "No gradient": lambda: plots.saliency(lambda x: model(x.detach()), x),
        "needs a layer": lambda: plots.grad_cam(model, x, layer="last"),
        "Choose from .*conv": lambda: plots.grad_cam(model, x, layer="other"),
        "share of the pixels": lambda: plots.adversarial_example(model, x, epsilon=8),
        "outside the bounds": lambda: plots.adversarial_example(model, x, bounds=(0, 0.5)),
        "no Embedding": lambda: plots.embeddings(model),
        "5 vectors, but 1 labels": lambda: plots.embeddings(model, x, [0]),
        "with a batch x": lambda: plots.activation_histograms(model),
        "at least one step": lambda: plots.update_ratios(plots.UpdateRatios()),
    }.items():
        with pytest.raises(ValueError, match=message):
            plot()


# ---- In a notebook


def test_a_figure_in_a_notebook_waits_in_pyplot_until_it_is_displayed(monkeypatch):
    import matplotlib
    from matplotlib import pyplot

    class Hook:
        def __call__(self, value):
            value._ipython_display_()

    pyplot.switch_backend("agg")
    pyplot.close(pyplot.figure())  # pyplot looks for IPython only at its first figure
    shown, fake = [], types.SimpleNamespace
    shell = fake(kernel=1, displayhook=Hook())
    monkeypatch.setitem(sys.modules, "IPython", fake(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", fake(display=shown.append))
    monkeypatch.setattr(matplotlib, "get_backend", lambda: "inline")
    monkeypatch.setattr(pyplot, "isinteractive", lambda: True)
    first, second = (plots.history({"loss": [1]}) for _ in range(2))
    shell.displayhook(second)  # as a cell's value it keeps its turn
    first._ipython_display_()
    assert (shown, pyplot.get_fignums()) == ([first], [second.number])
    pyplot.close(second)
    shell.displayhook(second)
    assert shown == [first, second]


CELLS = {  # each with the widths of the pictures that it must show, in panels
    "import tinynet as tn; plot = lambda n: tn.plots.history({str(i): [1] for i in range(n)})": [],
    "plot(1)": [1],
    "for n in (1, 2): plot(n)": [1, 2],
    "plot(2); plot(1)": [2, 1],
    "import matplotlib.pyplot as plt\nfor n in (2, 1): plot(n); plt.show()": [2, 1],
    "figure = plot(1); display(figure)": [1],
    "figure": [1],
    "figure = plot(2); plt.close(figure)": [],
    "figure  # again": [2],
    "try: plot(0)\nexcept ValueError: pass": [],
    "plt.ioff(); plot(1)": [1],
    "plot(2); plt.show(); plt.ion();": [2],
    "model = tn.Sequential([tn.layers.Dense(1)]); model.compile('sgd', 'mse')\n"
    "model.fit([[1.0]], [1.0], epochs=2, verbose=0, callbacks=[tn.plots.LiveHistory()]);": [1],
}


@pytest.mark.slow
def test_each_plot_shows_once_in_a_real_kernel():
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbclient.NotebookClient(book, timeout=120).execute()
    for cell, expected in zip(book.cells, CELLS.values()):
        pictures = [out.data["image/png"] for out in cell.outputs if "data" in out]
        widths = [Image.open(io.BytesIO(base64.b64decode(png))).width for png in pictures]
        assert [round(width / 495) for width in widths] == expected, cell.source
