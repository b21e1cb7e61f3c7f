"""Short scripts in the idioms of books and tutorials. Each is given either `tensorflow` module, and
must return the same numbers. None draws anything but its first weights, which `fixed` replaces."""

import numpy as np
import pytest
from helpers import assert_agree, proving_kernels

import tinynet as tn
from tinynet import tensorflow as ours

SCRIPTS = []
script = SCRIPTS.append


def fixed(model):
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.2, weight.shape).astype("float32"))
    return model


def mlp(keras, *outputs, inputs=(49,), activation=None):
    layers = [keras.Input(inputs), keras.layers.Flatten(), keras.layers.Dense(6, "tanh")]
    layers += [keras.layers.Dense(int(np.prod(outputs)), activation), keras.layers.Reshape(outputs)]
    return fixed(keras.Sequential(layers))


def scores(history):
    return [history.history[name] for name in sorted(history.history)]


@script
def a_loop_of_ones_own(tf, x, y):
    class Net(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.conv = tf.keras.layers.Conv2D(2, 3, activation=tf.nn.tanh)
            self.dense = tf.keras.layers.Dense(10)

        def call(self, images):
            return self.dense(tf.reshape(self.conv(images), [tf.shape(images)[0], 50]))

    net, adam = Net(), tf.keras.optimizers.Adam(0.01)
    net(x[:1])
    fixed(net)
    loss_of = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    mean, accuracy = tf.keras.metrics.Mean(), tf.keras.metrics.SparseCategoricalAccuracy()

    @tf.function
    def step(images, labels):
        with tf.GradientTape() as tape:
            logits = net(images, training=True)
            loss = loss_of(labels, logits)
        weights = net.trainable_variables
        adam.apply_gradients(zip(tape.gradient(loss, weights), weights))
        mean(loss)
        accuracy(labels, logits)

    for images, labels in tf.data.Dataset.from_tensor_slices((x, y)).batch(16).repeat(2):
        step(images, labels)
    return [mean.result(), accuracy.result(), tf.nn.softmax(net(x[:2]))]


@script
def a_layer_from_scratch(tf, x, y):
    w, b = tf.Variable(tf.zeros((49, 10))), tf.keras.Variable("ones", shape=(10,))
    for _ in range(3):
        with tf.GradientTape() as tape:
            logits = tf.matmul(x.reshape(-1, 49), w) + b
            loss = tf.reduce_mean(
                tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(y, 10), logits)
            )
        for weight, slope in zip([w, b], tape.gradient(loss, [w, b])):
            weight.assign_sub(0.5 * slope)
    return [loss, w, b]


@script
def a_pipeline_in_fit(tf, x, y):
    data = tf.data.Dataset.from_tensor_slices((x, y)).map(lambda x, y: (1 - x, tf.one_hot(y, 10)))
    schedule = tf.keras.optimizers.schedules.InverseTimeDecay(0.02, 2, 1)
    model = mlp(tf.keras, 10, inputs=(7, 7, 1), activation="softmax")
    top = tf.keras.metrics.TopKCategoricalAccuracy(3, name="top")
    model.compile(tf.keras.optimizers.Nadam(schedule), "categorical_crossentropy", metrics=[top])
    training = data.skip(16).cache().repeat().batch(8).prefetch(tf.data.AUTOTUNE)
    held_out = data.take(16).batch(8)
    return scores(model.fit(training, epochs=2, steps_per_epoch=3, validation_data=held_out))


@script
def an_autoencoder_with_its_own_step(tf, x, y):
    keras, ops = tf.keras, tf.keras.ops

    class Autoencoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder = mlp(keras, 4, inputs=(7, 7, 1))
            self.decoder = mlp(keras, 7, 7, 1, inputs=(2,), activation="sigmoid")
            self.tracker = keras.metrics.Mean(name="total")

        @property
        def metrics(self):
            return [self.tracker]

        def train_step(self, images):
            with tf.GradientTape() as tape:
                mean, log_variance = ops.split(self.encoder(images), 2, axis=1)
                copies = self.decoder(mean + ops.exp(log_variance / 2))
                loss = ops.mean(ops.sum(keras.losses.binary_crossentropy(images, copies), (1, 2)))
                loss += ops.mean(ops.square(mean) + ops.exp(log_variance) - log_variance)
            self.optimizer.apply(
                tape.gradient(loss, self.trainable_weights), self.trainable_weights
            )
            self.tracker.update_state(loss)
            return {"total": self.tracker.result()}

    model = Autoencoder()
    model.compile(keras.optimizers.RMSprop(0.01))
    return scores(model.fit(x, batch_size=16, epochs=2, shuffle=False))


@script
def two_players_and_a_gradient_penalty(tf, x, y):
    forger, critic = mlp(tf.keras, 49, inputs=(3,)), mlp(tf.keras, 1)
    optimizers = tf.keras.optimizers.SGD(0.1, momentum=0.5), tf.keras.optimizers.SGD(0.1)

    @tf.function
    def step(real):
        with tf.GradientTape() as first, tf.GradientTape() as second:
            fake = forger(real[:, 23:26])
            with tf.GradientTape() as inner:
                inner.watch(between := (real + fake) / 2)
                verdicts = critic(between)
            penalty = tf.reduce_mean((tf.norm(inner.gradient(verdicts, between), axis=1) - 1) ** 2)
            fooling = -tf.reduce_mean(critic(fake))
            losses = fooling, penalty - fooling - tf.reduce_mean(critic(real))
        pairs = zip((first, second), losses, (forger, critic))
        slopes = [tape.gradient(loss, net.trainable_variables) for tape, loss, net in pairs]
        for optimizer, each, net in zip(optimizers, slopes, (forger, critic)):
            optimizer.apply_gradients(zip(each, net.trainable_variables))
        return losses

    return [step(x.reshape(-1, 49)) for _ in range(3)]


@script
def custom_parts(tf, x, y):
    class Spread(tf.keras.metrics.Metric):
        def __init__(self):
            super().__init__(name="spread")
            self.total = self.add_weight(name="total", shape=(), initializer="zeros")
            self.count = self.add_weight(name="count", shape=(), initializer="zeros")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.total.assign_add(tf.reduce_sum(tf.abs(y_pred)))
            self.count.assign_add(tf.cast(tf.size(y_pred), tf.float32))

        def result(self):
            return self.total / self.count

    def huber(y_true, y_pred):
        error = tf.abs(y_true - y_pred)
        return tf.where(error < 1, tf.square(error) / 2, error - 0.5)

    layers, rows = tf.keras.layers, x.reshape(-1, 49)[:, 22:27]
    scaling = layers.Normalization()
    scaling.adapt(rows)
    dense = layers.Dense(
        1,
        activation=lambda z: tf.math.log(1.0 + tf.exp(z)),
        kernel_regularizer=lambda w: tf.reduce_sum(tf.abs(0.01 * w)),
        kernel_constraint=lambda w: tf.where(w < 0.0, tf.zeros_like(w), w),
    )
    model = fixed(tf.keras.Sequential([layers.Input([5]), scaling, dense]))
    model.compile(tf.keras.optimizers.Adagrad(0.1), huber, metrics=[Spread()])
    history = model.fit(rows, np.float32(y[:, None]), 16, epochs=2, shuffle=False)
    return [*scores(history), *model.get_weights()[-2:]]


@script
def where_a_classifier_looks(tf, x, y):
    keras, layers = tf.keras, tf.keras.layers
    images = keras.Input((7, 7, 1))
    maps = layers.SeparableConv2D(3, 3, padding="same", name="maps")(images)
    pooled = keras.ops.mean(keras.activations.gelu(maps + images), axis=(1, 2))
    model = fixed(keras.Model(images, layers.Dense(10, activation="softmax")(pooled)))
    model.layers[-1].activation = None
    probe = keras.Model(model.inputs, [model.get_layer("maps").output, model.output])
    with tf.GradientTape() as tape:
        found, logits = probe([x[:1]])
        best = logits[:, tf.argmax(logits[0])]
    importance = tf.reduce_mean(tape.gradient(best, found), axis=(0, 1, 2)).numpy()
    heat = found.numpy()[0]
    heat *= importance
    return [best, tf.image.resize(heat, (9, 9))]


@script
def padded_sequences(tf, x, y):
    keras, layers = tf.keras, tf.keras.layers
    ids = keras.utils.pad_sequences([[n + 1] * (1 + n % 4) for n in y], padding="post")
    stack = [keras.Input((None,), dtype="int32"), layers.Embedding(11, 4, mask_zero=True)]
    stack += [layers.Bidirectional(layers.LSTM(3)), layers.Dense(1, "sigmoid")]
    model = fixed(keras.Sequential(stack))
    model.compile("sgd", "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
    return scores(model.fit(ids, np.float32(y > 4), 16, epochs=2, shuffle=False))


def run(script, tf, digits):
    x, y = digits[0][:48, ::4, ::4], digits[1][:48].astype("int32")
    return [np.asarray(numbers) for numbers in script(tf, x, y)]


@pytest.mark.parametrize("script", SCRIPTS)
def test_it_runs_to_its_end(script, digits):
    with tn.use_backend("numpy"):
        assert all(np.isfinite(numbers).all() for numbers in run(script, ours, digits))


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
def test_it_gives_kerass_numbers(script, digits, keras):
    import tensorflow

    expected = run(script, tensorflow, digits)
    for name in ("numpy", "numba"):
        with tn.use_backend(name), proving_kernels():
            for a, b in zip(run(script, ours, digits), expected, strict=True):
                assert_agree(a, b)
