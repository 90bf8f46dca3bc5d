"""Writes a primitive graph out as a user would give it to each front end, and runs it there."""

from tests.front_ends.as_numpy import AsNumpy
from tests.front_ends.as_onnx import AsOnnx
from tests.front_ends.as_torch import AsTorch

FRONT_ENDS = {"onnx": AsOnnx, "numpy": AsNumpy, "torch": AsTorch}
