"""Files that are written whole or not at all, arrays that lie in files, and the cache."""

import contextlib
import csv
import hashlib
import io
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import platformdirs

from eqsat._core.ir.dtypes import Array, DType
from eqsat._core.support.errors import EqsatError

CHUNK_BYTES = 1 << 24
_FORMULAS = tuple("=+-@\t\r'")
_DIGEST_BYTES = hashlib.sha256().digest_size


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` once it is complete."""
    try:
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise EqsatError(f"cannot write {path}: it is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".eqsat-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            yield draft
            os.replace(draft, target)
    except OSError as error:
        raise EqsatError(f"cannot write {path}: {error.strerror or error}") from None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise EqsatError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    except UnicodeDecodeError:
        raise EqsatError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """A quote goes before any text that a spreadsheet would take for a formula."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULAS) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in (header, *rows))
    write_text(path, text.getvalue())


def in_chunks(array: Array) -> Iterator[Array]:
    """The flat array by parts. One that maps a file leaves memory again as it is read."""
    flat, count = array.reshape(-1), CHUNK_BYTES // array.itemsize
    for start in range(0, flat.size, count):
        yield flat[start : start + count]
        let_go(array)


def let_go(array: Array) -> None:
    owner: object = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


def read_npy(file: IO[bytes]) -> Array:
    """The format has no name for bfloat16, so NumPy saves it as two raw bytes."""
    array = np.lib.format.read_array(file, allow_pickle=False)
    return array.view(DType.BF16.numpy) if array.dtype == "V2" else array


def cached(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for `key` before, or else gives now."""
    if not (data := recall(kind, key)):
        remember(kind, key, data := make())
    return data


def recall(kind: str, key: str) -> bytes | None:
    """A damaged entry counts as missing."""
    with contextlib.suppress(OSError):
        entry = _entry(kind, key).read_bytes()
        if hashlib.sha256(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
            return entry[_DIGEST_BYTES:]
    return None


def remember(kind: str, key: str, data: bytes) -> None:
    """A cache that cannot be written only costs time."""
    with contextlib.suppress(EqsatError), replacing(_entry(kind, key)) as draft:
        draft.write_bytes(hashlib.sha256(data).digest() + data)


def _entry(kind: str, key: str) -> Path:
    root = os.environ.get("EQSAT_CACHE_DIR") or platformdirs.user_cache_dir("eqsat")
    return Path(root, kind, hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest())
