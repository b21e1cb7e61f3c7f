"""From equal weights, tinynet computes what Keras on TensorFlow does."""

import numpy as np
import pytest
from helpers import assert_agree, proving_kernels

import tinynet as tn
from tinynet.recipes import RECIPES

OPTIMIZERS = {
    "sgd": lambda o: o.SGD(),
    "momentum": lambda o: o.SGD(0.05, momentum=0.9),
    "nesterov": lambda o: o.SGD(0.05, momentum=0.9, nesterov=True),
    "rmsprop": lambda o: o.RMSprop(),
    "adam": lambda o: o.Adam(),
    "adam, other settings": lambda o: o.Adam(0.01, 0.7, 0.9, 1e-3),
}


def twins(keras, shape, stack):
    ours, theirs = (lib.Sequential([lib.Input(shape), *stack(lib.layers)]) for lib in (tn, keras))
    theirs.set_weights(ours.get_weights())
    return ours, theirs


def odd_stack(layers):
    return [
        layers.Conv2D(5, (4, 3), strides=(2, 1), padding="same", activation="tanh"),
        layers.MaxPooling2D(3, strides=2, padding="same"),
        layers.Conv2D(18, 2, dilation_rate=2, padding="same", use_bias=False),
        layers.Activation("relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(40, activation="sigmoid"),
        layers.Dense(10, activation="softmax"),
    ]


@pytest.mark.parametrize("name", RECIPES)
def test_recipes_give_the_same_outputs(name, keras, backend, digits):
    x = digits[0][:40].reshape(40, -1) if RECIPES[name].is_flat else digits[0][:40]
    ours, theirs = twins(keras, x.shape[1:], lambda layers: RECIPES[name].stack(layers, 10))
    with proving_kernels("dense_block"):
        assert_agree(ours.predict(x, verbose=0), theirs(x, training=False))


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_optimizers_on_identical_gradients(make, keras, backend, rng):
    ours, theirs = (
        tn.Tensor(np.zeros(2000, "float32"), True),
        keras.Variable(np.zeros(2000, "float32")),
    )
    pairs = [(make(tn.optimizers), ours), (make(keras.optimizers), theirs)]
    for _ in range(8):
        g = (rng.normal(size=2000) * np.logspace(-6, 0, 2000)).astype("float32")
        for optimizer, weight in pairs:
            optimizer.apply_gradients([(g, weight)])
    assert_agree(ours, theirs.numpy())


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.in_ci
def test_training_gives_the_same_weights(make, sparse, keras, backend, digits):
    x, y = digits[0][:100], digits[1][:100] if sparse else tn.utils.to_categorical(digits[1][:100])
    outcomes = []
    for model, library in zip(twins(keras, x.shape[1:], odd_stack), (tn, keras)):
        loss = "sparse_" * sparse + "categorical_crossentropy"
        model.compile(make(library.optimizers), loss, metrics=["accuracy"])
        history = model.fit(x, y, 16, verbose=0, shuffle=False, validation_split=0.25).history
        weights = np.concatenate([w.ravel() for w in model.get_weights()])
        outcomes.append([weights, *(history[name] for name in sorted(history))])
    for actual, expected in zip(*outcomes, strict=True):
        assert_agree(actual, expected)


@pytest.mark.parametrize("name", [kind for kind in tn.initializers.BY_NAME if kind[0].isupper()])
def test_initializers_draw_from_the_same_distribution(name, keras):
    shape = (300, 200) if name == "Identity" else (3, 3, 60, 200)
    ours, theirs = (np.asarray(getattr(lib.initializers, name)()(shape)) for lib in (tn, keras))
    quantiles = [0.01, 0.1, 0.3, 0.7, 0.9, 0.99, 0.999]
    assert_agree(np.quantile(ours, quantiles), np.quantile(theirs, quantiles), 0.03)
