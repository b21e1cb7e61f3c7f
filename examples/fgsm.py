"""The fast gradient sign method fools a classifier by moving each pixel a little, in the direction
that raises the loss. Training on such images is a defence against this one-step attack."""

import matplotlib.pyplot as plt
import numpy as np

import tinynet as tn
from tinynet import Tensor, layers, ops

EPSILON, BATCH = 0.1, 100  # pixels go from 0 to 1


def loss(images: Tensor, labels: np.ndarray, model: tn.Model) -> Tensor:
    return ops.sparse_categorical_crossentropy(labels, model(images), from_logits=True).mean()


def attack(images: np.ndarray, labels: np.ndarray, model: tn.Model) -> Tensor:
    slope = tn.grad(loss)(images, labels, model)  # by the pixels, not by the weights
    return ops.clip(images + EPSILON * ops.sign(slope), 0, 1).detach()


def train(x: np.ndarray, y: np.ndarray, steps: int, is_attacked: bool) -> tn.Model:
    hidden = layers.Dense(256, activation="relu")
    model = tn.Sequential([tn.Input((28, 28)), layers.Flatten(), hidden, layers.Dense(10)])
    optimizer = tn.optimizers.Adam(tn.optimizers.schedules.CosineDecay(0.003, steps))

    @tn.jit
    def step(images: np.ndarray, labels: np.ndarray) -> None:
        seen = attack(images, labels, model) if is_attacked else Tensor(images)
        optimizer.apply(tn.gradients(loss(seen, labels, model), model.weights), model.weights)

    for rows in np.random.default_rng(0).integers(len(x), size=(steps, BATCH)):
        step(x[rows], y[rows])
    return model


def main(steps: int = 3000) -> dict[str, list[float]]:
    tn.utils.set_random_seed(0)
    (x, y), (x_test, y_test) = tn.datasets.mnist.load_data()
    x, x_test = x / np.float32(255), x_test / np.float32(255)
    noisy = ops.clip(x_test + EPSILON * ops.sign(tn.random.normal(x_test.shape)), 0, 1).numpy()

    accuracies, rows = {}, [x_test[:12]]
    for name in ["Plain", "Defended"]:
        model = train(x, y, steps, is_attacked=name == "Defended")
        attacked = attack(x_test, y_test, model).numpy()
        guesses = [model.predict(each, verbose=0).argmax(1) for each in (x_test, noisy, attacked)]
        accuracies[name] = [np.mean(each == y_test) for each in guesses]
        print("{}: clean {:.1%}, random signs {:.1%}, FGSM {:.1%}".format(name, *accuracies[name]))
        print("  It reads", y_test[:12], "under attack as", guesses[2][:12])
        rows.append(attacked[:12])
    plt.imsave("fgsm.png", np.vstack([np.concatenate(row, 1) for row in rows]), cmap="gray")
    print("Those digits, above their attacks on each model: fgsm.png")
    return accuracies


if __name__ == "__main__":
    main()
