"""The parameters of a CPU."""

from dataclasses import dataclass

from eqsat.extract._profile import Profile, parameter


@dataclass(frozen=True, kw_only=True)
class CpuDevice(Profile):
    """What a cost model knows of a CPU. eqsat makes these, and later releases may add fields.

    Each rate is that of one core.
    """

    cores: int = parameter("cores", high=1024)
    memory_cores: int = parameter("cores", high=1024)  # So many saturate main memory.
    vector_bytes: int = parameter("bytes", choices=(16, 32, 64))
    l2_bytes: int = parameter("bytes")  # Of one core.
    l3_bytes: int = parameter("bytes")
    l3_share: float = parameter("share", 0.01, 2)  # Of that cache, which a plan can count on.
    call_us: float = parameter("us", 0, 1e9)
    fork_us: float = parameter("us", 0, 1e9)  # To hand work to other threads, and wait for them.
    instructions_per_us: float = parameter("instructions/us")
    l2_bytes_per_us: float = parameter("bytes/us")
    l3_bytes_per_us: float = parameter("bytes/us")
    read_bytes_per_us: float = parameter("bytes/us")  # This and the next two are of main memory.
    written_bytes_per_us: float = parameter("bytes/us")
    streamed_bytes_per_us: float = parameter("bytes/us")
    one_stream_penalty: float = parameter("share", 0, 10)  # Reading one run at a time takes longer.
    read_run_us: float = parameter("us", 0, 1e9)  # To start reading somewhere new in main memory.
    written_run_us: float = parameter("us", 0, 1e9)
    matmul_flops_per_us: float = parameter("flops/us")  # In float32.
    overlap: float = parameter("exponent", 1, 16)  # Arithmetic and memory combine in this norm.
