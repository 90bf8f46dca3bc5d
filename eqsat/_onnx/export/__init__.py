"""Writes a rewritten model back as ONNX."""
