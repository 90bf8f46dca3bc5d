"""Leaves to onnxruntime the nodes that eqsat does not model, in a model that is to run."""
