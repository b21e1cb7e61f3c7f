"""Networks beyond the recipes. Each is built from the `tinynet` or the `keras` module."""

from typing import Any


def stack(library: Any, shape: tuple[int, ...], *layers: Any, classes: int = 10) -> Any:
    head = [library.layers.Dense(classes, activation="softmax")] if classes else []
    return library.Sequential([library.Input(shape), *layers, *head])


def lenet5(library: Any) -> Any:
    layers = library.layers
    return stack(
        library,
        (28, 28, 1),
        layers.Conv2D(6, 5, padding="same", activation="tanh"),
        layers.AveragePooling2D(2),
        layers.Conv2D(16, 5, activation="tanh"),
        layers.AveragePooling2D(2),
        layers.Flatten(),
        layers.Dense(120, activation="tanh"),
        layers.Dense(84, activation="tanh"),
    )


def vgg(library: Any) -> Any:
    layers, parts = library.layers, []
    for filters in (32, 64, 128):
        for _ in range(2):
            parts.append(layers.Conv2D(filters, 3, padding="same"))
            parts += [layers.BatchNormalization(), layers.Activation("relu")]
        parts.append(layers.MaxPooling2D(2))
    return stack(library, (32, 32, 3), *parts, layers.Flatten(), layers.Dense(128, "relu"))


RESIDUAL_BLOCKS = ((16, 1), (32, 2), (64, 2))  # filters and stride


def residual(library: Any) -> Any:
    layers = library.layers

    def normalized(x: Any, filters: int, size: int, stride: int) -> Any:
        x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
        return layers.BatchNormalization()(x)

    inputs = library.Input((32, 32, 3))
    x = layers.ReLU()(normalized(inputs, 16, 3, 1))
    for filters, stride in RESIDUAL_BLOCKS:
        y = normalized(layers.ReLU()(normalized(x, filters, 3, stride)), filters, 3, 1)
        x = layers.ReLU()(
            layers.Add()([y, x if stride == 1 else normalized(x, filters, 1, stride)])
        )
    x = layers.GlobalAveragePooling2D()(x)
    return library.Model(inputs, layers.Dense(10, activation="softmax")(x))


def strided(library: Any) -> Any:
    layers = library.layers
    settings = [(32, 3, 2), (64, 1, 1), (64, 3, 2), (24, 1, 1)]
    convolutions = [layers.Conv2D(*each, padding="same", activation="relu") for each in settings]
    return stack(library, (28, 28, 1), *convolutions, layers.Flatten())


def odd_channels(library: Any) -> Any:
    layers = library.layers
    return stack(
        library,
        (28, 28, 1),
        layers.Conv2D(20, 5, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(50, 5, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dense(500, activation="relu"),
    )


def pooled(library: Any) -> Any:
    layers, parts = library.layers, []
    for filters in (32, 64, 64):
        parts += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D(2)]
    return stack(library, (32, 32, 3), *parts, layers.Flatten(), layers.Dense(64, "relu"))


def five_by_five(library: Any) -> Any:
    layers = library.layers
    first, second, third = (
        layers.Conv2D(filters, 5, padding="same", activation="relu") for filters in (32, 32, 64)
    )
    pooling = [layers.MaxPooling2D(2), third, layers.MaxPooling2D(2)]
    return stack(library, (32, 32, 3), first, second, *pooling, layers.Flatten())


def strided_norm(library: Any) -> Any:
    layers, parts = library.layers, []
    for filters in (32, 64, 128):
        parts.append(layers.Conv2D(filters, 3, 2, "same", use_bias=False))
        parts += [layers.BatchNormalization(), layers.Activation("relu")]
    return stack(library, (32, 32, 3), *parts, layers.GlobalAveragePooling2D())


def mlp(library: Any, inputs: int, *widths: int, activation: str = "relu") -> Any:
    return stack(library, (inputs,), *(library.layers.Dense(n, activation) for n in widths))


def autoencoder(library: Any) -> Any:
    layers = library.layers
    return stack(
        library,
        (28, 28, 1),
        layers.Conv2D(16, 3, padding="same", activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(32, 3, 2, "same", activation="relu"),
        layers.Conv2DTranspose(32, 3, 2, "same", activation="relu"),
        layers.UpSampling2D(2),
        layers.Conv2D(1, 3, padding="same", activation="sigmoid"),
        classes=0,
    )


def lstm(library: Any) -> Any:
    return stack(library, (28, 28), library.layers.LSTM(128))


def gru(library: Any) -> Any:
    layers = library.layers
    return stack(library, (50, 20), layers.GRU(64, return_sequences=True), layers.GRU(32))


def text(library: Any) -> Any:
    layers = library.layers
    return stack(
        library,
        (100,),
        layers.Embedding(10_000, 64),
        layers.Conv1D(128, 5, activation="relu"),
        layers.GlobalMaxPooling1D(),
    )


def bidirectional(library: Any) -> Any:
    layers = library.layers
    return stack(
        library, (100,), layers.Embedding(10_000, 64), layers.Bidirectional(layers.LSTM(64))
    )


def masked(library: Any) -> Any:
    layers = library.layers
    return stack(library, (100,), layers.Embedding(10_000, 64, mask_zero=True), layers.LSTM(64))


def separable(library: Any) -> Any:
    """After MobileNet and Xception."""
    layers, parts = library.layers, []
    for filters, stride in ((64, 1), (128, 2), (128, 1)):
        parts.append(layers.SeparableConv2D(filters, 3, stride, "same", use_bias=False))
        parts += [layers.BatchNormalization(), layers.Activation("relu")]
    parts += [layers.DepthwiseConv2D(3, padding="same", activation="relu")]
    first = layers.Conv2D(32, 3, 2, "same", activation="relu")
    return stack(library, (32, 32, 3), first, *parts, layers.GlobalAveragePooling2D())


def resized(library: Any) -> Any:
    layers = library.layers
    return stack(
        library,
        (48, 48, 3),
        layers.Cropping2D(2),
        layers.Resizing(32, 32),
        layers.CenterCrop(28, 28),
        layers.RandomContrast(0.2, (-9, 9)),
        layers.Conv2D(16, 3, 2),
        layers.PReLU(shared_axes=[1, 2]),
        layers.SpatialDropout2D(0.2),
        layers.Flatten(),
    )


def noisy_mlp(library: Any) -> Any:
    layers = library.layers
    return stack(
        library,
        (64,),
        layers.Normalization(),
        layers.GaussianNoise(0.1),
        layers.Dense(256, "selu"),
        layers.AlphaDropout(0.1),
        layers.Dense(128),
        layers.PReLU(),
        layers.GaussianDropout(0.1),
    )


def pairs(library: Any) -> Any:
    """The products of all pairs of features, as in bilinear pooling."""
    layers = library.layers
    x = layers.Permute((2, 1))(inputs := library.Input((24, 40)))
    x = layers.Dot(1)([layers.Dense(32, "tanh")(x), layers.Dense(16)(x)])
    return library.Model(inputs, layers.Dense(10, activation="softmax")(layers.Flatten()(x)))
