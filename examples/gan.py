"""A conditional GAN. A generator draws the digit that it is asked for, and learns only from a
discriminator that tries to tell its drawings from real ones."""

import numpy as np
from judging import batches, judge

import tinynet as tn
from tinynet import Tensor, layers, ops

NOISE = 32


def main(steps: int = 12000) -> tuple[float, float]:
    tn.utils.set_random_seed(0)
    generator = tn.Sequential(
        [
            tn.Input((NOISE + 10,)),
            layers.Dense(128, activation="relu"),
            layers.Dense(7 * 7 * 16, activation="relu"),
            layers.Reshape((7, 7, 16)),
            layers.Conv2DTranspose(16, 4, strides=2, padding="same", activation="relu"),
            layers.Conv2DTranspose(1, 4, strides=2, padding="same", activation="sigmoid"),
            layers.Flatten(),
        ]
    )
    hidden = [layers.Dense(256, activation="leaky_relu") for _ in range(2)]
    discriminator = tn.Sequential([tn.Input((784,)), *hidden, layers.Dense(10)])
    rate = tn.optimizers.schedules.CosineDecay(0.001, steps)
    optimizer = tn.optimizers.Adam(rate, beta_1=0.5)

    def draw(labels: np.ndarray) -> Tensor:
        noise = tn.random.normal((len(labels), NOISE))
        return generator(ops.concatenate([noise, 4 * labels], 1))  # 4, to stand out

    def realness(images: Tensor | np.ndarray, labels: np.ndarray) -> Tensor:
        """The log odds of being real. There is one output a class, and the label picks one."""
        # Noise makes real and drawn digits overlap, so that neither player can win outright.
        noisy = 2 * images - 1 + tn.random.normal(images.shape, stddev=0.2)
        return (discriminator(noisy) * labels).sum(1)

    @tn.jit
    def step(images: np.ndarray, labels: np.ndarray) -> tuple[Tensor, Tensor]:
        real, fake = realness(images, labels), realness(draw(labels), labels)
        # softplus(-z) is -log(sigmoid(z))
        fooled = (ops.softplus(-real) + ops.softplus(fake)).mean()
        caught = ops.softplus(-fake).mean()
        grads = tn.gradients(fooled, discriminator.weights)
        grads += tn.gradients(caught, generator.weights)
        optimizer.apply(grads, discriminator.weights + generator.weights)
        return fooled, caught

    for i, batch in enumerate(batches(steps, 64)):
        fooled, caught = step(*batch)
        if i % 2000 == 0:
            print(f"Step {i}: discriminator's loss {fooled:.2f}, generator's {caught:.2f}")
    return judge(draw, "gan.png")


if __name__ == "__main__":
    main()
