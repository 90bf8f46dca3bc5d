"""The `cuda` back end."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from eqsat._core.gpu.calls import method_of
from eqsat._core.gpu.grid import can_launch
from eqsat._core.gpu.lanes import VECTOR_BYTES
from eqsat._core.ir.dtypes import Array, DType, Shape
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer
from eqsat._core.plan.plan import Plan, Step, Work
from eqsat._core.plan.products import Gemm
from eqsat._core.support.cache import cached
from eqsat._core.support.errors import EqsatError
from eqsat.runtime._executor import Action, Memory
from eqsat.runtime.cuda import blas
from eqsat.runtime.cuda.calls import Caller
from eqsat.runtime.cuda.codegen import COMPILE_OPTIONS, Function, Launch, generate, module_source
from eqsat.runtime.cuda.cublas import Handle, handle_of
from eqsat.runtime.cuda.detection import current_gpu, gpu_capability, gpu_name, require_gpu
from eqsat.runtime.cuda.replay import Command, replayed
from eqsat.runtime.cuda.streams import is_capturing
from eqsat.runtime.cuda.uploads import scalar, uploaded


def is_gpu_array(array: object) -> bool:
    return type(array).__module__ == "cupy"


def load_module(cupy: Any, source: str) -> Any:
    def compiled() -> bytes:
        # Not `RawModule`, which always adds -ftz=true and so would flush subnormal numbers to zero.
        binary: bytes = cupy.cuda.compiler.compile_using_nvrtc(source, COMPILE_OPTIONS)[0]
        return binary

    target = cupy.cuda.Device().compute_capability, cupy.cuda.nvrtc.getVersion(), COMPILE_OPTIONS
    module = cupy.cuda.Module()
    module.load(cached("kernels", f"{target}\n{source}", compiled))
    return module


class CudaProcessor:
    """Launches on the current stream, and waits only for arrays that go to or from the host."""

    def __init__(self) -> None:
        self._cupy, self._gpu = require_gpu(), current_gpu()
        self._cublas: Handle | None = None  # It is loaded for the first product that suits it.
        self._caller = Caller()
        self.stream = self._cupy.cuda.get_current_stream

    def empty(self, shape: Shape, dtype: DType) -> Any:
        return self._cupy.ndarray(shape, dtype.numpy)

    def zeros(self, shape: Shape, dtype: DType) -> Any:
        return self._cupy.zeros(shape, dtype.numpy)

    def constant(self, array: Array) -> Any:
        return uploaded(self._cupy, array)

    def adopt(self, array: Any) -> Any:
        if not is_gpu_array(array):
            return (scalar if array.size == 1 else uploaded)(self._cupy, array)
        if array.data.device_id != self._gpu and array.size:
            raise EqsatError(
                f"one array is on GPU {array.data.device_id} and another on GPU {self._gpu}; "
                "move them to the same one"
            )
        is_ready = array.flags.c_contiguous and array.data.ptr % VECTOR_BYTES == 0
        return array if is_ready else array.copy(order="C")

    def to_host(self, array: Any) -> Any:
        return array.get()

    def is_capturing(self) -> bool:
        return is_capturing(self._cupy)

    def library_scratch(self) -> Memory:
        make = blas.new_scratch if self.is_capturing() else blas.shared_scratch
        return {blas.SCRATCH: make(self._cupy)} if self._cublas else {}

    def load(self, launches: Mapping[Any, Launch]) -> dict[Any, Function]:
        """Compiles them as one module, which lives as long as any of its functions."""
        module = load_module(self._cupy, module_source(launches))

        def function(launch: Launch) -> Function:
            kernel, block = module.get_function(launch.name), (launch.threads,)
            return lambda blocks, arguments: kernel((blocks,), block, arguments)

        return {key: function(launch) for key, launch in launches.items()}

    def copy(self, source: Any, target: Any) -> None:
        target.data.copy_from_device_async(source.data, source.nbytes)

    def multiplier(self, product: Gemm) -> Action:
        if not blas.suits_cublas(product):
            return partial(blas.multiply_in_cupy, self._cupy, product)
        handle = self._cublas = self._cublas or handle_of(self._gpu)
        return lambda memory: blas.multiply_in_cublas(handle, self.stream().ptr, product, memory)

    def caller(self, call: Call) -> Action:
        return self._caller.action(self, call)

    def argsort(self, keys: Any) -> Any:
        return self._cupy.argsort(keys)

    def sequence(
        self, works: Sequence[Work], actions: Sequence[Action], varying: Sequence[Buffer]
    ) -> Action:
        commands, moving = [], frozenset(varying)
        for action, work in zip(actions, works, strict=True):
            touched = moving & {*work.inputs, *work.outputs}
            commands.append(Command(action, touched, _can_capture(work)))
        return replayed(self._cupy, commands)


def _can_capture(work: Work) -> bool:
    if isinstance(work, Call):
        return method_of(work).can_capture
    # CuPy's `matmul` frees its temporaries, which a graph would go on using.
    return not isinstance(work, Gemm) or blas.suits_cublas(work)


class CudaMachine(CudaProcessor):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        if not launches_here(plan):
            raise EqsatError(
                "the plan needs thread-block clusters or more shared memory than the "
                f"{gpu_name()} has; plan for the GPU at hand"
            )
        self._launches = generate(plan)
        self._functions = self.load(self._launches) if plan.launches else {}

    def launcher(self, step: Step) -> Action:
        launch, function = self._launches[step.work], self._functions[step.work]
        return lambda memory: function(launch.blocks, launch.pack(memory))


def launches_here(plan: Plan) -> bool:
    capability = gpu_capability()
    return all(can_launch(step, capability) for step in plan.launches)
