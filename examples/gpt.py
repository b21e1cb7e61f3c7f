"""A GPT, written by hand, learns Shakespeare a character at a time: python gpt.py [TEXT_FILE]

With no file, it downloads 1 MB of his plays.
"""

import sys
from pathlib import Path

import numpy as np

import tinynet as tn
from tinynet import Tensor, ops
from tinynet.datasets.download import cache_of

URL = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
CACHE = cache_of("shakespeare")
BLOCKS, HEADS, WIDTH, CONTEXT, BATCH, STEPS = 2, 4, 96, 64, 16, 600

# Added to the attention scores, this hides the future and tells the order (ALiBi): the further
# back a character is, the lower it scores. Each head has its own slope.
distance = np.arange(CONTEXT)[:, None] - np.arange(CONTEXT)
slopes = 2 * 0.4 ** np.arange(HEADS)[:, None, None]
BIAS = np.where(distance >= 0, -slopes * distance, -np.inf).astype("float32")


def matrix(rows: int, columns: int, deviation: float) -> Tensor:
    return Tensor(tn.random.normal((rows, columns), stddev=deviation), requires_grad=True)


def rms_norm(x: Tensor) -> Tensor:
    return x * ops.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


class Block:
    def __init__(self) -> None:
        self.query, self.key, self.value = (matrix(WIDTH, WIDTH, WIDTH**-0.5) for _ in range(3))
        self.up = matrix(WIDTH, 4 * WIDTH, WIDTH**-0.5)
        # These start at zero, so a new block changes nothing.
        self.out, self.down = matrix(WIDTH, WIDTH, 0), matrix(4 * WIDTH, WIDTH, 0)

    def attend(self, x: Tensor) -> Tensor:
        batch, time, _ = x.shape
        q, k, v = (  # each (batch, heads, time, width / heads)
            (x @ w).reshape(batch, time, HEADS, -1).transpose(1, 2)
            for w in (self.query, self.key, self.value)
        )
        scores = q @ k.mT * (WIDTH / HEADS) ** -0.5 + BIAS[:, :time, :time]
        return (ops.softmax(scores) @ v).transpose(1, 2).reshape(x.shape) @ self.out

    def __call__(self, x: Tensor) -> Tensor:
        x = x + self.attend(rms_norm(x))
        return x + ops.relu(rms_norm(x) @ self.up) ** 2 @ self.down


class GPT:
    def __init__(self, letters: int) -> None:
        self.table, self.head = matrix(letters, WIDTH, 1), matrix(WIDTH, letters, 0)
        self.blocks = [Block() for _ in range(BLOCKS)]

    def __call__(self, tokens: np.ndarray) -> Tensor:
        """(batch, time) -> (batch, time, letters): scores for the character after each."""
        x = self.table[tokens]
        for block in self.blocks:
            x = block(x)
        return rms_norm(x) @ self.head

    def loss(self, windows: np.ndarray) -> Tensor:
        scores = self(windows[:, :-1])
        return ops.sparse_categorical_crossentropy(windows[:, 1:], scores, from_logits=True).mean()


def orthogonalize(g: Tensor) -> Tensor:
    """Brings the singular values of g near 1, by three Newton-Schulz steps."""
    if g.shape[0] > g.shape[1]:
        return orthogonalize(g.T).T
    g = g * ops.rsqrt((g * g).sum() + 1e-12)
    for _ in range(3):
        square = g @ g.T
        g = 3.4445 * g + (2.0315 * square @ square - 4.775 * square) @ g
    return g


def windows_of(tokens: np.ndarray) -> np.ndarray:
    """Rows of CONTEXT + 1 tokens. Each starts on the last token of the row before."""
    return np.lib.stride_tricks.sliding_window_view(tokens, CONTEXT + 1)[::CONTEXT]


def train(tokens: np.ndarray, letters: int, seed: int = 0, steps: int = STEPS) -> GPT:
    """The blocks learn by Muon, which is momentum made orthogonal, and the two ends by Adam."""
    tn.utils.set_random_seed(seed)
    model, adam = GPT(letters), tn.optimizers.Adam(beta_1=0.8, beta_2=0.95)
    ends = [model.table, model.head]
    velocity = {w: ops.zeros_like(w) for block in model.blocks for w in vars(block).values()}

    @tn.jit
    def step(windows: np.ndarray, rate: float) -> Tensor:
        loss = model.loss(windows)
        grads = tn.gradients(loss, [*ends, *velocity])
        with tn.no_grad():
            for w, g in zip(velocity, grads[2:]):
                velocity[w] = 0.9 * velocity[w] + g
                widening = max(1, w.shape[1] / w.shape[0]) ** 0.5
                w -= rate * widening * orthogonalize(g + 0.9 * velocity[w])
        adam.apply(grads[:2], ends)
        return loss

    windows = np.random.default_rng(seed).permutation(windows_of(tokens))
    for i in range(steps):
        adam.learning_rate = rate = 0.025 * min(1, (1 - i / steps) / 0.6)  # level, then down to 0
        loss = step(windows.take(range(i * BATCH, (i + 1) * BATCH), 0, mode="wrap"), rate)
        if i % 100 == 0:
            print(f"Step {i}: loss {loss:.3f}")
    return model


def evaluate(model: GPT, tokens: np.ndarray) -> float:
    """The mean loss over every position of every window."""
    windows = windows_of(tokens)
    with tn.no_grad():
        batches = (windows[i : i + BATCH] for i in range(0, len(windows), BATCH))
        return sum(model.loss(batch).item() * len(batch) for batch in batches) / len(windows)


def sample(model: GPT, tokens: list[int], length: int, temperature: float = 0.7) -> list[int]:
    with tn.no_grad():
        for _ in range(length):
            scores = model(np.array([tokens[-CONTEXT:]]))[:, -1] / temperature
            tokens = [*tokens, tn.random.categorical(scores, 1).item()]
    return tokens


def read(path: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The alphabet; and the first nine tenths and the last tenth, as indices into it."""
    path = path or tn.utils.get_file(
        "shakespeare.txt", URL, file_hash=SHA256, cache_dir=CACHE, cache_subdir=""
    )
    text = Path(path).read_text("utf-8-sig")
    if len(text) <= 10 * CONTEXT:
        sys.exit(f"{path} is too short: it needs more than {10 * CONTEXT} characters.")
    alphabet, tokens = np.unique(list(text), return_inverse=True)
    return alphabet, tokens[: len(text) * 9 // 10], tokens[len(text) * 9 // 10 :]


def main(path: str | None = None, steps: int = STEPS, length: int = 500) -> float:
    alphabet, training, validation = read(path)
    model = train(training, len(alphabet), steps=steps)
    loss = evaluate(model, validation)
    print(f"Validation loss: {loss:.3f}\n")
    print("".join(alphabet[sample(model, [training[0]], length)]))
    return loss


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)
