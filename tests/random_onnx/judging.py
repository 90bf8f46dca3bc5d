"""Compares what eqsat makes of each case, run and written back, with what the oracle gives."""

import contextlib
import traceback
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx

import eqsat
from eqsat import EqsatError
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.interpreter import evaluate
from eqsat._core.ir.numerics import TOLERANCES
from eqsat._onnx.converting import Importer
from eqsat._onnx.export.assembling import OpenDimensionsWarning
from eqsat._onnx.export.barriers import import_around_barriers
from eqsat._onnx.importer import import_at, import_model
from eqsat._onnx.model import read_model
from tests.random_onnx import exclusions
from tests.random_onnx.cases import Case, declared, joined
from tests.random_onnx.oracle import RefusedError, checks_passed, outputs_of

FLOAT = onnx.TensorProto.FLOAT
TOGETHER = 25  # A search takes much longer to start than to do a case, so cases share one.
# ONNX's definitions of these have constants or steps in float32, whatever the operands are.
IN_FLOAT32 = "BlackmanWindow Gelu HammingWindow HannWindow"
EXACT = """Abs Cast CastLike Ceil CenterCropPad Clip Concat Constant ConstantOfShape DepthToSpace
    DequantizeLinear Dropout DynamicQuantizeLinear Expand Flatten Floor Gather GatherElements
    GatherND GlobalMaxPool Hardmax Identity If Max MaxPool Min Neg Pad QuantizeLinear ReduceMax
    ReduceMin Relu Reshape Round Sign Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu
    Unsqueeze Where"""


class Trial(NamedTuple):
    case: Case
    model: onnx.ModelProto
    inputs: dict
    expected: list
    has_kernel: bool  # Whether onnxruntime runs this very model.
    stand_in: DType | None  # If not, the type in which it gave `expected`.

    @property
    def shapes(self):
        return {name: x.shape for name, x in self.inputs.items()}


@dataclass
class Report:
    counts: Counter = field(default_factory=Counter)  # By stage, outcome and reason.
    compared: Counter = field(default_factory=Counter)  # The runs that agreed, by op.
    faults: list = field(default_factory=list)

    def note(self, stage, case, fault, excuse=lambda _: None):
        if not fault:
            self.counts[stage, "agreed", ""] += 1
        elif reason := excuse(case):
            self.counts[stage, "excluded", reason] += 1
        else:
            self.counts[stage, "WRONG", case.choices.op] += 1
            self.faults.append(f"{case.choices.op}, {stage}: {fault}\n{case}")


def judge(cases, backend=None):
    """The interpreter runs each imported graph. With `backend`, a plan runs there too."""
    report, written, planned = Report(), defaultdict(list), defaultdict(list)
    for case in cases:
        if exclusions.crashes_onnxruntime(case):
            report.counts["onnxruntime", "skipped", "it would crash"] += 1
            continue
        try:
            trial = trial_of(case)
        except RefusedError:
            report.counts["onnxruntime", "skipped", "it refuses the node"] += 1
            if crash := caught(_import_or_refuse, case):
                report.note("import", case, crash)
            continue
        opset = case.choices.opset
        written[opset, checks_passed(trial.model), trial.has_kernel].append(trial)
        if _interpret(trial, report) and backend:
            planned[opset].append(trial)
    for trials in written.values():
        for trial, fault in _together(trials, _written_back):
            stage = "written" if trial.has_kernel else "written, checks only"
            if fault and (reason := exclusions.refusal_to_write(trial.case, fault)):
                report.counts[stage, "refused", reason] += 1
            else:
                report.note(stage, trial.case, fault, exclusions.when_written)
    for trials in planned.values():
        for trial, fault in _together(trials, lambda some: _planned(some, backend)):
            report.note(f"run on {backend}", trial.case, fault, exclusions.when_run)
    return report


def trial_of(case):
    (model, inputs), has_kernel, stand_in = case.built(), True, None
    try:
        expected = outputs_of(model, inputs)
    except RefusedError as refusal:
        if not refusal.lacks_kernel:
            raise
        has_kernel, (stand_in, expected) = False, _without_kernel(case, model, inputs)
    declared(model.graph.output, expected, is_open=case.seed % 3 > 0)
    return Trial(case, model, inputs, expected, has_kernel, stand_in)


def _without_kernel(case, model, inputs):
    """The outputs by onnxruntime in another type, converted, or else by ONNX's reference."""
    own = case.choices.dtype
    inferred = onnx.shape_inference.infer_shapes(model).graph.output
    codes = [y.type.tensor_type.elem_type for y in inferred]
    others = [DType.F32] if own.is_float else [DType.I32, DType.I64]
    # From opset 23 on, the type of a quantisation's scale decides how its quotient is rounded.
    for other in [] if case.choices.op == "QuantizeLinear" and case.choices.opset >= 23 else others:
        values = (x for x in case.operands if x is not None and DType.of(x) is own)
        # A reduction of nothing gives an end of the type's range.
        fits = own.is_float or all(x.size and (x.astype(other.numpy) == x).all() for x in values)
        if all(codes) and fits:
            try:
                outputs = outputs_of(*case.built(other))
            except RefusedError as refusal:
                if refusal.lacks_kernel:
                    continue
                raise
            return other, _converted(outputs, codes)
    return None, _converted(outputs_of(model, inputs, by_reference=True), codes)


@np.errstate(over="ignore")
def _converted(outputs, codes):
    """To the types that ONNX infers. Its reference widens some sums, as NumPy does."""
    dtype_of = onnx.helper.tensor_dtype_to_np_dtype
    return [y.astype(dtype_of(code)) if code else y for y, code in zip(outputs, codes, strict=True)]


def caught(action, *arguments):
    """What it returns or, as a fault, what it raises."""
    try:
        return action(*arguments)
    except (EqsatError, RefusedError) as error:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return traceback.format_exc(limit=-3)


def _import_or_refuse(case):
    model, inputs = case.built()
    for importer in import_model, import_around_barriers:
        with contextlib.suppress(EqsatError):
            importer(read_model(model), {}, {name: x.shape for name, x in inputs.items()})


def _interpret(trial, report):
    """Whether it agreed, with all its inputs given at run time."""
    names, stage, model = [], "run", read_model(trial.model)

    def run(importer):
        names[:] = (graph := import_at(model, trial.inputs, set(), importer)).input_names
        return difference(trial, evaluate(graph, [trial.inputs[name] for name in names]))

    # The plain importer refuses what would go to onnxruntime, which would then judge itself.
    fault = caught(run, Importer(model, maps_weights=False))
    if fault and trial.has_kernel and exclusions.is_left_to_onnxruntime(trial.case, fault):
        stage, fault = "run in onnxruntime", caught(run, None)
    if fault and (reason := exclusions.refusal(fault, stage)):
        report.counts[stage, "refused", reason] += 1
    else:
        report.note(stage, trial.case, fault, exclusions.when_run)
    report.compared[trial.case.choices.op] += not fault
    return not fault and len(names) == len(trial.inputs)


def _together(trials, faults_of):
    """Each trial with its fault. Where a group goes wrong as a whole, its halves are tried."""
    pending = [trials[start : start + TOGETHER] for start in range(0, len(trials), TOGETHER)]
    for some in pending:
        faults = caught(faults_of, some)
        if isinstance(faults, list):
            yield from zip(some, faults, strict=True)
        elif len(some) == 1:
            yield some[0], faults
        else:
            found = list(_together(some[::2], faults_of)) + list(_together(some[1::2], faults_of))
            if not any(fault for _, fault in found) and "it warns" not in faults:
                found[0] = found[0][0], f"among {[x.case.seed for x in some]}: {faults}"
            yield from found


def _side_by_side(trials):
    inputs = {name: x for trial in trials for name, x in trial.inputs.items()}
    shapes = {name: x.shape for name, x in inputs.items()}
    return joined([trial.model for trial in trials]), inputs, shapes


def _written_back(trials):
    model, inputs, shapes = _side_by_side(trials)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", OpenDimensionsWarning)
        written = eqsat.optimize(model, input_shapes=shapes)
    if warned and (len(trials) > 1 or _survives_fixed_sizes(trials[0])):
        return f"it warns: {warned[0].message}"
    if checks_passed(written) < checks_passed(model):
        onnx.checker.check_model(written, full_check=True)
    if not trials[0].has_kernel:
        return [None] * len(trials)
    outputs = outputs_of(written, inputs)
    for value, y in zip(written.graph.output, outputs, strict=True):
        dims = value.type.tensor_type.shape.dim
        sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]
        if len(dims) != y.ndim or any(
            a not in (b, None) for a, b in zip(sizes, y.shape, strict=True)
        ):
            return f"{value.name} is declared {sizes}, and is {y.shape}"
    return _differences(trials, outputs)


def _survives_fixed_sizes(trial):
    """Whether the original passes as many checks once its inputs declare their sizes."""
    fixed = joined([trial.model])
    declared(fixed.graph.input, trial.inputs.values(), is_open=False)
    declared(fixed.graph.output, trial.expected, is_open=True)
    with contextlib.suppress(RefusedError):
        if trial.has_kernel:
            outputs_of(fixed, trial.inputs)
        return checks_passed(fixed) >= checks_passed(trial.model)
    return False


def _planned(trials, backend):
    model, inputs, shapes = _side_by_side(trials)
    return _differences(
        trials, eqsat.compile(model, backend, input_shapes=shapes)(*inputs.values())
    )


def _differences(trials, outputs):
    rest = iter(outputs)
    return [difference(trial, [next(rest) for _ in trial.expected]) for trial in trials]


def difference(trial, outputs):
    """Floats agree to the tolerance of the narrowest type, as a share of the output's scale."""
    c, arrays = trial.case.choices, [x for x in trial.case.operands if x is not None]
    types = [trial.stand_in, *map(DType.of, arrays + trial.expected)]
    stash = c.attributes.get("stash_type", 1) if "stash_type" in c.schema.attributes else None
    if c.op in IN_FLOAT32.split() or FLOAT in (stash, c.attributes.get("softmax_precision")):
        types.append(DType.F32)
    share = 0 if c.op in EXACT.split() else max(TOLERANCES.get(dtype, 0) for dtype in types)
    for got, want in zip(outputs, trial.expected, strict=True):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"got {got.dtype}{got.shape}, expected {want.dtype}{want.shape}"
        is_wrong = got != want
        if DType.of(want).is_float:
            with np.errstate(over="ignore"):
                got = got.astype(np.float32) if trial.stand_in and got.itemsize == 8 else got
            got, want = got.astype(np.float64), want.astype(np.float64)
            # Terms are of the order of 1. One huge result must not excuse its neighbours.
            scale = abs(want[np.isfinite(want) & (abs(want) < 30)]).max(initial=1)
            is_wrong = ~np.isclose(got, want, share, share * scale, equal_nan=True)
        if is_wrong.any():
            at = tuple(np.argwhere(is_wrong)[0].tolist())
            return f"{is_wrong.sum()} of {got.size} differ; at {at} got {got[at]}, not {want[at]}"
    return None
