"""A small convolutional network that sorts clothes, with a loss function of its own."""

import tinynet as tn
from tinynet import layers
from tinynet.datasets import fashion_mnist


def my_loss(y_true, y_pred):
    # `y_pred` remembers the softmax's input, so this is as exact and as fast as the built-in loss.
    return tn.losses.categorical_crossentropy(y_true, y_pred)


tn.utils.set_random_seed(0)
(x_train, y_train), (x_test, y_test) = fashion_mnist.load_data()
x_train, x_test = (x[..., None].astype("float32") / 255 for x in (x_train, x_test))

model = tn.Sequential(
    [
        tn.Input(shape=(28, 28, 1)),
        layers.Conv2D(8, kernel_size=(4, 4), activation="relu"),
        layers.Conv2D(16, kernel_size=(3, 3), activation="relu"),
        layers.Flatten(),
        layers.Dense(16, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ]
)
model.summary()

model.compile(optimizer=tn.optimizers.SGD(), loss=my_loss, metrics=["accuracy"])
model.fit(x_train, tn.utils.to_categorical(y_train), batch_size=128, epochs=5, validation_split=0.2)

loss, accuracy = model.evaluate(x_test, tn.utils.to_categorical(y_test))
print(f"Test accuracy: {accuracy:.2%}")
predicted = model.predict(x_test[:8], verbose=0).argmax(axis=1)
print("Actual:   ", [fashion_mnist.CLASS_NAMES[label] for label in y_test[:8]])
print("Predicted:", [fashion_mnist.CLASS_NAMES[label] for label in predicted])
