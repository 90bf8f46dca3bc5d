"""Where an FX node came from."""

import os
import re
from pathlib import Path
from typing import Any

import torch

from eqsat._core.ir.names import Origin

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
_PYTORCH = f"{Path(torch.__file__).parent}{os.sep}"


def origin_of(call: Any) -> Origin:
    """With the innermost line of its stack trace that is not PyTorch's own, if it has a trace."""
    frames = _FRAME.findall(call.meta.get("stack_trace") or "")
    file, line = min(reversed(frames), key=lambda x: x[0].startswith(_PYTORCH), default=("", 0))
    return Origin(call.name, str(call.target), file, int(line))
