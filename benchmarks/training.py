"""Times a training step of a small Llama and a small ResNet: eager, under Inductor and under eqsat.

    python benchmarks/training.py [llama] [resnet] [--threads N] [--small]

A step is the forward pass with its loss, the backward pass and the optimizer, and all three are
compiled. The losses, parameters and buffers of the first steps are checked against eager's in
float64, so the table shows how far eager's own rounding takes it too. The time of those steps is
mostly compilation, and depends on what the compilers' caches hold.
"""

import copy
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from cpu_timing import (
    CORES,
    Call,
    command_line,
    describe_machine,
    in_turns,
    keep_freed_memory,
    print_header,
    print_row,
    restart_without_malloc_caches,
)
from torch import Tensor, nn
from torch.nn import functional

PEERS = ["eager", "inductor", "eqsat"]
CHECKED_STEPS = 3
LOSS_TOLERANCE = 1e-4
# As a share of how far a tensor has moved. Rounding decides on which side of a ReLU an activation
# near 0 is, and that moves the ResNet's updates by about 1e-2 under any peer.
STATE_TOLERANCE = 2e-2


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        linear, hidden = partial(nn.Linear, bias=False), width * 11 // 4
        self.head_size = width // heads
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.q, self.out = linear(width, width), linear(width, width)
        self.k, self.v = linear(width, width // 2), linear(width, width // 2)
        self.gate, self.up = linear(width, hidden), linear(width, hidden)
        self.down = linear(hidden, width)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def heads(y: Tensor) -> Tensor:
            return y.view(*y.shape[:2], -1, self.head_size).transpose(1, 2)

        def rotated(y: Tensor) -> Tensor:
            half = self.head_size // 2
            return y * cos + torch.cat([-y[..., half:], y[..., :half]], -1) * sin

        h = self.attention_norm(x)
        q, k, v = rotated(heads(self.q(h))), rotated(heads(self.k(h))), heads(self.v(h))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    """It gives the loss of predicting each next token."""

    def __init__(self, vocabulary: int, tokens: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(vocabulary, width), nn.RMSNorm(width, 1e-5)
        self.layers = nn.ModuleList(DecoderLayer(width, heads) for _ in range(layers))
        self.head = nn.Linear(width, vocabulary, bias=False)
        frequencies = 1e4 ** -torch.arange(0, 1, 2 * heads / width)
        angles = torch.outer(torch.arange(tokens), frequencies).repeat(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, self.cos, self.sin)
        return functional.cross_entropy(self.head(self.norm(x)).flatten(0, 1), targets.flatten())


def normed_convolution(channels: int, filters: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        stride = filters // channels
        self.first = normed_convolution(channels, filters, 3, stride)
        self.second = normed_convolution(filters, filters, 3)
        self.skip = normed_convolution(channels, filters, 1, 2) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.skip(x)).relu()


class ResNet(nn.Module):
    """ResNet-18's stem and blocks, narrower. It gives the loss of classifying the images."""

    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            normed_convolution(3, widths[0], 7, 2),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
            *map(ResidualBlock, [widths[0], *widths], widths),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(widths[-1], classes),
        )

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.layers(images), labels)


class Workload(NamedTuple):
    model: nn.Module
    optimizer: Callable[[Iterable[Tensor]], torch.optim.Optimizer]
    batch: tuple[Tensor, Tensor]


def llama(is_small: bool) -> Workload:
    vocabulary, tokens, width, layers = (64, 16, 32, 1) if is_small else (4096, 128, 256, 4)
    text = torch.randint(vocabulary, (4, tokens + 1))
    return Workload(
        Llama(vocabulary, tokens, width, layers, heads=4),
        partial(torch.optim.AdamW, lr=1e-3, foreach=True),
        (text[:, :-1].contiguous(), text[:, 1:].contiguous()),
    )


def resnet(is_small: bool) -> Workload:
    images, side, widths = (4, 16, [8]) if is_small else (16, 96, [32, 32, 64, 64, 128, 128])
    return Workload(
        ResNet(widths, classes=10),
        partial(torch.optim.SGD, lr=1e-2, momentum=0.9, weight_decay=1e-4, foreach=True),
        (torch.randn(images, 3, side, side), torch.randint(10, (images,))),
    )


def in_float64(workload: Workload) -> Workload:
    inputs, targets = workload.batch
    batch = inputs.double() if inputs.is_floating_point() else inputs, targets
    return Workload(copy.deepcopy(workload.model).double(), workload.optimizer, batch)


WORKLOADS = {"llama": llama, "resnet": resnet}


class Trainer:
    """Trains a copy of the model."""

    def __init__(self, workload: Workload, peer: str, options: dict[str, Any]) -> None:
        self.model, self._batch = copy.deepcopy(workload.model), workload.batch
        self._optimizer = workload.optimizer(self.model.parameters())
        self._loss, self._update = self.model, self._optimizer.step
        if peer != "eager":
            own = options if peer == "eqsat" else None
            compiled = partial(torch.compile, backend=peer, options=own, dynamic=False)
            self._loss, self._update = compiled(self._loss, fullgraph=True), compiled(self._update)

    def step(self) -> Tensor:
        self._optimizer.zero_grad()
        loss = self._loss(*self._batch)
        loss.backward()
        self._update()
        return loss.detach()


class Outcome(NamedTuple):
    losses: Tensor
    changes: list[Tensor]  # Of each parameter and buffer.
    seconds: float


def first_steps(trainer: Trainer) -> Outcome:
    before, start = copy.deepcopy(trainer.model.state_dict()), time.perf_counter()
    losses = torch.stack([trainer.step() for _ in range(CHECKED_STEPS)])
    seconds, after = time.perf_counter() - start, trainer.model.state_dict()
    return Outcome(losses, [(after[name] - before[name]).double() for name in before], seconds)


def errors(got: Outcome, want: Outcome) -> tuple[float, float]:
    """The worst of the losses, and the worst of the parameters and buffers. NaN stays NaN."""
    pairs = zip(got.changes, want.changes, strict=True)
    shares = torch.stack([(a - b).norm() / (b.norm() or 1) for a, b in pairs])
    return float((got.losses / want.losses - 1).abs().max()), float(shares.max())


def cpu_time_in_turns(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    """Median microseconds of this thread, which other work on the machine disturbs less."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.thread_time()
            call()
            times[name].append((time.thread_time() - start) * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}


def measure(name: str, given: Any) -> bool:
    """Prints a row for each peer, and says whether eqsat matched eager."""
    torch.compiler.reset()
    torch.manual_seed(0)
    workload = WORKLOADS[name](given.small)
    options = {"backend": given.backend, "threads": given.threads}
    trainers = {peer: Trainer(workload, peer, options) for peer in PEERS}
    outcomes = {peer: first_steps(trainer) for peer, trainer in trainers.items()}
    exact = first_steps(Trainer(in_float64(workload), "eager", {}))
    steps = {peer: trainer.step for peer, trainer in trainers.items()}
    if given.threads == 1:
        us = cpu_time_in_turns(steps, 3 * given.rounds)
    else:
        us = in_turns(steps, given.rounds, seconds=0.05 if given.small else 0.8)
    for peer, outcome in outcomes.items():
        figures = f"{us[peer] / 1e3:.1f}", f"{us['inductor'] / us[peer]:.3f}x"
        shares = (f"{error:.1e}" for error in errors(outcome, exact))
        print_row(name, peer, *figures, f"{outcome.seconds:.1f}", *shares)
    loss_error, state_error = errors(outcomes["eqsat"], exact)
    return loss_error <= LOSS_TOLERANCE and state_error <= STATE_TOLERANCE


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help="llama, resnet (default: both)")
    parser.add_argument(
        "--threads",
        type=int,
        default=len(CORES),
        help="with 1, CPU time is measured, not wall time",
    )
    parser.add_argument("--rounds", type=int, default=11, help="the turns that each peer gets")
    given = parser.parse_intermixed_args()
    if unknown := set(given.names) - WORKLOADS.keys():
        parser.error(f"no model is named {min(unknown)!r}; choose from {', '.join(WORKLOADS)}")
    restart_without_malloc_caches()
    keep_freed_memory()
    torch.set_num_threads(given.threads)
    print(f"{describe_machine()}; {given.threads} threads")
    timings = ["Step, ms", "Over Inductor", f"First {CHECKED_STEPS} steps, s"]
    print_header(["Model", "Peer", *timings, "Error of the losses", "Error of the updates"])
    if wrong := [name for name in given.names or WORKLOADS if not measure(name, given)]:
        sys.exit(f"error: eqsat does not match eager on {', '.join(wrong)}")


if __name__ == "__main__":
    main()
