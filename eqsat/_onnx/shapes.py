"""Gives a size to every dimension of a model's inputs."""

import shlex
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import NamedTuple

import onnx

from eqsat._core.index.sizes import dimension
from eqsat._core.ir.dtypes import Shape
from eqsat._core.support.errors import EqsatError

# A size, a name or nothing for each axis, if even the rank is known.
_Declared = list[int | str | None] | None


class Binding(NamedTuple):
    shapes: dict[str, Shape]  # Of each input that is a tensor.
    sizes: dict[str, int]  # Of each named dimension that is not left open.


def bind_shapes(
    inputs: Sequence[onnx.ValueInfoProto],
    dims: Mapping[str, int],
    input_shapes: Mapping[str, Sequence[int]],
    examples: Mapping[str, Shape],
    least_open: int | None = None,
) -> Binding:
    """`examples` are the shapes of arrays at hand. They fill in only what is still open.

    With `least_open`, what is left then stays open, from that size up. Only a rank must be known.
    """
    declared = {
        value.name: _declared(value, dims) for value in inputs if value.type.HasField("tensor_type")
    }
    names = [n for shape in declared.values() for n in shape or () if isinstance(n, str)]
    _require_known(dims, names, "dimension")
    _require_known(input_shapes, list(declared), "input")
    sizes = {name: _size(size, f"the dimension {name!r}") for name, size in dims.items()}

    fixed: dict[str, Shape] = {}
    for name, given in input_shapes.items():
        fixed[name] = tuple(_size(size, f"each axis of {name!r}") for size in given)
        if not _unify(declared[name], fixed[name], sizes):
            raise _mismatch(name, declared[name], fixed[name], sizes)
    for name, shape in examples.items():
        if name in declared and name not in fixed:
            if not _unify(declared[name], shape, sizes):
                raise _mismatch(name, declared[name], shape, sizes)
            fixed[name] = shape

    flags: list[str] = []
    opened: dict[str | tuple[str, int], int] = {}
    for name, axes in declared.items():
        if name in fixed:
            continue
        if axes is not None and least_open is not None:
            keys = [(name, axis) if n is None else n for axis, n in enumerate(axes)]
            for key in keys:
                if not (isinstance(key, int) or key in sizes or key in opened):
                    title = key if isinstance(key, str) else f"{name}[{key[1]}]"
                    opened[key] = dimension(title, least_open, order=len(opened))
            known: dict[object, int] = dict([*sizes.items(), *opened.items()])
            fixed[name] = tuple(n if isinstance(n, int) else known[n] for n in keys)
            continue
        if axes is None or None in axes:
            spelled = "x".join(
                str(n) if isinstance(n, int) else "SIZE" for n in axes or [None, None]
            )
            flags.append(f"--input-shape {shlex.quote(name)}={spelled}")
        elif unbound := [n for n in axes if isinstance(n, str) and n not in sizes]:
            flags += [f"--dim {shlex.quote(n)}=SIZE" for n in unbound]
        else:
            fixed[name] = tuple(sizes[n] if isinstance(n, str) else n or 0 for n in axes)
    if flags:
        raise EqsatError(
            f"the model has unbound dimensions; add {' '.join(dict.fromkeys(flags))} "
            "(in Python, dims= or input_shapes=)"
        )
    return Binding({name: fixed[name] for name in declared}, sizes)


def _declared(value: onnx.ValueInfoProto, dims: Mapping[str, int]) -> _Declared:
    """Paddle names every unknown size `?`, which is no name unless the user binds it."""
    unnamed = ("",) if "?" in dims else ("", "?")
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else None
        if dim.dim_param in unnamed
        else dim.dim_param
        for dim in value.type.tensor_type.shape.dim
    ]


def _unify(declared: _Declared, shape: Shape, sizes: dict[str, int]) -> bool:
    """Whether `shape` fits. Its sizes bind the names that had none."""
    return declared is None or (
        len(declared) == len(shape)
        and all(
            (sizes.setdefault(n, size) if isinstance(n, str) else n) in (size, None)
            for n, size in zip(declared, shape, strict=True)
        )
    )


def _mismatch(name: str, declared: _Declared, shape: Shape, sizes: dict[str, int]) -> EqsatError:
    axes = (
        f"{n}={sizes[n]}" if n in sizes else "?" if n is None else str(n) for n in declared or ()
    )
    return EqsatError(
        f"the input {name!r} must have the shape [{', '.join(axes)}], got {list(shape)}"
    )


def _require_known(given: Mapping[str, object], known: list[str], kind: str) -> None:
    for name in given:
        if name not in known:
            options = ", ".join(map(repr, dict.fromkeys(known))) or "none"
            raise EqsatError(f"the model has no {kind} named {name!r}; it has {options}")


def _size(size: object, what: str) -> int:
    if not isinstance(size, Integral) or int(size) < 0:
        raise EqsatError(f"{what} needs a whole number, 0 or more, got {size!r}")
    return int(size)
