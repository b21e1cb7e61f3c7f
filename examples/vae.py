"""A conditional variational autoencoder. The label says which digit, and the code says how it is
written, so decoding a random code draws a new one."""

import numpy as np
from judging import batches, judge

import tinynet as tn
from tinynet import Tensor, layers, ops

CODE = 10


def network(inputs: int, outputs: int) -> tn.Model:
    hidden = [layers.Dense(400, activation="relu") for _ in range(2)]
    return tn.Sequential([tn.Input((inputs + 10,)), *hidden, layers.Dense(outputs)])


def join(x: Tensor | np.ndarray, labels: np.ndarray) -> Tensor:
    return ops.concatenate([x, 4 * labels], 1)  # the factor makes the label stand out


def main(steps: int = 6000) -> tuple[float, float]:
    tn.utils.set_random_seed(0)
    encoder, decoder = network(784, 2 * CODE), network(CODE, 784)
    weights = encoder.weights + decoder.weights
    optimizer = tn.optimizers.Adam(tn.optimizers.schedules.CosineDecay(0.002, steps))

    @tn.jit
    def step(images: np.ndarray, labels: np.ndarray) -> tuple[Tensor, Tensor]:
        mean, log_variance = ops.split(encoder(join(images, labels)), 2, 1)
        # The noise is an input, so the gradient passes through the draw to its mean and variance.
        code = mean + ops.exp(log_variance / 2) * tn.random.normal(mean.shape)
        logits = decoder(join(code, labels))
        error = ops.binary_crossentropy(images, logits, from_logits=True).sum(1).mean()
        divergence = (mean**2 + ops.exp(log_variance) - log_variance - 1).sum(1).mean() / 2
        optimizer.apply(tn.gradients(error + divergence, weights), weights)
        return error, divergence

    for i, batch in enumerate(batches(steps)):
        error, divergence = step(*batch)
        if i % 1000 == 0:
            print(f"Step {i}: reconstruction {error:.1f}, KL from N(0, 1) {divergence:.1f}")

    def draw(labels: np.ndarray) -> Tensor:
        code = tn.random.normal((len(labels), CODE))
        return ops.sigmoid(decoder(join(code, labels)))

    return judge(draw, "vae.png")


if __name__ == "__main__":
    main()
