"""Random programs in NumPy, as text."""

import contextlib
import re

import numpy as np

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float32", "float64"]
# Every value is a small multiple of a power of two until one of these, which comes last.
ROUNDING = """np.exp(a); np.tanh(a); np.sqrt(a); np.log1p(abs(a)); a / b; a / 3; a ** 0.5; 2.0 ** a
    np.log2(a); np.logaddexp(a, b); np.arctan(a); a.mean(AXES, keepdims=KEEP); np.std(a, AXES)
    a.var(AXES, ddof=1); np.linalg.norm(a, axis=AXIS); a * 0.1; np.reciprocal(a * 1.0); a ** -1.0"""
EXACT = """a + b; a - b; a * b; -a; abs(a); a + N; N - a; a * N; a ** 2; a // b; a % b; a // N
    a * np.float32(2); a + np.int8(3); a + np.arange(a.shape[-1]); a < b; a >= N; a != b
    a == 300; a & b; a | b; ~a; a << 1; np.logical_or(a, b); np.maximum(a, b); np.minimum(a, N)
    np.fmax(a, b); np.floor(a); np.trunc(a); np.round(a); np.sign(a); np.isnan(a)
    np.isfinite(a); np.square(a); np.where(a > 0, b, N); np.where(a, a, b); np.clip(a, N, 2)
    a.clip(max=b); a.astype(DTYPE); a.T; a.mT; a.reshape(-1, 1); a.ravel(); a.squeeze()
    a.swapaxes(AXIS, 0); np.moveaxis(a, AXIS, -1); np.expand_dims(a, AXIS)
    np.broadcast_to(a, (2, *a.shape)); a[KEY]; a[KEY, KEY]; a[KEY, KEY, KEY]; a[KEY, ..., KEY]
    np.take(a, (b > 0) * 1, AXIS); np.flip(a, AXES); np.roll(a, 2, AXIS); np.roll(a, -1)
    np.concatenate([a, b, a], AXIS); np.stack([a, b], AXIS); np.hstack([a, b])
    np.vstack((a, a)); np.array_split(a, 2, AXIS)[1]; a.repeat(2, AXIS); np.tile(a, (2, 1))
    np.pad(a, (1, 2)); np.tril(a); np.pad(a, 2, 'reflect'); np.triu(a, 1); np.ones_like(a)
    np.full_like(a, 3, DTYPE); a.sum(AXES, keepdims=KEEP); np.sum(a, AXES, np.float64)
    a.max(AXES, keepdims=KEEP); np.min(a, AXES); a.any(AXES); np.all(a, AXES)
    a.argmax(AXIS, keepdims=KEEP); np.argmin(a); np.add.reduce(a); np.sign(a).prod(AXES)
    (a * 1) @ b.T; np.dot(a * 1, b.ravel()); np.outer(a, b)"""
FILLERS = {
    "AXES": ["None", "0", "-1", "1", "(0, -1)", "()"],
    "AXIS": ["0", "-1", "1"],
    "KEEP": ["True", "False"],
    "DTYPE": [f"np.{name}" for name in DTYPES if name != "uint8"],
    "KEY": [":", "::2", "::-1", "1:", "-1", "0", "None", "5:1", "[1, 0, -1]", "[[0], [-1]]"],
    "N": ["2", "-1", "0.5", "0", "True"],
}


def templates(text):
    return [each.strip() for each in text.replace("\n", ";").split(";")]


def draw_program(random, first=None):
    """The source of a function `f` that NumPy accepts, and its arguments."""
    shape = [random.choice([1, 2, 3, 3, 4]) for _ in range(random.choice([0, 1, 2, 2, 3, 3]))]
    generator, values = np.random.default_rng(random.getrandbits(32)), {}
    for name, own in ("x", shape), ("y", random.choice([shape, shape, shape[1:]])):
        halves = generator.integers(-6, 7, own) / 2
        values[name] = np.asarray(
            np.asarray(halves).astype(int) if random.random() < 0.3 else halves
        )
        values[name] = (
            np.abs(values[name]) if (dtype := random.choice(DTYPES)) == "uint8" else values[name]
        )
        values[name] = np.asarray(values[name], dtype)
    arguments, lines = list(values.values()), []
    stages = (
        [[first]]
        if first
        else [templates(EXACT)] * random.randint(1, 4)
        + [templates(ROUNDING)] * random.randint(0, 1)
    )
    for choices in stages:
        for _ in range(20):
            line = _filled(random.choice(choices), random, _names(list(values)))
            try:
                with np.errstate(all="ignore"):
                    result = eval(line, {"np": np}, values)
            except (TypeError, ValueError, IndexError, OverflowError, AttributeError):
                continue
            if np.isfinite(result).all() or choices == templates(ROUNDING) or first:
                values[f"t{len(lines)}"] = result
                lines.append(f"    t{len(lines)} = {line}\n")
                break
    return f"def f(x, y):\n{''.join(lines)}    return {list(values)[-1]}\n", arguments


def _names(known):
    return {"a": known[-1:] * 3 + known, "b": known}


def _filled(template, random, names):
    fillers = FILLERS | names
    return re.sub(r"\b\w+\b", lambda word: random.choice(fillers.get(word[0], [word[0]])), template)


VIEWS = """a[KEY]; a[KEY, KEY]; a[..., KEY]; a.T; a.swapaxes(0, AXIS); a.reshape(-1); a.ravel()
    a.reshape(2, -1); a.reshape(-1, 3); a.reshape(a.shape[::-1]); a.ravel('F'); a.flatten()
    np.flip(a, AXES); a.squeeze(); np.expand_dims(a, AXIS); np.array_split(a, 2, AXIS)[1]
    np.broadcast_to(a, (2, *a.shape)); np.diagonal(a); np.einsum('ii->i', a[:2, :2].reshape(2, 2))
    np.asarray(a); np.ascontiguousarray(a); a.astype(DTYPE, copy=False); a[(x.flat[0] > 0) * 1]
    a.copy(); np.copy(a); a * 2; a + b; a.astype(DTYPE); np.zeros(a.shape); np.ones_like(a)
    np.arange(12).reshape(3, 4); np.concatenate([a, a], AXIS); a.sum(AXIS)
    np.lib.stride_tricks.sliding_window_view(a, 2, AXIS)"""
WRITES = """a[KEY] = N; a[KEY, KEY] = N; a[KEY] = b[KEY]; a[KEY] += b[KEY]; a[1:] += a[:-1]; a *= N
    a[...] = a[::-1]; a -= b; a += a.T; a //= 2; a[KEY, ..., KEY] -= 1; a[KEY][KEY] = b.max()
    a[a > N] = N; a[b > 0] += 1; a[a > 0] = -a[a > 0]; np.add(a, b, out=a, where=b > 0); a.fill(N)
    np.square(b, out=a); np.add.at(a, [0, 0, -1], 1); a.sort(AXIS); a.flat[::2] = N
    a[0], a[-1] = a[-1], a[0]; np.copyto(a, N, where=b > 0); np.fill_diagonal(a, N)"""


def draw_writes(random):
    """A function `f` that takes views of its own arrays and writes to them, and its argument."""
    shape = random.choice([(6,), (3, 4), (4, 4), (4, 4), (2, 3, 2)])
    dtype = random.choice(["int32", "float32", "float64"])
    x = np.random.default_rng(random.getrandbits(32)).integers(-4, 5, shape).astype(dtype)
    x = np.asfortranarray(x) if random.random() < 0.3 else x
    values, lines = {"t0": x * 1}, ["t0 = x * 1"]
    for _ in range(random.randint(4, 14)):
        is_write = random.random() < 0.45
        names = {"a": [random.choice([*values][-2:] * 2 + [*values])], "b": list(values)}
        if is_write and not (type(y := values[names["a"][0]]) is np.ndarray and y.flags.writeable):
            continue
        line = _filled(random.choice(templates(WRITES if is_write else VIEWS)), random, names)
        line = line if is_write else f"t{len(values)} = {line}"
        with contextlib.suppress(TypeError, ValueError, IndexError, AttributeError):
            exec("\n".join([*lines, line]), {"np": np, "x": x}, after := {})
            values, lines = after, [*lines, line]
    returned = random.sample(list(values), min(len(values), 4))
    return "\n    ".join(["def f(x):", *lines, f"return {', '.join(returned)},"]), [x]
