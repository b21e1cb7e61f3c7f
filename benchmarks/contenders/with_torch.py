"""PyTorch, with a hand-written loop over data that is already on the device."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from contenders.torch_model import translate
from measure import Clock
from torch.nn import functional
from workloads import Workload

OPTIMIZERS = {
    "sgd": lambda weights, gpu: torch.optim.SGD(weights, 0.01, fused=True),
    "adam": lambda weights, gpu: torch.optim.Adam(weights, eps=1e-7, fused=True, capturable=gpu),
    "rmsprop": lambda weights, gpu: torch.optim.RMSprop(
        weights, 0.001, alpha=0.9, eps=1e-7, foreach=True, capturable=gpu
    ),
}
Step = Callable[[torch.Tensor], None]


def use_precision(setting: list[str]) -> None:
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = "tf32" in setting


def run(task: str, workload: Workload, device: str, setting: list[str], clock: Clock) -> None:
    torch.manual_seed(0)
    use_precision(setting)
    place = "cuda" if device == "gpu" else "cpu"
    classifies = bool(workload.metrics)

    x = torch.from_numpy(np.asarray(workload.x, np.float32)).to(place)
    y = torch.from_numpy(workload.y.argmax(-1) if classifies else workload.y).to(place)
    model = translate(workload.blueprint(), "channels_last" in setting).to(place)
    if x.ndim == 4:
        layout = torch.channels_last if "channels_last" in setting else torch.contiguous_format
        x, model = x.movedim(-1, 1).clone(memory_format=layout), model.to(memory_format=layout)
    optimizer = OPTIMIZERS[workload.optimizer](model.parameters(), "graphs" in setting)
    totals = torch.zeros(2, device=place)

    def score(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs, targets = model(x[rows]), y[rows]
        if classifies:
            loss = functional.cross_entropy(outputs, targets)
            hits = (outputs.argmax(1) == targets).sum()
        else:
            loss, hits = functional.mse_loss(outputs, targets.movedim(-1, 1)), totals[1] * 0
        return loss, torch.stack([loss.detach() * len(rows), hits])

    update = optimizer.step
    if "compiled" in setting:
        score = torch.compile(score, dynamic=False)
        update = torch.compile(update) if workload.optimizer == "rmsprop" else update  # not fused

    def train(rows: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss, sums = score(rows)
        loss.backward()
        update()
        totals.add_(sums.detach())

    @torch.no_grad()
    def test(rows: torch.Tensor) -> None:
        totals.add_(score(rows)[1])

    def epoch(step: Step, order: torch.Tensor, prefix: str) -> dict[str, float]:
        totals.zero_()
        for rows in order.split(workload.batch_size):
            step(rows)
        return dict(zip((f"{prefix}loss", f"{prefix}accuracy"), (totals / len(order)).tolist()))

    if task not in ("fit", "loop"):
        model.eval()
        forward = torch.compile(model, dynamic=False) if "compiled" in setting else model
        with torch.inference_mode():
            if task == "evaluate":
                return clock.repeat(lambda: epoch(test, torch.arange(len(x)), ""))
            parts = x.split(workload.batch_size)
            return clock.repeat(lambda: [forward(part).softmax(1).numpy() for part in parts])
    if "graphs" in setting:
        train, test = replayed(train), replayed(test)
    held_out = torch.arange(workload.training_rows, len(x), device=place)
    while True:
        model.train()
        logs = epoch(train, torch.randperm(workload.training_rows, device=place), "")
        if len(held_out):
            model.eval()
            logs |= epoch(test, held_out, "val_")
        if clock.epoch_ended(logs):
            return


def replayed(step: Step) -> Step:
    """The whole step as a CUDA graph, one for each batch size."""

    @functools.cache
    def capture(size: int) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
        rows, graph = torch.arange(size, device="cuda"), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step(rows)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            step(rows)
        return graph, rows

    def replay(rows: torch.Tensor) -> None:
        graph, fixed_rows = capture(len(rows))
        fixed_rows.copy_(rows)
        graph.replay()

    return replay
