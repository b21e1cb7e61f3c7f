"""A vision transformer reads a digit as 16 patches of 7 x 7 pixels, which attend to each other."""

import math

import tinynet as tn
from tinynet import Tensor, layers

BLOCKS, HEADS, WIDTH, BATCH = 3, 4, 64, 128


class AddPositions(tn.Layer):
    """Attention ignores order, so each patch is given a learned vector that says where it is."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.positions = self.add_weight(input_shape[1:], tn.initializers.RandomNormal(stddev=0.2))

    def call(self, x: Tensor) -> Tensor:
        return x + self.positions


def main(epochs: int = 12) -> float:
    tn.utils.set_random_seed(0)
    (x_train, y_train), (x_test, y_test) = tn.datasets.mnist.load_data()

    images = tn.Input((28, 28, 1))
    x = layers.Rescaling(1 / 255)(images)
    # A convolution knows that a shifted digit is the same digit. A transformer must be shown.
    x = layers.RandomTranslation(0.05, 0.05, fill_mode="constant")(x)
    x = layers.Conv2D(WIDTH, 7, strides=7, kernel_initializer="he_normal")(x)  # a vector a patch
    x = AddPositions()(layers.Reshape((16, WIDTH))(x))
    for _ in range(BLOCKS):
        h = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(h, h)
        h = layers.LayerNormalization()(x)
        x = x + layers.Dense(WIDTH)(layers.Dense(2 * WIDTH, activation="relu")(h))
    x = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x))
    model = tn.Model(images, layers.Dense(10, activation="softmax")(x))

    steps = epochs * math.ceil(0.9 * len(x_train) / BATCH)
    rate = tn.optimizers.schedules.CosineDecay(
        0, steps - steps // 10, warmup_target=0.004, warmup_steps=steps // 10
    )
    optimizer = tn.optimizers.AdamW(rate, weight_decay=0.05, beta_2=0.99)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x_train[..., None], y_train, BATCH, epochs=epochs, validation_split=0.1)

    _, accuracy = model.evaluate(x_test[..., None], y_test)
    print(f"Test accuracy: {accuracy:.2%}")
    return accuracy


if __name__ == "__main__":
    main()
