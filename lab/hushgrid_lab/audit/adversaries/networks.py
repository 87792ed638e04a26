"""The paper's CNN, GRU and CNN-LSTM, each estimating every appliance at every window."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from hushgrid_lab.audit.adversaries.features import excess_w, usual_w
from hushgrid_lab.audit.adversaries.interface import Examples, Guess, Guesser, Seen, Windows
from hushgrid_lab.audit.data import Watts


class Shape(NamedTuple):
    units: int
    layers: int  # Bidirectional, so each is two of the paper's Table 1.
    dropout: float
    batch: int
    rate: float
    epochs: float
    steps: float  # Training ends at whichever limit comes first.


# The paper's learning rate of 0.05 is fifty times Adam's usual one, and is not kept.
SHAPES = {
    "small": Shape(32, 1, 0.0, 32, 0.012, 40, 500),
    "paper": Shape(512, 2, 0.5, 128, 0.001, 100, math.inf),
}
_CROP = 96  # Windows in a training sequence.
_POOL = 3
_CHECKS, _PATIENCE = 10, 3
_GUESS_CELLS = 1 << 21  # Windows × units in one pass, which bounds memory.


class Model(nn.Module):  # type: ignore[misc]
    """Convolutions, then a body that reaches further in time, then a dense layer."""

    def __init__(self, kind: str, shape: Shape, inputs: int, outputs: int) -> None:
        super().__init__()
        units, self.kind = shape.units, kind

        def convolution(inputs: int, outputs: int, size: int, dilation: int = 1) -> Any:
            reach = (size - 1) * dilation
            pad = nn.ZeroPad1d((reach // 2, reach - reach // 2))
            layer = nn.Conv1d(inputs, outputs, size, dilation=dilation)
            return nn.Sequential(pad, layer, nn.BatchNorm1d(outputs), nn.ReLU())

        if kind == "gru":
            self.front = convolution(inputs, 32, 5)
        else:
            self.front = nn.Sequential(convolution(inputs, 16, 4), convolution(16, 32, 4))
        if kind == "cnn":
            self.widen = nn.Conv1d(32, units, 1)
            self.body = nn.ModuleList(convolution(units, units, 3, d) for d in (1, 3, 9, 27))
        else:
            recurrent = nn.GRU if kind == "gru" else nn.LSTM
            self.body = recurrent(32, units, shape.layers, batch_first=True, bidirectional=True)
        reached = units if kind == "cnn" else 2 * units
        self.head = nn.Sequential(
            nn.Dropout(shape.dropout),
            nn.Linear(32 + reached, 64),
            nn.ReLU(),
            nn.Linear(64, outputs),
        )

    def forward(self, inputs: Any) -> Any:
        """Map batch × windows × inputs to batch × windows × outputs."""
        near = self.front(inputs.transpose(1, 2))
        if self.kind == "cnn":
            far = self.widen(near)
            for layer in self.body:
                far = far + layer(far)
            far = far.transpose(1, 2)
        elif self.kind == "gru":
            far = self.body(near.transpose(1, 2))[0]
        else:
            pooled = functional.max_pool1d(near, _POOL, ceil_mode=True).transpose(1, 2)
            far = self.body(pooled)[0].repeat_interleave(_POOL, dim=1)[:, : inputs.shape[1]]
        return self.head(torch.cat([near.transpose(1, 2), far], dim=2))


class _Encoding:
    """Scales that are fixed by the training examples, and the arrays that a network takes."""

    def __init__(self, examples: Examples) -> None:
        self._usual_w = usual_w(examples.seen)
        self._spread_w = float((examples.seen.power_w - self._usual_w).std()) + 1
        on, known = (
            np.einsum("rwa->a", flags, dtype=float)
            for flags in (examples.on, np.isfinite(examples.power_w))
        )
        self.duty = (on + 1) / (known + 2)
        total_w = np.einsum("rwa->a", np.fmax(examples.power_w, 0), dtype=float)
        self.on_w = (total_w / (on + 1) + 1).astype(np.float32)

    def inputs(self, seen: Seen) -> Watts:
        excess = excess_w(seen) / np.float32(self._spread_w)
        step = np.diff(seen.power_w, prepend=seen.power_w[:, :1]) / np.float32(self._spread_w)
        unusual = (seen.power_w - self._usual_w) / np.float32(self._spread_w)
        series = np.stack(
            [unusual, excess, np.arcsinh(30 * excess) / 2, step, np.arcsinh(30 * step)], 2
        )
        rows, columns = np.divmod(np.arange(step.size).reshape(step.shape), step.shape[1])
        return np.concatenate([series.clip(-12, 12), seen.clock((rows, columns))], axis=2)


@dataclass(frozen=True)
class Network:
    """An adversary. `steps` shortens training; a GPU is used if torch finds one."""

    kind: str
    size: str = "small"
    steps: int | None = None

    def __call__(self, examples: Examples, check: Examples, rng: np.random.Generator) -> Guesser:
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        shape, encoding = SHAPES[self.size], _Encoding(examples)
        appliances = len(encoding.duty)
        crop = min(_CROP, examples.on.shape[1])

        def tensor(values: Any) -> Any:
            return torch.as_tensor(values, dtype=torch.float32, device=device)

        def batches(source: Examples, size: int) -> Any:
            """Yield random crops, half of them around a running appliance or a heavy load."""
            inputs, (height, width, _) = encoding.inputs(source.seen), source.on.shape
            events = [
                found for a in range(appliances) if len(found := np.flatnonzero(source.on[..., a]))
            ]
            events += [np.flatnonzero(inputs[..., 1] > 1)] * (3 * bool((inputs[..., 1] > 1).any()))
            while True:
                flat = rng.integers(height * width, size=size)
                for i in range(size // 2 if events and width > 4 * crop else 0):
                    found = events[rng.integers(len(events))]
                    flat[i] = found[rng.integers(len(found))]
                first = np.clip(flat % width - rng.integers(crop, size=size), 0, width - crop)
                at = flat[:, None] // width, first[:, None] + np.arange(crop)
                yield (
                    tensor(inputs[at]),
                    tensor(source.on[at]),
                    tensor(source.power_w[at] / encoding.on_w),
                )

        # Rare appliances count for more, since each has an equal say in the mean score.
        weight = np.maximum(encoding.duty, 0.003) ** -0.5
        weight, odds = tensor(weight / weight.mean()), tensor(encoding.duty).logit()

        def outputs(inputs: Any) -> tuple[Any, Any]:
            logit, level = model(inputs).chunk(2, dim=2)
            logit = logit + odds
            return logit, logit.sigmoid() * (1 + level)

        def loss(inputs: Any, on: Any, power: Any) -> Any:
            logit, guessed = outputs(inputs)
            wrong = functional.binary_cross_entropy_with_logits(logit, on, reduction="none")
            wrong = wrong + (guessed - power.nan_to_num()).square()
            return (wrong * weight * (power == power)).mean()

        epoch = examples.on[..., 0].size / (crop * shape.batch)
        steps = self.steps or max(int(min(shape.steps, shape.epochs * epoch)), 10 * _CHECKS)
        lessons, tests = batches(examples, shape.batch), batches(check, shape.batch)
        exam = [next(tests) for _ in range(min(8, steps))]
        with torch.random.fork_rng(), _threads(shape):
            torch.manual_seed(rng.integers(1 << 62))
            model = Model(self.kind, shape, exam[0][0].shape[2], 2 * appliances).to(device)
            _fit(model, loss, lessons, exam, steps, shape.rate)

        @_threads(shape)
        def guess(seen: Seen, windows: Windows) -> Guess:
            inputs = encoding.inputs(seen)
            height = max(_GUESS_CELLS // (shape.units * inputs.shape[1]), 1)
            answer = np.empty((2, len(windows[0]), appliances), np.float32)
            for first in range(0, len(inputs), height):
                both = torch.stack(outputs(tensor(inputs[first : first + height]))).cpu().numpy()
                asked = np.flatnonzero((windows[0] >= first) & (windows[0] < first + height))
                answer[:, asked] = both[:, windows[0][asked] - first, windows[1][asked]]
            return Guess(answer[0], answer[1] * encoding.on_w)

        return guess


@contextmanager
def _threads(shape: Shape) -> Iterator[None]:
    """Small networks gain little from threads, which spin on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if shape == SHAPES["small"] else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _fit(model: Any, loss: Any, lessons: Any, exam: list[Any], steps: int, rate: float) -> None:
    """Train with Adam, and keep the weights that did best in the exam."""
    optimiser = torch.optim.Adam(model.parameters(), rate, fused=True)
    best, best_weights, since_best = math.inf, None, 0
    for step in range(1, steps + 1):
        optimiser.param_groups[0]["lr"] = rate * min(1, step / 10, 2.5 * (1 - step / (steps + 1)))
        optimiser.zero_grad()
        loss(*next(lessons)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()
        if step % max(steps // _CHECKS, 1) and step < steps:
            continue
        with torch.no_grad():
            model.eval()
            marks = sum(loss(*batch).item() for batch in exam)
            model.train()
        since_best += 1
        if marks < best:
            best, best_weights, since_best = marks, copy.deepcopy(model.state_dict()), 0
        if since_best >= _PATIENCE:
            break
    model.load_state_dict(best_weights)
    model.eval().requires_grad_(False)
