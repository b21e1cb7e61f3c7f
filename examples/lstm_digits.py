"""An LSTM reads a digit as a sequence of 28 rows, from top to bottom."""

import tinynet as tn
from tinynet import layers

tn.utils.set_random_seed(0)
(x_train, y_train), (x_test, y_test) = tn.datasets.mnist.load_data()

model = tn.Sequential(
    [
        tn.Input(shape=(28, 28)),  # (time, features)
        layers.Rescaling(1 / 255),
        layers.LSTM(128),
        layers.Dense(10, activation="softmax"),
    ]
)
model.summary()

schedule = tn.optimizers.schedules.CosineDecay(0.005, decay_steps=4220)  # 10 epochs of 422 steps
model.compile(tn.optimizers.Adam(schedule), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, batch_size=128, epochs=10, validation_split=0.1)

loss, accuracy = model.evaluate(x_test, y_test)
print(f"Test accuracy: {accuracy:.2%}")
