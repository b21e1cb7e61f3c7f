"""Gradients without layers: one neuron, higher derivatives, and a hand-written training loop."""

import numpy as np

import tinynet as tn

# One neuron. By the chain rule, dy/dw = (1 - y**2) * x.
x, w = tn.Tensor(2.0), tn.Tensor(-0.3, requires_grad=True)
y = tn.ops.tanh(w * x + 1)
y.backward()
print(f"dy/dw: engine {w.grad:.6f}, by hand {(1 - y**2) * x:.6f}")

# A gradient is a function like any other, so it has a gradient too.
second = tn.grad(tn.grad(tn.ops.sin))
print(f"sin''(1): engine {second(1.0):.6f}, by hand {-np.sin(1):.6f}")

# XOR, with two matrices and gradient descent.
inputs, targets = tn.Tensor([[-1, -1], [-1, 1], [1, -1], [1, 1]]), tn.Tensor([0, 1, 1, 0])
rng = np.random.default_rng(0)
weights = [tn.Tensor(rng.normal(size=shape), requires_grad=True) for shape in [(2, 8), (8,), (8,)]]
hidden_kernel, hidden_bias, output_kernel = weights
optimizer = tn.optimizers.SGD(learning_rate=0.1)


@tn.jit  # the same results, sooner: the step's ops and their gradients become a few loops
def step():
    outputs = tn.ops.tanh(inputs @ hidden_kernel + hidden_bias) @ output_kernel
    loss = ((outputs - targets) ** 2).mean()
    optimizer.apply(tn.gradients(loss, weights), weights)
    return outputs


for _ in range(300):
    outputs = step()
print("XOR:", (outputs > 0.5).numpy().astype(int))
