"""What must be known of an op before its results can be predicted, which ONNX's schemas omit."""

import onnx

from eqsat._core.ir.ops import Foreign, Op
from eqsat._onnx.structure import graphs_in, rounds_up, subgraphs

_RANDOM = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial", "Dropout", "BiasDropout", "BitmaskDropout", "Sampling"),
}
_SHAPED_BY_DATA = {
    *("Compress", "NonMaxSuppression", "NonZero", "Unique", "ImageDecoder"),
    *("StringNormalizer", "StringSplit", "Tokenizer", "RemovePadding"),
}
# The positions of the operands that hold sizes or axes.
_SHAPE_OPERANDS = {
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow", "ConstantOfShape"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Expand", "ExpandDims", "OneHot"), (1,)),
    **dict.fromkeys(("Reshape", "SequenceAt", "SequenceErase", "Split", "SplitToSequence"), (1,)),
    **dict.fromkeys(("Squeeze", "Tile", "TopK", "Unpack", "Unsqueeze", "Upsample"), (1,)),
    **dict.fromkeys(("MaxUnpool", "SequenceInsert"), (2,)),
    **dict.fromkeys(("Col2Im", "DFT"), (1, 2)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    "CropAndResize": (3,),
    "GroupQueryAttention": (6,),
    "MelWeightMatrix": (0, 1),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


def is_random(node: onnx.NodeProto) -> bool:
    inner = (x for body in subgraphs(node) for _, graph in graphs_in(body) for x in graph.node)
    return any(x.op_type in _RANDOM for x in (node, *inner))


def draws_random_numbers(op: Op) -> bool:
    """Whether it is a call of onnxruntime that does."""
    if not isinstance(op, Foreign):
        return False
    return any(map(is_random, onnx.load_from_string(op.model.tobytes()).graph.node))


def is_shaped_by_data(node: onnx.NodeProto) -> bool:
    return node.op_type in _SHAPED_BY_DATA or any(subgraphs(node))


def shape_operands(node: onnx.NodeProto) -> list[int]:
    """The positions of those that it has."""
    listed = (1,) if node.op_type.startswith("Reduce") else _SHAPE_OPERANDS.get(node.op_type, ())
    return [i for i in listed if i < len(node.input) and node.input[i]]


def is_inferred_wrongly(node: onnx.NodeProto) -> bool:
    """Whether ONNX's inference may give it other sizes than onnxruntime's kernel does."""
    pads_itself = any(a.name == "auto_pad" and a.s != b"NOTSET" for a in node.attribute)
    return rounds_up(node) or pads_itself or node.op_type in ("Resize", "Upsample")
