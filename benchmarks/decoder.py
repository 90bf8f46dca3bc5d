"""A small decoder generates tokens under `torch.compile`, while its key-value cache grows.

python benchmarks/decoder.py [--tokens 100] [--prompt 8] [--threads 1] [--cpu-time]

For each way to ask PyTorch for symbolic sizes, it prints which tokens needed a search, and the
median time of a token beside eager PyTorch's. The plan cache starts empty each time.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional

from eqsat import _optimizer, _stored

DEFAULTS = {"tokens": 100, "prompt": 8, "layers": 4, "width": 256, "threads": 1}
HEADS = 4
VOCABULARY = 1000
LONGEST = 2048

Cache = list[tuple[Tensor, Tensor]]  # Each layer's keys and values, by batch, head and position.


class Layer(nn.Module):
    """As in Llama: RMS norms, rotary positions and a gated feed-forward network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(width) for _ in range(2))
        self.qkv, self.out = nn.Linear(width, 3 * width, False), nn.Linear(width, width, False)
        self.up, self.down = nn.Linear(width, 6 * width, False), nn.Linear(3 * width, width, False)

    def forward(
        self, x: Tensor, angles: Tensor, is_later: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        def rotated(y: Tensor) -> Tensor:
            low, high = y.chunk(2, -1)
            return y * angles.cos() + torch.cat([-high, low], -1) * angles.sin()

        qkv = torch.unflatten(self.qkv(self.norms[0](x)), 2, (3, HEADS, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        keys, values = torch.cat([keys, rotated(k)], 2), torch.cat([values, v], 2)
        scores = rotated(q) @ keys.mT * q.shape[-1] ** -0.5
        weights = scores.masked_fill(is_later, -torch.inf).softmax(-1)
        x = x + self.out((weights @ values).transpose(1, 2).flatten(2))
        gate, up = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up), (keys, values)


class Decoder(nn.Module):
    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(VOCABULARY, width), nn.RMSNorm(width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(layers))
        self.head = nn.Linear(width, VOCABULARY, False)
        rates = 10000 ** -torch.linspace(0, 1, width // HEADS // 2)
        self.angles = nn.Buffer(torch.outer(torch.arange(LONGEST), rates).repeat(1, 2))

    def empty_cache(self) -> Cache:
        shape = 1, HEADS, 0, self.angles.shape[1]
        return [(torch.empty(shape), torch.empty(shape)) for _ in self.layers]

    def forward(self, tokens: Tensor, cache: Cache) -> tuple[Tensor, Cache]:
        """The logits of the next token, and the longer cache."""
        past = cache[0][0].shape[2]
        total = past + tokens.shape[1]
        is_later = torch.arange(total) > torch.arange(past, total)[:, None]
        x, longer = self.embedding(tokens), []
        for layer, pair in zip(self.layers, cache, strict=True):
            x, pair = layer(x, self.angles[past:total], is_later, *pair)
            longer.append(pair)
        return self.head(self.norm(x[:, -1])), longer


class Token(NamedTuple):
    logits: Tensor
    seconds: float
    searches: int


@contextmanager
def counted_searches() -> Iterator[list[object]]:
    seen, search = list[object](), _optimizer.search

    def counted(graph: Any, *rest: Any) -> Any:
        seen.append(graph)
        return search(graph, *rest)

    with (
        mock.patch.object(_optimizer, "search", counted),
        mock.patch.object(_stored, "search", counted),
    ):
        yield seen


def generated(
    step: Callable[..., Any],
    prompt: Tensor,
    cache: Cache,
    count: int,
    marks: bool = False,
    clock: Callable[[], float] = time.perf_counter,
) -> list[Token]:
    """Greedily. With `marks`, PyTorch is told that the length of the cache changes."""
    tokens, found = prompt, []
    with torch.no_grad(), counted_searches() as searches:
        for _ in range(count):
            for x in (x for pair in cache for x in pair if marks and x.shape[2] > 1):
                torch._dynamo.mark_dynamic(x, 2)
            before, start = len(searches), clock()
            logits, cache = step(tokens, cache)
            found.append(Token(logits, clock() - start, len(searches) - before))
            tokens = logits.argmax(-1, keepdim=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in DEFAULTS.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    given = parser.parse_args()
    clock = time.process_time if given.cpu_time else time.perf_counter
    torch.manual_seed(0)
    torch.set_num_threads(given.threads)
    model = Decoder(given.layers, given.width)
    prompt = torch.randint(VOCABULARY, (1, given.prompt))

    def run(step: Callable[..., Any], marks: bool = False) -> list[Token]:
        return generated(step, prompt, model.empty_cache(), given.tokens, marks, clock)

    def median_ms(tokens: list[Token]) -> str:
        return f"{statistics.median(x.seconds for x in tokens) * 1e3:.2f}"

    print("| Sizes | Searches, by token | Those tokens, s | Slowest later one, ms ", end="")
    print("| A new length, ms | A length seen before, ms | Eager, ms | Largest error |")
    print("| --- " * 8 + "|")
    for name in "default", "mark_dynamic", "dynamic=True":
        torch.compiler.reset()
        fast = torch.compile(
            model,
            backend="eqsat",
            dynamic=name == "dynamic=True" or None,
            options={"threads": given.threads},
        )
        with (
            tempfile.TemporaryDirectory() as empty,
            mock.patch.dict(os.environ, EQSAT_CACHE_DIR=empty),
        ):
            first, again = (run(fast, name == "mark_dynamic") for _ in range(2))
        eager = run(model)
        error = max(
            float((a.logits - b.logits).abs().max()) for a, b in zip(first, eager, strict=True)
        )
        searched = {number: x for number, x in enumerate(first, 1) if x.searches}
        cells = (
            name,
            ", ".join(f"{number}: {x.searches}" for number, x in searched.items()),
            f"{sum(x.seconds for x in searched.values()):.1f}",
            f"{max((x.seconds for x in first[max(searched) :]), default=0) * 1e3:.0f}",
            *map(median_ms, (first, again, eager)),
            f"{error:.1e}",
        )
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
