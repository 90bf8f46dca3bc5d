"""Reads and writes `.npz` archives."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from eqsat._core.ir.dtypes import Array
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.storage import read_npy, replacing


def read_arrays(path: Path, names: list[str], needed: list[str]) -> dict[str, Array]:
    """Those of `names` that the archive holds, which must include the `needed`."""
    try:
        with zipfile.ZipFile(path) as archive:
            found = [
                member.removesuffix(".npy")
                for member in archive.namelist()
                if member.endswith(".npy")
            ]
            if missing := [name for name in needed if name not in found]:
                raise EqsatError(
                    f"{path} has no array named {missing[0]!r}; "
                    f"it holds {found}, and the model needs {needed}"
                )
            return {n: read_npy(archive.open(f"{n}.npy")) for n in names if n in found}
    except OSError as error:
        raise EqsatError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise EqsatError(
            f"{path} is not a whole .npz archive ({error}); write it with numpy.savez"
        ) from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # `numpy.savez` takes names as keywords, so it could not save a tensor called "file".
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


def require_writable(path: Path, *sources: Path | None) -> None:
    """Fails now, and not after the work, if `path` cannot be written or is one of `sources`."""
    if path.is_dir() or not path.parent.is_dir():
        reason = "it is a folder" if path.is_dir() else f"the folder {path.parent} does not exist"
        raise EqsatError(f"cannot write {path}: {reason}")
    if path.exists() and any(s and s.exists() and path.samefile(s) for s in sources):
        raise EqsatError(f"writing {path} would overwrite an input; choose another name")
