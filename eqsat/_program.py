"""A plan, ready to run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from eqsat import _arrays
from eqsat._core.ir.dtypes import Shape
from eqsat._core.ir.graph import Graph
from eqsat._core.plan.plan import Plan
from eqsat._core.support.errors import EqsatError
from eqsat._core.support.progress import status_line
from eqsat._inputs import Signature
from eqsat._settings import PathLike, Settings
from eqsat._source import backend_of, source_of
from eqsat._stored import save_plans
from eqsat._toolchains import runnable_on
from eqsat.runtime._backends import executor_for
from eqsat.runtime._executor import Executor
from eqsat.runtime.cpu.executor import CpuExecutor
from eqsat.runtime.cuda.detection import current_gpu


class Program:
    """An optimised graph, ready to run. Only eqsat makes one. It prints as its plan."""

    _settings: Settings | None = None  # Those of its search, which a saved plan does not record.
    _made_from: Path | Callable[..., Any] | None = None  # A model, a saved plan or a function.

    def __init__(
        self,
        _graph: Graph,
        _plan: Plan,
        _backend: str,
        _threads: int | None = None,
        _settings: Settings | None = None,
        _made_from: Path | Callable[..., Any] | None = None,
        /,
    ) -> None:
        """A plan for other hardware runs rescheduled, and prints and is saved as it was."""
        self._graph, self._plan, self._backend, self._threads = _graph, _plan, _backend, _threads
        self._settings, self._made_from = _settings, _made_from
        self._prepare(Signature(_graph))

    def _prepare(self, signature: Signature) -> None:
        self._signature = signature
        self._executors: dict[int | None, Executor | CpuExecutor] = {}
        self._layouts = [(x.dtype.numpy.name, x.shape) for x in signature.inputs]
        executor = self._executor
        # It makes all the checks by itself, in native code.
        self._native: CpuExecutor | None = None
        if isinstance(executor, CpuExecutor) and not self._signature.has_positions:
            self._native = executor

    @property
    def _executor(self) -> Executor | CpuExecutor:
        """Each GPU gets its own kernels and weights, when it is first used."""
        gpu = current_gpu() if self._backend == "cuda" else None
        if gpu not in self._executors:
            self._executors.setdefault(gpu, self._new_executor([x for _, x in self._layouts]))
        return self._executors[gpu]

    def _new_executor(self, shapes: Sequence[Shape]) -> Executor | CpuExecutor:
        plan = runnable_on(self._backend, self._plan)
        return executor_for(self._backend, plan, shapes, self._threads)

    @property
    def backend(self) -> str:
        """The back end in use: `"cuda"`, `"cpu"`, `"emulate"` or `"numpy"`."""
        return self._backend

    @property
    def input_names(self) -> tuple[str, ...]:
        return self._graph.input_names

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._graph.output_names

    @property
    def kernels(self) -> int:
        """The launches of generated kernels in one call."""
        return len(self._plan.launches)

    @property
    def predicted_us(self) -> float:
        """The plan's price, by the cost model that chose it."""
        return self._plan.predicted_us

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        """Takes the graph's inputs in order, and returns new arrays of their kind."""
        if self._native:
            if (outputs := self._native.directly(arrays)) is not None:
                return outputs
            addresses = _arrays.tensor_addresses(arrays, self._layouts)
            if len(addresses) == len(arrays) == len(self._layouts):
                outputs = tuple([make() for make in self._native.makers])
                self._native.at(addresses + [y.ctypes.data for y in outputs])
                return tuple([_arrays.like(arrays[0], y) for y in outputs])
        on_gpu = any(map(_arrays.is_on_gpu, arrays))
        if on_gpu and self._backend != "cuda":
            raise EqsatError(f"the {self._backend} back end takes arrays on the host; use cuda")
        with _arrays.on_gpu_of(arrays):
            if all(map(_arrays.is_native, arrays)):
                return self._executor(self._signature.checked(arrays), to_host=not on_gpu)
            leader = _arrays.leader(arrays)
            checked = self._signature.checked(list(map(_arrays.native, arrays)))
            return tuple(_arrays.like(leader, y) for y in self._executor(checked, not on_gpu))

    def source(self, backend: str | None = None) -> str:
        """The generated code, with buffers named as in the printed plan. It needs no GPU.

        That is CUDA for the `backend` `"cuda"`, and LLVM IR for `"cpu"`. By default it is for the
        kind of device that the program was planned for.
        """
        if backend is None:
            backend = backend_of(self._plan, "cpu" if self._backend == "cpu" else "cuda")
        return source_of(self._graph, self._plan, backend)

    def explain(self, path: PathLike, *, measure: bool = False) -> None:
        """Writes one HTML page on this plan: its steps, their costs, the runners-up and the rules.

        It searches again, and so takes longer than compiling did. With `measure` it also times each
        step on this machine, which must have the kind of device that the plan is for.
        """
        # A cached plan should not wait for these to load.
        from eqsat._explain.page import write_page
        from eqsat._explain.subject import subject_of

        subject = subject_of(
            self._graph, self._plan, self._settings, self._made_from, self._backend, self._threads
        )
        with status_line() as progress:
            write_page(Path(path), subject, measure, progress)

    def _repr_html_(self) -> str | None:
        """Its plan, for a notebook."""
        from eqsat._explain.notebook import notebook_html

        return notebook_html(self._graph, self._plan, self._backend)

    def save(self, path: PathLike) -> None:
        """Writes the plan with its weights, for `eqsat.load` and `eqsat run`."""
        save_plans(Path(path), [(self._graph, self._plan)])

    def __deepcopy__(self, _: object) -> "Program":
        """It never changes."""
        return self

    def __str__(self) -> str:
        return str(self._plan)
