"""A convolutional autoencoder squeezes each digit into 16 numbers, and draws it again from them."""

import matplotlib.pyplot as plt
import numpy as np

import tinynet as tn
from tinynet import layers

tn.utils.set_random_seed(0)
(x_train, _), (x_test, _) = tn.datasets.mnist.load_data()
x_train, x_test = (x[..., None].astype("float32") / 255 for x in (x_train, x_test))

images = tn.Input(shape=(28, 28, 1))
x = layers.Conv2D(16, 3, strides=2, padding="same", activation="relu")(images)  # 14 x 14
x = layers.Conv2D(32, 3, strides=2, padding="same", activation="relu")(x)  # 7 x 7
code = layers.Dense(16)(layers.Flatten()(x))
x = layers.Reshape((7, 7, 32))(layers.Dense(7 * 7 * 32, activation="relu")(code))
x = layers.Conv2DTranspose(16, 3, strides=2, padding="same", activation="relu")(x)  # 14 x 14
drawn = layers.Conv2DTranspose(1, 3, strides=2, padding="same", activation="sigmoid")(x)

autoencoder, encoder = tn.Model(images, drawn), tn.Model(images, code)
autoencoder.compile(tn.optimizers.Adam(0.003), loss="binary_crossentropy")
autoencoder.fit(x_train, x_train, batch_size=32, epochs=5, validation_split=0.1)

copies = autoencoder.predict(x_test, verbose=0)
error, baseline = np.mean((copies - x_test) ** 2), np.mean((x_train.mean(axis=0) - x_test) ** 2)
print(f"Squared error: {error:.4f}; of the average digit: {baseline:.4f}")
print("The first digit's code:", encoder.predict(x_test[:1], verbose=0)[0].round(1))
rows = [np.hstack(digits[:12, :, :, 0]) for digits in (x_test, copies)]
plt.imsave("autoencoder.png", np.vstack(rows), cmap="gray")
print("Originals above their copies: autoencoder.png")
