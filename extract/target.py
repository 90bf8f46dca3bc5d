"""A target: a kind of processor, as extraction sees it.

What a kernel computes belongs to no target, and how it runs does. Extraction learns that by five
questions, under which the methods of `Target` are grouped.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar

from eqsat._core.egraph.factors import Factors
from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import (
    Apply,
    Buffer,
    GroupReduce,
    Kernel,
    Lookup,
    RowScan,
    Scalar,
    Select,
)
from eqsat._core.plan.plan import Bundle, Copy, Plan, Step, in_sequence
from eqsat._core.plan.products import Gemm
from eqsat._core.support.errors import EqsatError, require_format
from eqsat.extract._profile import P

if TYPE_CHECKING:
    from eqsat.extract.fusion.cuts import Cuts
    from eqsat.extract.fusion.pricing import Pricer

NEWEST_FORMAT = 2  # Of profiles and measurements. Format 1 names no target, for it knew only one.

F = TypeVar("F")


class CostModel(Protocol):
    def __call__(self, kernel: Any, device: Any, /) -> float:
        """Microseconds, 0 or more. Infinity rules the kernel out, if any other will do.

        The arguments are the features and the profile of the target that is planned for.
        """


class Target(ABC, Generic[P, F]):
    """`P` is its profile, and `F` its features: a dataclass of numbers that a cost model reads."""

    name: str
    profile_type: type[P]
    features_type: type[F]
    schedule_types: tuple[type, ...]
    bundled: Path  # The folder of its profiles.
    default_profile: str
    models: Mapping[str, CostModel]  # "analytic", "launches", "bytes" and "roofline".
    fitted: tuple[str, ...]  # The parameters that calibration fits.
    sector_bytes: int  # The unit in which memory is moved.
    format = NEWEST_FORMAT  # Its profiles and measurements are written in this one.

    # Which schedules can run a kernel?

    @abstractmethod
    def schedules(self, kernel: Kernel, device: P) -> Iterable[Any]:
        """At least one, and each is right. Of those that tie in price, the first is chosen."""

    # What does one cost?

    @abstractmethod
    def features(self, kernel: Kernel, schedule: Any, device: P) -> F: ...

    @abstractmethod
    def call_features(self, work: Gemm | Call | Copy, device: P) -> F: ...

    @abstractmethod
    def bytes_moved(self, counted: F, device: P) -> int:
        """To and from main memory."""

    @abstractmethod
    def breakdown(self, counted: F, device: P) -> Mapping[str, float]:
        """The microseconds that each resource would take alone, always under the same keys."""

    def check_features(self, counted: F) -> None:
        """Raises an `EqsatError` for features from a file that the models could not price."""

    # If so, its code for an open size assumes no alignment, and so it is priced at odd sizes.
    ignores_alignment = False

    def transferred(self, other: Any, kernel: Kernel, best: Any) -> Any:
        """A schedule for `kernel` whose code is that of `other`, which is for it at other sizes.

        None if there is none. `best` is the kernel's own choice.
        """

    # What is a quick bound, for pruning?

    @abstractmethod
    def launch_us(self, device: P) -> float:
        """Roughly what one more kernel costs, whatever it does."""

    @abstractmethod
    def transfer_us(self, moved_bytes: int, device: P) -> float:
        """Roughly what it costs to move so much to or from main memory."""

    def instructions(self, scalar: Scalar) -> int:
        """Roughly what one value costs, which breaks ties between candidate kernels."""
        return int(isinstance(scalar, Apply | Select | Lookup | GroupReduce | RowScan))

    # If so, selection sees kernels that save arithmetic, beside those that save bytes.
    is_arithmetic_costly = False

    def least_us(self, kernel: Kernel, schedule: Any, device: P) -> float:
        """A lower bound on the analytic price, which is far cheaper than the features."""
        return 0.0

    # Which split factors and column groups are worth offering?

    @abstractmethod
    def factors(self, device: P) -> Factors:
        """Devices with equal factors can share an e-graph."""

    # Which kernels may share a launch?

    def packed(
        self,
        steps: list[Step],
        outputs: Sequence[Buffer],
        cuts: Cuts,
        pricer: Pricer,
        out_of_time: Callable[[], bool],
    ) -> list[Step]:
        """The steps in fewer launches, as candidates. Those that share rows are joined already."""
        return steps

    def priced_bundle(self, bundle: Bundle, pricer: Pricer) -> Step:
        """By default its parts run one after another."""
        return in_sequence(bundle, list(map(pricer.price, bundle.works)))

    def phases(self, step: Step, pricer: Pricer) -> list[F]:
        """What a launch is to a cost model. Its price is the sum of theirs."""
        return [self.features(*segment, pricer.device) for segment in step.segments]

    # What reports and files say.

    def describe(self, step: Step) -> str:
        """A launch in one line. Launches of one kernel that read alike count as the same."""
        return step.schedule

    def launch_figures(self, step: Step) -> dict[str, int]:
        """The shape of a launch, as keys of the JSON output."""
        return {}

    def plan_figures(self, plan: Plan) -> dict[str, int]:
        """Further columns for `eqsat sweep`. Where one changes, the plan counts as a new one."""
        return {}

    @property
    def file_header(self) -> dict[str, object]:
        return {"format": self.format} | ({"target": self.name} if self.format > 1 else {})


AnyTarget: TypeAlias = Target[Any, Any]


def target_in_file(version: object, name: object, targets: Sequence[AnyTarget]) -> AnyTarget:
    """The target that a profile or a row of measurements is for, by its header."""
    require_format(version, NEWEST_FORMAT)
    for target in targets:
        if target.format == 1 if version == 1 and not name else target.name == name:
            return target
    names = ", ".join(target.name for target in targets)
    raise EqsatError(f"its target must be one of {names}, got {name!r}")
