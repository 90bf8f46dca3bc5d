"""The parameters of a GPU."""

from dataclasses import dataclass

from eqsat.extract._profile import Profile, parameter


@dataclass(frozen=True, kw_only=True)
class Device(Profile):
    """What a cost model knows of a GPU. eqsat makes these, and later releases may add fields."""

    sms: int = parameter("SMs")
    cycles_per_us: float = parameter("cycles/us")
    dram_bytes_per_us: float = parameter("bytes/us")  # Of a copy, counting bytes read and written.
    l2_bytes: int = parameter("bytes")
    l2_bytes_per_us: float = parameter("bytes/us")
    sm_bytes_per_us: float = parameter("bytes/us")  # What one SM can draw from L2.
    launch_us: float = parameter("us", 0, 1e9)
    latency_us: float = parameter("us", 0, 1e9)  # One trip to DRAM and back.
    matmul_flops_per_us: float = parameter("flops/us")  # In float32.
    half_matmul_flops_per_us: float = parameter("flops/us")
    overlap: float = parameter("exponent", 1, 16)  # The resources' times combine in this norm.
    max_cluster: int = parameter("blocks", choices=(1, 2, 4, 8))
    max_block_threads: int = parameter("threads", choices=(64, 128, 256, 512, 1024))
    sm_threads: int = parameter("threads")
    sm_blocks: int = parameter("blocks")
    sm_registers: int = parameter("registers")
    sm_shared_bytes: int = parameter("bytes")
    sm_instructions_per_cycle: int = parameter("instructions/cycle")
