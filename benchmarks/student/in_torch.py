"""PyTorch: eager, compiled or in a CUDA graph, with the data already on the device."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from contenders.with_torch import replayed, use_precision
from measure import Clock
from student import parts
from student.ops import EPSILON, Ops
from student.workloads import Workload
from torch import Tensor
from torch.nn import functional


def attention(q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> Tensor:
    by_head = (each.transpose(1, 2) for each in (q, k, v))
    return functional.scaled_dot_product_attention(*by_head, is_causal=is_causal).transpose(1, 2)


# Moving the channels to axis 1 copies nothing: it gives a tensor in the `channels_last` format.
OPS = Ops(
    torch,
    functional,
    gelu=partial(functional.gelu, approximate="tanh"),
    split=torch.chunk,
    conv=lambda x, k, b: functional.conv2d(x.movedim(3, 1), k, b, padding=1).movedim(1, 3),
    max_pool=lambda x, size: functional.max_pool2d(x.movedim(3, 1), size).movedim(1, 3),
    embed=lambda table, x: functional.embedding(x, table),
    cross_entropy=lambda y, logits: functional.cross_entropy(logits.flatten(0, -2), y.flatten()),
    dense=lambda x, kernel, bias: functional.linear(x, kernel.T, bias),
    layer_norm=lambda x, gain, shift: functional.layer_norm(x, gain.shape, gain, shift, EPSILON),
    attention=attention,
)


def as_weight(values: np.ndarray, place: str) -> Tensor:
    w = torch.tensor(values, device=place)
    if w.ndim == 4:
        w = w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return w.requires_grad_()


def update_for(
    rule: parts.Rule, weights: list[Tensor], setting: list[str]
) -> tuple[Callable[[], object], dict[Tensor, dict[str, Tensor]]]:
    """The optimizer's step, and each weight's state."""
    if rule is parts.ADAM:
        options = {"eps": parts.ADAM_EPSILON, "capturable": "graphs" in setting}
        optimizer = torch.optim.Adam(weights, rule.rate, fused=True, **options)
        return optimizer.step, optimizer.state
    if rule is parts.SGD:
        return torch.optim.SGD(weights, rule.rate, fused=True).step, {}
    groups = [(w, *(torch.zeros_like(w) for _ in rule.slots)) for w in weights]

    @torch.no_grad()
    def update() -> None:
        for w, *slots in groups:
            for old, new in zip((w, *slots), rule.formula(OPS, w, w.grad, *slots, rule.rate)):
                old.copy_(new)

    state = {w: dict(zip(rule.slots, slots)) for w, *slots in groups}
    return torch.compile(update) if "compiled" in setting else update, state


def run(workload: Workload, setting: list[str], clock: Clock) -> None:
    use_precision(setting)
    place = setting[0]
    x, y = (torch.from_numpy(each).to(place) for each in workload.data())
    y = y if y.is_floating_point() else y.long()
    layers = [{k: as_weight(w, place) for k, w in own.items()} for own in workload.first_weights()]
    weights = [w for own in layers for w in own.values()]
    update, state = update_for(workload.rule, weights, setting)
    total = torch.zeros((), device=place)
    noise = workload.noise and torch.tensor(workload.noise(workload.batch_size), device=place)

    def objective(x: Tensor, y: Tensor) -> Tensor:
        return workload.objective(OPS, layers, x, y, noise)

    if "compiled" in setting:
        objective = torch.compile(objective, dynamic=False, fullgraph=True)

    def step(rows: Tensor) -> None:
        for w in weights:
            w.grad = None
        loss = objective(x.index_select(0, rows), y.index_select(0, rows))
        loss.backward()
        update()
        total.add_(loss.detach())

    if "graphs" in setting:
        step, first = replayed(step), [w.detach().clone() for w in weights]
        step(torch.arange(workload.batch_size, device=place))
        for w, values in zip(weights, first):  # undo the steps that capturing took
            w.detach().copy_(values)
            for slot in state.get(w, {}).values():
                slot.zero_()

    def epoch() -> float:
        total.zero_()
        for rows in torch.from_numpy(workload.shuffled()).to(place):
            if workload.noise:
                noise.copy_(torch.from_numpy(workload.noise(len(rows))))
            step(rows)
        return total.item() / workload.steps

    clock.train(epoch)
