"""Models, metrics and optimizers with logic of their own, as Keras's guides write them. Each
function takes the library and its tape, and gives a compiled model and its data."""

import numpy as np

ROWS = 40  # a short batch comes last


def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 4)).astype("float32")
    return x, (x[:, :1] > x[:, 1:2]).astype("float32"), rng.random(ROWS).astype("float32")


def stack(k, *sizes, last=None):
    hidden = [k.layers.Dense(n, "tanh") for n in sizes[1:-1]]
    return k.Sequential([k.Input(sizes[:1]), *hidden, k.layers.Dense(sizes[-1], last)])


def wired(k, kind, last=None):
    inputs = k.Input((4,))
    return kind(inputs, k.layers.Dense(1, last)(k.layers.Dense(3, "tanh")(inputs)))


def own_step(k, tape_of):
    class Custom(k.Model):
        def train_step(self, data):
            x, y, sample_weight = data
            with tape_of() as tape:
                y_pred = self(x, training=True)
                loss = self.compute_loss(y=y, y_pred=y_pred, sample_weight=sample_weight)
            slopes = tape.gradient(loss, self.trainable_variables)
            self.optimizer.apply_gradients(zip(slopes, self.trainable_variables))
            for metric in self.metrics:
                if metric.name == "loss":
                    metric.update_state(loss)
                else:
                    metric.update_state(y, y_pred, sample_weight=sample_weight)
            return {m.name: m.result() for m in self.metrics}

    x, y, weights = data()
    model = wired(k, Custom, "sigmoid")
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"], weighted_metrics=["mae"])
    return model, {"x": x, "y": y, "sample_weight": weights, "validation_split": 0.2}


def own_trackers(k, tape_of):
    loss_of, tracker = k.losses.MeanSquaredError(), k.metrics.Mean(name="loss")

    class Custom(k.Model):
        def train_step(self, data):
            with tape_of() as tape:
                loss = loss_of(data[1], self(data[0], training=True))
            self.optimizer.apply(tape.gradient(loss, self.weights), self.weights)
            tracker.update_state(loss)
            return {"loss": tracker.result(), "latest": loss}

        def test_step(self, data):
            tracker.update_state(loss_of(data[1], self(data[0], training=False)))
            return {"loss": tracker.result()}

        @property
        def metrics(self):
            return [tracker]

    x, y, _ = data()
    model = wired(k, Custom)
    model.compile("rmsprop")
    return model, {"x": x, "y": y, "validation_data": (x[:20], y[:20])}


def autoencoder(k, tape_of):
    class Penalty(k.layers.Layer):
        def call(self, z):
            self.add_loss(0.1 * k.ops.mean(z * z))
            return z

    class Coder(k.Model):
        def __init__(self):
            super().__init__()
            self.encoder = k.Sequential([k.Input((4,)), k.layers.Dense(2), Penalty()])
            self.decoder = stack(k, 2, 4)
            self.total, self.error = k.metrics.Mean("total"), k.metrics.Mean("error")

        def train_step(self, x):
            with tape_of() as tape:
                error = k.ops.mean(k.ops.square(self.decoder(self.encoder(x)) - x))
                total = error + sum(self.losses)
            weights = self.trainable_weights
            self.optimizer.apply_gradients(zip(tape.gradient(total, weights), weights))
            self.total.update_state(total)
            self.error.update_state(error)
            return {"total": self.total.result(), "error": self.error.result()}

    model = Coder()
    model.compile(k.optimizers.Adam(0.01))
    return model, {"x": data()[0]}


def gan(k, tape_of):
    """With a gradient penalty, and the batch for its noise."""

    class Gan(k.Model):
        def __init__(self):
            super().__init__()
            self.critic, self.maker = stack(k, 4, 3, 1), stack(k, 4, 4)

        def compile(self, critic_optimizer, maker_optimizer):
            super().compile()
            self.optimizers = critic_optimizer, maker_optimizer

        def train_step(self, real):
            fake = self.maker(k.ops.sin(real))
            with tape_of() as tape:
                between = (real + fake) / 2
                with tape_of() as inner:
                    inner.watch(between)
                    score = self.critic(between)
                slopes = inner.gradient(score, [between])[0]
                penalty = k.ops.mean((k.ops.sqrt(k.ops.sum(slopes**2, 1)) - 1) ** 2)
                d_loss = k.ops.mean(self.critic(fake)) - 2 * k.ops.mean(self.critic(real)) + penalty
            weights = self.critic.trainable_weights
            self.optimizers[0].apply_gradients(zip(tape.gradient(d_loss, weights), weights))
            with tape_of() as tape:
                g_loss = -k.ops.mean(self.critic(self.maker(k.ops.sin(real))))
            weights = self.maker.trainable_weights
            self.optimizers[1].apply_gradients(zip(tape.gradient(g_loss, weights), weights))
            return {"d_loss": d_loss, "g_loss": g_loss}

    model = Gan()
    model.compile(k.optimizers.Adam(0.01), k.optimizers.SGD(0.05))
    return model, {"x": data()[0]}


def own_loss(k, tape_of):
    class Custom(k.Model):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
            return super().compute_loss(x, y, y_pred) + k.ops.mean(y_pred * x[:, :1]) ** 2

    x, y, _ = data()
    inputs = k.Input((4,))
    outputs = [k.layers.Dense(1, kernel_regularizer="l2", name=name)(inputs) for name in "ab"]

    class Two(k.Model):
        def train_step(self, data):
            return super().train_step((2 * data[0], data[1]))

    model = wired(k, Custom)
    model.compile("sgd", "mse", metrics=[k.metrics.RootMeanSquaredError()])
    two = Two(inputs, outputs)
    two.compile("sgd", ["mse", "mae"], [1.0, 0.5], [["mae"], ["mse"]])
    return (model, {"x": x, "y": y}), (two, {"x": x, "y": [y, -y]})


def added_loss(k, tape_of):
    class Endpoint(k.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense, self.size = k.layers.Dense(4), k.metrics.Mean("size")

        def call(self, x):
            y = self.dense(x)
            self.add_loss(k.ops.mean((y - x) ** 2))
            self.size.update_state(k.ops.abs(y))
            return y

    x, _, _ = data()
    alone, plain = (k.Sequential([k.Input((4,)), Endpoint()]) for _ in range(2))
    alone.compile("adam")
    plain.compile("adam", "mae")
    return (alone, {"x": x, "validation_data": (x[:9], None)}), (plain, {"x": x, "y": -x})


def own_metric_and_optimizer(k, tape_of):
    class Found(k.metrics.Metric):
        def __init__(self, name="found", **others):
            super().__init__(name=name, **others)
            self.found = self.add_weight(name="found", initializer="zeros")
            self.rows = self.add_variable((), "zeros", "int32")

        def update_state(self, y_true, y_pred, sample_weight=None):
            found = k.ops.cast(y_pred > 0.5, self.dtype) * y_true
            if sample_weight is not None:
                found = found * k.ops.reshape(sample_weight, (-1, 1))
            self.found.assign_add(k.ops.sum(found))
            self.rows.assign_add(k.ops.shape(y_pred)[0])

        def result(self):
            return self.found / k.ops.cast(self.rows, "float32")

    x, y, weights = data()
    model = wired(k, k.Model, "sigmoid")
    weighted = [Found("weighted_found"), "mse"]
    model.compile(signed(k)(0.02, weight_decay=0.1), "mse", None, [Found(), "mse"], weighted)
    return model, {"x": x, "y": y, "sample_weight": weights, "validation_data": (x, y)}


def signed(k):
    class Signed(k.optimizers.Optimizer):
        def __init__(self, learning_rate=0.01, beta=0.8, **others):
            super().__init__(learning_rate=learning_rate, **others)
            self.beta = beta

        def build(self, variables):
            super().build(variables)
            self.means = [self.add_variable_from_reference(w, "mean") for w in variables]

        def update_step(self, gradient, variable, learning_rate):
            mean = self.means[self._get_variable_index(variable)]
            self.assign(mean, self.beta * mean + (1 - self.beta) * gradient)
            step = k.ops.cast(self.iterations + 1, variable.dtype)
            self.assign_sub(variable, learning_rate * k.ops.tanh(9 * mean) / k.ops.sqrt(step))

    return Signed


def halved(k, tape_of):
    class Halved(k.optimizers.Adam):
        def update_step(self, gradient, variable, learning_rate):
            super().update_step(gradient, variable, learning_rate / 2)

    x, y, _ = data()
    model = wired(k, k.Model)
    model.compile(Halved(0.01), "mse")
    return model, {"x": x, "y": y}


def tape_in_a_layer(k, tape_of):
    class Slope(k.layers.Layer):
        def __init__(self):
            super().__init__()
            self.potential = stack(k, 4, 3, 1)

        def call(self, x):
            with tape_of() as tape:
                tape.watch(x)
                height = self.potential(x)
            return tape.gradient(height, x) + height

    class Same(k.Sequential):
        def train_step(self, data):
            return super().train_step(data)

    x, _, _ = data()
    models = [kind([k.Input((4,)), Slope()]) for kind in (k.Sequential, Same)]
    for model in models:
        model.compile("adam", "mse")
    return [(model, {"x": x, "y": -x, "validation_split": 0.2}) for model in models]


def one_of(make, i):
    return lambda *library: make(*library)[i]


MODELS = {f.__name__: f for f in (own_step, own_trackers, autoencoder, gan, halved)} | {
    "own_metric_and_optimizer": own_metric_and_optimizer,
    "compute_loss": one_of(own_loss, 0),
    "inherited_step": one_of(own_loss, 1),
    "tape_in_a_layer": one_of(tape_in_a_layer, 0),
    "tape_in_an_inherited_step": one_of(tape_in_a_layer, 1),
    "only_add_loss": one_of(added_loss, 0),
    "metric_in_a_layer": one_of(added_loss, 1),
}


def trained(model, arguments):
    """Its history, and its weights in one array."""
    history = model.fit(**arguments, batch_size=16, epochs=2, shuffle=False, verbose=0).history
    return history, np.concatenate([np.ravel(w) for w in model.get_weights()])
