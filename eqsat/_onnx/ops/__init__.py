"""The converters from ONNX's ops to primitives."""
