"""The GPU's answers to what extraction asks of a target."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from eqsat._core.egraph.factors import Factors
from eqsat._core.gpu.grid import MAX_SHARED_BYTES, grid_of, schedule_of
from eqsat._core.gpu.schedule import Rows, Schedule, Tiles
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer, Kernel, Scalar
from eqsat._core.plan.plan import Bundle, Copy, Plan, Segment, Step
from eqsat._core.plan.products import Gemm
from eqsat._core.support.errors import EqsatError
from eqsat.extract.fusion.cuts import Cuts
from eqsat.extract.fusion.joining import merge
from eqsat.extract.fusion.pricing import UNAFFORDABLE_US, Pricer
from eqsat.extract.fusion.traffic import compulsory_bytes
from eqsat.extract.gpu.bundles import phases_of, sharing_a_launch, with_last_block_reductions
from eqsat.extract.gpu.device import Device
from eqsat.extract.gpu.features import Features, features, instructions, of_call
from eqsat.extract.gpu.models import MODELS, breakdown, dram_bytes, one_sm
from eqsat.extract.gpu.schedules import schedules
from eqsat.extract.gpu.traffic import SECTOR_BYTES
from eqsat.extract.target import Target

# These serve every real GPU, and so does one e-graph.
FACTORS = Factors(
    part_counts=(4, 16, 64, 256, 1024),
    max_offered=4,
    min_part=32,
    min_row=2048,
    max_partials=1 << 14,  # Far more than any GPU runs blocks at once.
    columns_per_task=16,
    alignment=16,  # Keeps 16-byte loads aligned, in any type.
    held_part=1 << 14,  # What one block holds in registers.
    row_part_counts=(4, 128, 256, 1024),
    min_owned_rows=3,
    max_folded_columns=1 << 15,
    groups=tuple(2**n for n in range(1, 9)),
)


class Gpu(Target[Device, Features]):
    name = "gpu"
    profile_type = Device
    features_type = Features
    schedule_types = (Rows, Tiles)
    bundled = Path(__file__).with_name("devices")
    default_profile = "h100"
    models = MODELS
    fitted = (
        "launch_us",
        "latency_us",
        "dram_bytes_per_us",
        "l2_bytes_per_us",
        "sm_bytes_per_us",
        "cycles_per_us",
        "overlap",
    )
    sector_bytes = SECTOR_BYTES
    format = 1

    def __init__(self, launches: int = 1) -> None:
        """With no `launches`, kernels are priced as the work of a launch's last block."""
        self._launches = launches

    def schedules(self, kernel: Kernel, device: Device) -> list[Schedule]:
        """Those with the most blocks come first, since their prices prune the others."""
        return sorted(schedules(kernel, device), key=lambda schedule: -schedule.blocks(kernel))

    def features(self, kernel: Kernel, schedule: Schedule, device: Device) -> Features:
        counted = features(kernel, schedule)
        counted.launches = self._launches
        return counted

    def call_features(self, work: Gemm | Call | Copy, device: Device) -> Features:
        return of_call(work)

    def bytes_moved(self, counted: Features, device: Device) -> int:
        return dram_bytes(counted, device)

    def breakdown(self, counted: Features, device: Device) -> dict[str, float]:
        return breakdown(counted, device)._asdict()

    def check_features(self, counted: Features) -> None:
        if not counted.threads if counted.blocks else counted.reread_bytes:
            raise EqsatError("a kernel's blocks and threads must be above 0")

    def launch_us(self, device: Device) -> float:
        return device.launch_us

    def transfer_us(self, moved_bytes: int, device: Device) -> float:
        return moved_bytes / device.dram_bytes_per_us

    def instructions(self, scalar: Scalar) -> int:
        return instructions(scalar)

    def least_us(self, kernel: Kernel, schedule: Schedule, device: Device) -> float:
        """The time in which the SMs that get a block could move the data."""
        busy_sms = min(schedule.blocks(kernel), device.sms)
        moving_us = compulsory_bytes(kernel, SECTOR_BYTES) / busy_sms / device.sm_bytes_per_us
        return self._launches * device.launch_us + device.latency_us + moving_us

    def factors(self, device: Device) -> Factors:
        """A short row is split only if one SM needs longer for it than a second step takes."""
        is_slow = 4 * FACTORS.min_row / device.sm_bytes_per_us > device.latency_us
        return replace(FACTORS, min_row=0) if is_slow else FACTORS

    def packed(
        self,
        steps: list[Step],
        outputs: Sequence[Buffer],
        cuts: Cuts,
        pricer: Pricer,
        out_of_time: Callable[[], bool],
    ) -> list[Step]:
        steps = merge(steps, outputs, sharing_a_launch, cuts, pricer, out_of_time)
        return with_last_block_reductions(steps, cuts, pricer)

    def priced_bundle(self, bundle: Bundle, pricer: Pricer) -> Step:
        """Each segment keeps its schedule, in blocks as large as the largest."""
        device: Device = pricer.device
        steps = [self._priced_part(part, pricer) for part in bundle.parts]
        if bundle.last_block:
            steps.append(pricer.cheapest(bundle.last_block, Gpu(launches=0), one_sm(device)))
        calls = [step for step in steps if not step.segments]
        moved, time_us = sum(s.bytes_moved for s in calls), sum(s.predicted_us for s in calls)
        own = [segment for step in steps for segment in step.segments]
        threads = max((schedule_of(segment).threads for segment in own), default=0)
        segments = tuple(Segment(x.kernel, schedule_of(x).resized(threads)) for x in own)
        if segments:
            phases = phases_of(Step(bundle, segments, 0, 0.0))
            moved += sum(dram_bytes(phase[0], device) for phase in phases)
            time_us += sum(max(map(pricer.cost, phase)) for phase in phases)
            too_many_registers = phases[0][0].registers * threads > device.sm_registers
            if too_many_registers or phases[0][0].shared_bytes > MAX_SHARED_BYTES:
                time_us = 1000 * UNAFFORDABLE_US  # Above whatever a model has ruled out.
        return Step(bundle, segments, moved, time_us)

    def _priced_part(self, work: Kernel | Gemm, pricer: Pricer) -> Step:
        """A cluster would shape the whole launch, so a part of one has none."""
        step = pricer.price(work)
        if isinstance(work, Kernel) and grid_of(step).cluster > 1:
            return pricer.cheapest(work, self, replace(pricer.device, max_cluster=1))
        return step

    def phases(self, step: Step, pricer: Pricer) -> list[Features]:
        first, *others = phases_of(step)
        return [max(first, key=pricer.cost), *(last for (last,) in others)]

    def describe(self, step: Step) -> str:
        grid = grid_of(step)
        return f"{grid.blocks} blocks of {grid.threads}, {step.schedule}"

    def launch_figures(self, step: Step) -> dict[str, int]:
        grid = grid_of(step)
        return {"blocks": grid.blocks, "threads": grid.threads}

    def plan_figures(self, plan: Plan) -> dict[str, int]:
        return {"cluster": max((grid_of(step).cluster for step in plan.launches), default=1)}


GPU = Gpu()
