"""Newton's method fits a logistic regression that tells 4 from 9. Near the minimum, each step
doubles the number of right decimals; gradient descent is far behind after a thousand."""

import numpy as np

import tinynet as tn
from tinynet import Tensor, ops

PENALTY = 1e-4


def fours_and_nines(images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of 14 x 14 pixels and a 1 for the bias, in float64; and signs, +1 for a nine."""
    kept = np.isin(labels, [4, 9])
    pixels = images[kept].reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196) / 255
    return np.c_[pixels, np.ones(len(pixels))], np.where(labels[kept] == 9, 1.0, -1.0)


def main(descent_steps: int = 1000) -> tuple[float, float]:
    (x, signs), (x_test, test_signs) = (fours_and_nines(*s) for s in tn.datasets.mnist.load_data())

    def loss(w: Tensor) -> Tensor:
        return ops.softplus(-signs * (x @ w)).mean() + PENALTY / 2 * (w * w).sum()

    gradient, hessian = tn.grad(loss), tn.hessian(loss)

    def report(name: str, w: np.ndarray) -> float:
        length = float(np.linalg.norm(gradient(w).numpy()))
        print(f"{name}: loss {loss(Tensor(w)):.9f}, gradient's length {length:.0e}")
        return length

    w = np.zeros(x.shape[1])
    for _ in range(descent_steps):
        w = w - gradient(w).numpy()
    report(f"Gradient descent, step {descent_steps}", w)

    w = np.zeros(x.shape[1])
    for i in range(1, 10):
        w = w - np.linalg.solve(hessian(w).numpy(), gradient(w).numpy())
        length = report(f"Newton, step {i}", w)
    accuracy = np.mean(np.sign(x_test @ w) == test_signs)
    print(f"Test accuracy: {accuracy:.2%}")
    return length, accuracy


if __name__ == "__main__":
    main()
