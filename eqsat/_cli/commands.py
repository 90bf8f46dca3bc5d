"""The commands and their flags. The optimizer is imported only once one of them runs."""

import gc
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from eqsat._cli.options import (
    Device,
    Extractor,
    Flags,
    Json,
    RuleFiles,
    Threads,
    TimeLimit,
    with_options,
)
from eqsat._core.support.collector import YOUNG_OBJECTS
from eqsat._core.support.errors import EqsatError

app = typer.Typer(
    help="An equality-saturation optimizer for tensor graphs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .onnxtxt file.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Write this file.")]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="By default an .svg beside the table.")
]


@app.command()
@with_options
def optimize(
    model: Model,
    options: Flags,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.onnx", help="Write ONNX back.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Compare that with the original, in onnxruntime.")
    ] = False,
    inputs: Annotated[
        Path | None, typer.Option(metavar="IN.npz", help="Arrays for --check. Else seeded ones.")
    ] = None,
    as_json: Json = False,
    emit_cuda: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the CUDA source into this folder.")
    ] = None,
    emit_egraph: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write the candidates, for extract.")
    ] = None,
    save_plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the plan, for eqsat run.")
    ] = None,
) -> None:
    """Plan a model's kernels and show the before and after or, with -o, write a better model."""
    if output and (emit_cuda or emit_egraph or save_plan):
        raise EqsatError("-o plans no kernels, so it has no CUDA, candidates or plan to write")
    if check and not output:
        raise EqsatError(
            "--check compares the model that -o writes; to check a plan, use eqsat run"
        )
    if inputs and not check:
        raise EqsatError("--inputs gives the arrays for --check, so add that flag")
    if output:
        from eqsat._cli.exporting import export

        export(model, output, options, check, as_json, inputs)
    else:
        from eqsat._cli.actions import optimize_model

        optimize_model(model, options, as_json, emit_cuda, emit_egraph, save_plan)


@app.command()
@with_options
def run(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An .onnx or .onnxtxt file, or a saved plan.")
    ],
    options: Flags,
    inputs: Annotated[
        Path | None, typer.Option(metavar="IN.npz", help="Arrays by input name. Else seeded ones.")
    ] = None,
    outputs: Annotated[
        Path | None, typer.Option(metavar="OUT.npz", help="Save the outputs by name.")
    ] = None,
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="auto, cuda, cpu, emulate or numpy.")
    ] = "auto",
    check: Annotated[
        bool, typer.Option("--check", help="Compare with the original graph in float64.")
    ] = False,
) -> None:
    """Run a model or a saved plan."""
    from eqsat._cli import running

    running.run(model, options, inputs, outputs, backend, check)


@app.command()
@with_options
def saturate(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An .onnx or .onnxtxt file, or a saved plan.")
    ],
    options: Flags,
    graph: Annotated[bool, typer.Option("--graph", help="Print the primitive ops.")] = False,
    classes: Annotated[bool, typer.Option("--classes", help="Print the e-classes.")] = False,
    draw: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a picture of a small e-graph.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run the rules, and show the e-graph and any rule of yours that never matched."""
    from eqsat._cli import saturating

    saturating.saturate(model, options, graph, classes, draw, as_json)


@app.command()
@with_options
def bench(model: Model, options: Flags, as_json: Json = False) -> None:
    """Time the unfused and the chosen plan, beside the memory floor."""
    from eqsat._cli import benching

    benching.bench(model, options, as_json)


@app.command()
@with_options
def explain(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An .onnx or .onnxtxt file, or a saved plan.")
    ],
    options: Flags,
    output: Output = Path("report.html"),
    measure: Annotated[
        bool, typer.Option("--measure", help="Time each step here, beside its predicted time.")
    ] = False,
) -> None:
    """Write one HTML page on a plan: its kernels, their costs, the rules and the runner-up."""
    from eqsat._cli import explaining

    explaining.explain(model, options, output, measure)


@app.command()
@with_options
def sweep(
    model: Model,
    options: Flags,
    vary: Annotated[
        str,
        typer.Option(
            metavar="NAME=VALUES",
            help="A dimension or a device parameter: n=8,64,512, or n=1..4096 to double.",
        ),
    ],
    output: Output = Path("sweep.csv"),
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Tabulate and plot where the chosen plan changes. It runs nothing."""
    from eqsat._cli import sweeping

    sweeping.sweep(model, options, vary, output, plot, as_json)


@app.command()
def calibrate(
    models: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[MODEL]...", help="Time these too, for evaluate to score on."),
    ] = None,
    output: Output = Path("device.toml"),
    measurements: Annotated[
        Path, typer.Option(metavar="FILE.csv", help="Where the times are kept.")
    ] = Path("measurements.csv"),
    refit: Annotated[bool, typer.Option("--refit", help="Fit kept times, and take none.")] = False,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Time micro-kernels, and fit a device profile to them."""
    from eqsat._cli import measuring

    measuring.calibrate(models or [], output, measurements, refit, device, threads)


@app.command()
def evaluate(
    measurements: Annotated[
        Path, typer.Argument(metavar="[FILE.csv]", help="What calibrate saved.")
    ] = Path("measurements.csv"),
    cost_model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A model to score. Repeatable. By default all of ours."),
    ] = None,
    device: Device = None,
    output: Output = Path("scores.csv"),
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Score cost models on measured plans: error, rank correlation and regret."""
    from eqsat._cli import measuring

    measuring.evaluate(measurements, cost_model or [], device, output, plot, as_json)


@app.command()
def extract(
    egraph: Annotated[
        Path, typer.Argument(metavar="FILE.json", help="In the egraph-serialize format, or .gz.")
    ],
    extractor: Extractor = "auto",
    time_limit: TimeLimit = None,
    as_json: Json = False,
) -> None:
    """Choose the cheapest DAG in any e-graph."""
    from eqsat._cli import extracting

    extracting.extract(egraph, extractor, time_limit, as_json)


@app.command()
def doctor(as_json: Json = False) -> None:
    """Say which back ends work here, and how to mend the others. It checks a GPU's answers."""
    from eqsat._cli import doctor

    doctor.doctor(as_json)


@app.command("rules")
def list_rules(as_json: Json = False, rules: RuleFiles = None) -> None:
    """List the rules, each with its group, its mark and its equation."""
    from eqsat._cli import verifying

    verifying.list_rules(rules or [], as_json)


@app.command()
def verify(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RULE_OR_GROUP]...",
            help="Rules, groups, user, simplifier or audit. By default all of them.",
        ),
    ] = None,
    rules: RuleFiles = None,
    examples: Annotated[int, typer.Option(metavar="N", min=1, help="For each check.")] = 100,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed draws the same.")] = 0,
    prove: Annotated[
        bool, typer.Option("--prove", help="Also prove what z3 can. It needs the extra prove.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check rules on random instances, and exit with 1 if any fails."""
    from eqsat._cli import verifying

    verifying.verify(names or [], rules or [], examples, seed, as_json, prove)


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all that it holds.")] = False,
    as_json: Json = False,
) -> None:
    """Show the cache of plans and compiled kernels, or clear it."""
    from eqsat._cli import caching

    caching.show(clear, as_json)


class _Signalled(BaseException):
    """Not a `SystemExit`, which Hypothesis would take for the failure of a rule."""


def _unwind(number: int, _: object) -> None:
    raise _Signalled(number)


def main() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    # By default these end the process on the spot, and half-written files would stay behind.
    for each in signal.Signals:
        if each.name in ("SIGTERM", "SIGHUP") and signal.getsignal(each) is signal.SIG_DFL:
            signal.signal(each, _unwind)
    warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
    try:
        app(prog_name="eqsat")
    except _Signalled as signalled:
        sys.exit(128 + signalled.args[0])
    except EqsatError as error:
        sys.exit(f"error: {error}")
    except MemoryError as error:
        sys.exit(f"error: out of memory ({error}); use smaller dimensions")
