"""A diffusion model. A network learns to see the digit in a noisy picture; asked again and again,
it turns pure noise into the digit that it is told to draw."""

from itertools import pairwise

import numpy as np
from judging import batches, judge

import tinynet as tn
from tinynet import Tensor, layers, ops

BLOCKS, WIDTH, ROUNDS = 3, 256, 10
FREQUENCIES = np.pi * np.arange(1, 9, dtype="float32")


class Denoiser(tn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = layers.Dense(WIDTH), layers.Dense(784)
        self.hints = [layers.Dense(WIDTH) for _ in range(BLOCKS)]
        self.blocks = [
            tn.Sequential([layers.Dense(WIDTH, activation="silu"), layers.Dense(WIDTH)])
            for _ in range(BLOCKS)
        ]

    def call(self, noisy: Tensor, time: Tensor, labels: Tensor) -> Tensor:
        """The log odds of ink in each pixel of the clean picture."""
        known = ops.concatenate([ops.cos(time * FREQUENCIES), 4 * labels], 1)  # 4, to stand out
        x = self.first(noisy)
        for hint, block in zip(self.hints, self.blocks):
            x = x + block(ops.layer_normalization(x) + hint(known))
        return self.last(x)


def mix(clean: Tensor | np.ndarray, noise: Tensor, time: Tensor | float) -> Tensor:
    """Clean at time 0, and pure noise at time 1."""
    return (1 - time) * clean + time * noise


def main(steps: int = 12000) -> tuple[float, float]:
    tn.utils.set_random_seed(0)
    denoiser = Denoiser()
    optimizer = tn.optimizers.Adam(tn.optimizers.schedules.CosineDecay(0.002, steps), beta_2=0.99)

    @tn.jit
    def step(images: np.ndarray, labels: np.ndarray) -> Tensor:
        time = tn.random.uniform((len(images), 1)).sqrt()  # mostly late, where the task is hard
        logits = denoiser(mix(images, tn.random.normal(images.shape), time), time, labels)
        loss = ops.binary_crossentropy(images, logits, from_logits=True).mean()
        optimizer.apply(tn.gradients(loss, denoiser.weights), denoiser.weights)
        return loss

    for i, batch in enumerate(batches(steps)):
        loss = step(*batch)
        if i % 2000 == 0:
            print(f"Step {i}: loss {loss:.3f}")

    def draw(labels: np.ndarray) -> Tensor:
        """DDIM: split the picture into a guessed digit and noise, and mix them with less noise."""
        x = tn.random.normal((len(labels), 784))
        for time, earlier in pairwise(np.linspace(1, 0, ROUNDS + 1).tolist()):
            guess = denoiser(x, ops.full((len(labels), 1), time), labels).sigmoid()
            x = mix(guess, (x - (1 - time) * guess) / time, earlier)
        return x

    return judge(draw, "diffusion.png")


if __name__ == "__main__":
    main()
