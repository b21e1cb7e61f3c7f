"""Features learned on the digits 0 to 4 help to learn 5 to 9 from only a hundred examples."""

import tinynet as tn
from tinynet import layers

tn.utils.set_random_seed(0)
train, test = tn.datasets.mnist.load_data()


def five_digits(data, lowest):
    x, y = data
    chosen = (y >= lowest) & (y < lowest + 5)
    return x[chosen, :, :, None].astype("float32") / 255, y[chosen] - lowest


def new_features():
    return tn.Sequential(
        [
            tn.Input(shape=(28, 28, 1)),
            layers.Conv2D(32, 5, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 5, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
        ]
    )


def learn(features, lowest, examples, epochs):
    """Train a new last layer on top of `features`, and return the accuracy on the test digits."""
    model = tn.Sequential([features, layers.Dropout(0.5), layers.Dense(5, activation="softmax")])
    model.compile(
        tn.optimizers.Adam(0.003), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    x, y = five_digits(train, lowest)
    model.fit(x[:examples], y[:examples], epochs=epochs, verbose=0)
    return model.evaluate(*five_digits(test, lowest), verbose=0)[1]


features = new_features()
print(f"0 to 4, from all examples: {learn(features, 0, None, epochs=3):.2%}")
features.trainable = False
print(f"5 to 9, on the frozen features: {learn(features, 5, 100, epochs=50):.2%}")
print(f"5 to 9, from scratch: {learn(new_features(), 5, 100, epochs=50):.2%}")
