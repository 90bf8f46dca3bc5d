"""Opens some axes of a case's inputs, and judges the one import at other sizes than were drawn."""

from random import Random

import numpy as np

import eqsat
from eqsat._core.generalising import Mismatch, generalised, matched
from eqsat._core.ir.interpreter import evaluate
from eqsat._core.substitution import Substitution
from eqsat._onnx.importer import import_model, open_model
from eqsat._onnx.model import read_model
from tests.random_onnx import exclusions
from tests.random_onnx.cases import declared
from tests.random_onnx.judging import Report, caught, difference, trial_of
from tests.random_onnx.oracle import RefusedError, outputs_of

OTHER_SIZES = 5
SIZES = 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12


def judge_open(cases, backend=None):
    """The interpreter runs the open graph. With `backend`, `eqsat.compile` takes every size."""
    report = Report()
    for case in cases:
        trials = [] if exclusions.crashes_onnxruntime(case) else _trials(case)
        if trials:
            fault = caught(_compiled, trials, backend) if backend else caught(_run, trials, report)
            report.note("open", case, fault)
            report.counts["open", "sizes", ""] += len(trials)
    return report


def _trials(case):
    """The sizes at which the import for known ones agrees with onnxruntime, the drawn one first."""
    try:
        drawn = trial_of(case)
    except RefusedError:
        return []
    random = Random(f"open {case.seed}")
    if not (drawn.has_kernel and (names := _opened(drawn, random)) and _agrees_if_known(drawn)):
        return []
    trials = [drawn]
    for _ in range(OTHER_SIZES):
        sizes = {name: random.choice(SIZES) for name in names if random.random() < 0.7}
        inputs = {
            value.name: _stretched(drawn.inputs[value.name], value.type.tensor_type.shape, sizes)
            for value in drawn.model.graph.input
        }
        trial = drawn._replace(inputs=inputs)
        # What we refuse at known sizes may crash onnxruntime.
        if not isinstance(caught(_known, trial), str):
            try:
                trials.append(trial._replace(expected=outputs_of(drawn.model, inputs)))
            except RefusedError:
                continue
    return [drawn, *filter(_agrees_if_known, trials[1:])]


def _opened(trial, random):
    """Axes of one size mostly share a name, as they must if the op needs them equal."""
    graph, names = trial.model.graph, {}
    declared(graph.input, trial.inputs.values(), is_open=False)
    declared(graph.output, trial.expected, is_open=True)
    chosen = {size for size in range(1, 1000) if random.random() < 0.75}
    for number, value in enumerate(graph.input):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if (size := dim.dim_value) in chosen:
                dim.dim_param = f"d{size}" if random.random() < 0.7 else f"d{size}_{number}_{axis}"
                names[dim.dim_param] = size
    return list(names)


def _stretched(x, shape, sizes):
    """Its values repeat, so they stay within the op's domain."""
    for axis, dim in enumerate(shape.dim):
        if dim.dim_param in sizes:
            x = np.take(x, np.arange(sizes[dim.dim_param]), axis, mode="wrap")
    return x


def _known(trial):
    graph = import_model(read_model(trial.model), examples=trial.shapes)
    return evaluate(graph, list(trial.inputs.values()))


def _agrees_if_known(trial):
    return not caught(lambda: difference(trial, _known(trial)))


def _run(trials, report):
    """As in a program, the first size that no graph takes gets one of its own."""
    model, graphs = open_model(read_model(trials[0].model), None, None), []
    for trial in trials:
        shapes = list(trial.shapes.values())
        fits = ((x, matched([y.shape for y in x.inputs], shapes)) for x in graphs)
        if found := next((fit for fit in fits if not isinstance(fit[1], Mismatch)), None):
            report.counts["open", "sizes that needed no new import", ""] += 1
        else:
            graphs.append(generalised(model.trace, list(model.shapes.values()), shapes))
            found = graphs[-1], matched([x.shape for x in graphs[-1].inputs], shapes)
        sized = Substitution.of(found[1])(found[0])
        if fault := difference(trial, evaluate(sized, list(trial.inputs.values()))):
            return f"at {trial.shapes}: {fault}\n{found[0]}"
    return None


def _compiled(trials, backend):
    program = eqsat.compile(trials[0].model, backend, effort="quick")
    for trial in trials:
        if fault := difference(trial, program(*trial.inputs.values())):
            return f"at {trial.shapes}: {fault}"
    return None
