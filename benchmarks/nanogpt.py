"""nanoGPT's recipe for a CPU, from its README and `config/train_shakespeare_char.py`, in PyTorch.

It has no biases and no dropout, and is not compiled, as that README advises for a CPU.
"""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

BLOCKS, HEADS, WIDTH, CONTEXT, BATCH, STEPS = 4, 4, 128, 64, 12, 2000
WARMUP, HIGHEST_RATE, LOWEST_RATE = 100, 1e-3, 1e-4


def linear(inputs: int, outputs: int, deviation: float = 0.02) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=deviation)
    return layer


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        small = 0.02 / math.sqrt(2 * BLOCKS)
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH, bias=False), linear(WIDTH, 3 * WIDTH))
        self.out = linear(WIDTH, WIDTH, small)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH, bias=False),
            linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            linear(4 * WIDTH, WIDTH, small),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (a.unflatten(2, (HEADS, -1)).transpose(1, 2) for a in self.qkv(x).chunk(3, 2))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class NanoGPT(nn.Module):
    def __init__(self, letters: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(letters, WIDTH))  # also the output layer
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        blocks = (Block() for _ in range(BLOCKS))
        self.stack = nn.Sequential(*blocks, nn.LayerNorm(WIDTH, bias=False))

    def loss(self, windows: np.ndarray) -> torch.Tensor:
        tokens = torch.tensor(windows)
        x = functional.embedding(tokens[:, :-1], self.table) + self.positions
        logits = functional.linear(self.stack(x), self.table)
        return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def rate_at(step: int) -> float:
    if step < WARMUP:
        return HIGHEST_RATE * (step + 1) / (WARMUP + 1)
    wave = math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))
    return LOWEST_RATE + (HIGHEST_RATE - LOWEST_RATE) * (1 + wave) / 2


def train(tokens: np.ndarray, letters: int, seed: int) -> NanoGPT:
    torch.manual_seed(seed)
    model, rng = NanoGPT(letters), np.random.default_rng(seed)
    groups = [
        {"params": [w for w in model.parameters() if w.ndim == 2], "weight_decay": 0.1},
        {"params": [w for w in model.parameters() if w.ndim == 1], "weight_decay": 0.0},
    ]
    # nanoGPT fuses AdamW only on a GPU, but that is faster here too.
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    windows = np.lib.stride_tricks.sliding_window_view(tokens, CONTEXT + 1)
    for step in range(STEPS):
        for group in optimizer.param_groups:
            group["lr"] = rate_at(step)
        model.loss(windows[rng.integers(len(windows), size=BATCH)]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
    return model
