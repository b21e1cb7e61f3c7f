"""Models of every structure, written once for tinynet and Keras. Each function takes the library
and gives a compiled model with a batch for it."""

import functools


@functools.cache
def custom_objects(keras):
    class Scale(keras.layers.Layer):
        def __init__(self, start=1.0, **others):
            super().__init__(**others)
            self.start = start

        def build(self, input_shape):
            self.offset = self.add_weight(shape=(), initializer="ones", trainable=False)
            first = keras.initializers.Constant(self.start)
            self.factor = self.add_weight(shape=input_shape[-1:], initializer=first)

        def call(self, x):
            return x * self.factor + self.offset

    class Residual(keras.Model):
        def __init__(self, units, **others):
            super().__init__(**others)
            self.start = keras.layers.Dense(units, activation=bent)
            self.blocks = [keras.layers.Dense(units, "tanh"), keras.layers.BatchNormalization()]
            self.scale = Scale(0.5)
            self.end = keras.layers.Dense(1)

        def get_config(self):
            return {**super().get_config(), "units": self.start.units}

        def call(self, x, training=None):
            x = self.start(x)
            return self.end(self.scale(x + self.blocks[1](self.blocks[0](x))))

    def bent(x):
        return x + keras.ops.tanh(x)

    def quartic(y_true, y_pred):
        return keras.ops.mean(keras.ops.square(keras.ops.square(y_true - y_pred)), axis=-1)

    return {thing.__name__: thing for thing in (Scale, Residual, bent, quartic)}


def floats(rng, *shape):
    return rng.normal(size=shape).astype("float32")


def images(keras, rng, **options):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(3, 3, use_bias=False, kernel_regularizer=keras.regularizers.L2(0.1)),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(4, "softmax", bias_regularizer="l1", bias_initializer="ones"),
        ]
    )
    optimizer = keras.optimizers.RMSprop(0.01, momentum=0.5, clipnorm=0.5)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model, floats(rng, 12, 8, 8, 1), rng.integers(4, size=12)


def branches(keras, rng, **options):
    """Two inputs and two outputs, a shared layer, a state passed on, and arithmetic."""
    layers = keras.layers
    words, facts = (
        keras.Input((None,), name="words", dtype="int32"),
        keras.Input((3,), name="facts"),
    )
    shared = layers.Dense(3, "tanh")
    state = shared(shared(facts))
    sequence, last = layers.GRU(3, return_sequences=True, return_state=True)(
        layers.Embedding(60, 4)(words), initial_state=state
    )
    both = layers.Concatenate()([layers.GlobalAveragePooling1D()(sequence), 1 - last * 2 + state])
    outputs = [layers.Dense(1, "sigmoid", name="kind")(both), layers.Dense(2, name="size")(both)]
    model = keras.Model({"words": words, "facts": facts}, outputs)
    rate = keras.optimizers.schedules.CosineDecay(0.05, 4)
    model.compile(
        keras.optimizers.AdamW(rate, 0.1),
        {"kind": keras.losses.BinaryCrossentropy(label_smoothing=0.1), "size": "mae"},
        {"kind": 0.5, "size": 2.0},
        {"kind": ["accuracy"], "size": [keras.metrics.RootMeanSquaredError()]},
        **options,
    )
    # No id comes twice: Adam on TensorFlow would square the gradient of each use by itself.
    x = {"words": rng.permutation(60).reshape(12, 5), "facts": floats(rng, 12, 3)}
    return model, x, [rng.integers(2, size=(12, 1)), floats(rng, 12, 2)]


def nested(keras, rng, **options):
    """A frozen model and a trainable one inside a third."""
    layers = keras.layers
    base = keras.Sequential([layers.Dense(4), layers.BatchNormalization()])
    inner = keras.Input((4,))
    head = keras.Model(inner, layers.Dense(2)(layers.Add()([inner, layers.Dense(4)(inner)])))
    inputs = keras.Input((3,))
    model = keras.Model(inputs, head(base(inputs)))
    base.trainable = False
    loss = keras.losses.MeanSquaredError()
    model.compile(keras.optimizers.SGD(0.1, 0.9), loss, metrics=["mae"], **options)
    return model, floats(rng, 12, 3), floats(rng, 12, 2)


def subclass(keras, rng, **options):
    own = custom_objects(keras)
    model = own["Residual"](units=4)
    model.compile(keras.optimizers.Adam(0.01, epsilon=1e-3), own["quartic"], **options)
    return model, floats(rng, 12, 3), floats(rng, 12, 1)


def transformer(keras, rng, **options):
    """Attention called by position and by keyword, with masks, and giving its scores."""
    layers = keras.layers
    words, facts, seen = keras.Input((4, 6)), keras.Input((5, 3)), keras.Input((4, 5), dtype="bool")
    x = layers.LayerNormalization()(words)
    x = x + layers.MultiHeadAttention(2, 3, use_gate=True)(x, x, use_causal_mask=True)
    across = layers.MultiHeadAttention(2, 3, 4, output_shape=4, kernel_regularizer="l2")
    x, scores = across(query=x, value=facts, attention_mask=seen, return_attention_scores=True)
    peaks = layers.GlobalMaxPool2D()(5 * scores)
    outputs = [layers.Dense(2)(layers.GroupNormalization(2)(x)), peaks]
    model = keras.Model([words, facts, seen], outputs)
    model.compile(keras.optimizers.SGD(0.1, 0.9), ["mse", "mse"], **options)
    x = [floats(rng, 12, 4, 6), floats(rng, 12, 5, 3), floats(rng, 12, 4, 5) > -0.5]
    return model, x, [floats(rng, 12, 4, 2), floats(rng, 12, 5)]


def mobile(keras, rng, **options):
    """Adapted statistics, images at other sizes, and convolutions of single channels."""
    layers, x = keras.layers, 3 * floats(rng, 12, 7, 9, 2) + 1
    scale = layers.Normalization()
    scale.adapt(x)
    y = inputs = keras.Input(x.shape[1:])
    for layer in [
        *(scale, layers.Resizing(10, 8), layers.CenterCrop(9, 8), layers.Cropping2D((1, 0))),
        layers.DepthwiseConv2D(3, 2, "same", 2, depthwise_regularizer="l2"),
        layers.PReLU(keras.initializers.Constant(0.2), shared_axes=[1, 2]),
        layers.SeparableConv2D(3, 2, activation="tanh"),
        layers.Normalization(mean=[0, 0.1, 0.2], variance=[1, 2, 3]),
        *(layers.Reshape((9, 3)), layers.Permute((2, 1)), layers.ActivityRegularization(0, 0.01)),
    ]:
        y = layer(y)
    model = keras.Model(inputs, layers.Dot(2)([y, layers.ELU()(y)]))
    model.compile(keras.optimizers.SGD(0.01, 0.9), "mse", **options)
    return model, x, floats(rng, 12, 3, 3)


# Kernels that each model's forward pass must reach, on a backend that has them
KERNELS = {
    "images": ("conv_block", "window_max", "normalized_exp"),
    "branches": ("embed", "recurrence", "dense_block"),
    "nested": ("standardize", "dense_block"),
    "subclass": ("dense_block",),
    "transformer": ("dense_block",),
    "mobile": ("conv_block", "channel_conv", "resample"),
}
MODELS = {make.__name__: make for make in (images, branches, nested, subclass, transformer, mobile)}
