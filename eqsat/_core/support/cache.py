"""The cache on disk, which processes share. Past its size limit, the least recently used goes."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, get_args

import platformdirs

from eqsat._core.support.errors import EqsatError
from eqsat._core.support.integers import ceil_div
from eqsat._core.support.storage import replacing

Kind: TypeAlias = Literal["plans", "kernels", "tuned", "verdicts"]

DEFAULT_LIMIT_MB = 1000
TRIMMED_SHARE = 0.8  # Of the limit. The rest is room, so that trimming is rare.
BLOCK_BYTES = 4096  # A file takes whole blocks.

# This file grows by a byte for each block that is written, so no writer need list the folders.
_TALLY = "eqsat-tally"
_DIGEST_BYTES = hashlib.sha256().digest_size


class Entry(NamedTuple):
    last_used_ns: int
    blocks: int
    kind: str
    path: Path


def folder() -> Path:
    return Path(os.environ.get("EQSAT_CACHE_DIR") or platformdirs.user_cache_dir("eqsat"))


def limit_bytes() -> int:
    given = os.environ.get("EQSAT_CACHE_MB") or DEFAULT_LIMIT_MB
    with contextlib.suppress(ValueError, OverflowError):
        if (megabytes := float(given)) >= 0:
            return int(megabytes * 1e6)
    raise EqsatError(f"EQSAT_CACHE_MB must be a number of megabytes, 0 or more, got {given!r}")


def cached(kind: Kind, key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for `key` before, or else gives now."""
    if not (data := recall(kind, key)):
        remember(kind, key, data := make())
    return data


def recall(kind: Kind, key: str) -> bytes | None:
    """A damaged entry counts as missing."""
    data = None
    with contextlib.suppress(OSError):
        entry = (path := _path(kind, key)).read_bytes()
        if hashlib.sha256(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
            data = entry[_DIGEST_BYTES:]
            os.utime(path)
    return data


def remember(kind: Kind, key: str, data: bytes) -> None:
    """A cache that cannot be written only costs time."""
    entry, limit = hashlib.sha256(data).digest() + data, limit_bytes()
    if len(entry) > limit * TRIMMED_SHARE:
        return
    with contextlib.suppress(EqsatError, OSError):
        with replacing(_path(kind, key)) as draft:
            draft.write_bytes(entry)
        with (folder() / _TALLY).open("ab") as tally:
            is_uncounted = not tally.tell()
            tally.write(bytes(ceil_div(len(entry), BLOCK_BYTES)))
            is_full = tally.tell() * BLOCK_BYTES > limit
        if is_full or is_uncounted:
            trim(int(limit * TRIMMED_SHARE))


def entries() -> Iterator[Entry]:
    """Only files that are named as ours, since the folder may be one that holds others."""
    for kind in get_args(Kind):
        for path in (folder() / kind).glob("[0-9a-f]" * 2 * _DIGEST_BYTES):
            with contextlib.suppress(FileNotFoundError):  # Another process is trimming.
                found = path.stat()
                yield Entry(found.st_mtime_ns, ceil_div(found.st_size, BLOCK_BYTES), kind, path)


def trim(kept_bytes: int) -> None:
    newest_last = sorted(entries())
    blocks = sum(entry.blocks for entry in newest_last)
    for entry in newest_last:
        if blocks * BLOCK_BYTES <= kept_bytes:
            break
        entry.path.unlink(missing_ok=True)
        blocks -= entry.blocks
    with contextlib.suppress(FileNotFoundError):
        os.truncate(folder() / _TALLY, blocks)


def _path(kind: Kind, key: str) -> Path:
    return folder() / kind / hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
