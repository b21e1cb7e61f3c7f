"""A convolutional network that reads handwritten digits."""

import tinynet as tn
from tinynet import layers

tn.utils.set_random_seed(0)
(x_train, y_train), (x_test, y_test) = tn.datasets.mnist.load_data()
x_train = x_train.reshape(-1, 28, 28, 1).astype("float32") / 255
x_test = x_test.reshape(-1, 28, 28, 1).astype("float32") / 255
y_train, y_test = tn.utils.to_categorical(y_train, 10), tn.utils.to_categorical(y_test, 10)

model = tn.Sequential(
    [
        tn.Input(shape=(28, 28, 1)),
        layers.Conv2D(32, kernel_size=(3, 3), activation="relu"),
        layers.Conv2D(64, kernel_size=(3, 3), activation="relu"),
        layers.MaxPooling2D(pool_size=(2, 2)),
        layers.Dropout(0.25),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
        layers.Dropout(0.5),
        layers.Dense(10, activation="softmax"),
    ]
)
model.summary()

model.compile(optimizer="rmsprop", loss="categorical_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, batch_size=128, epochs=10, validation_split=0.2)

loss, accuracy = model.evaluate(x_test, y_test)
print(f"Test accuracy: {accuracy:.2%}")
print("Actual:   ", y_test[:20].argmax(axis=1))
print("Predicted:", model.predict(x_test[:20], verbose=0).argmax(axis=1))
