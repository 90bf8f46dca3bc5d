"""Where `make graphs` puts the suite and the networks."""

import json
import sys
from pathlib import Path
from typing import Any

GRAPHS = Path(__file__).resolve().parents[1] / "graphs"


def exported(*parts: str) -> Path:
    if not (path := GRAPHS.joinpath(*parts)).exists():
        sys.exit(f"error: there is no {path}; run make graphs")
    return path


def suite_file(name: str, small: bool) -> Path:
    return exported("suite", "small" if small else "full", f"{name}.onnx")


def manifest() -> list[dict[str, Any]]:
    """For each network: its file, the sizes of its dimensions, and what its inputs may hold."""
    return json.loads(exported("models", "manifest.json").read_text())
