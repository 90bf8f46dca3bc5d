"""What came of an attempt at a proof. Reading it needs no z3."""

from dataclasses import dataclass
from enum import StrEnum

from eqsat.rules._verifier.judging import Counterexample


class Standing(StrEnum):
    PROVED = "proved"
    REFUTED = "refuted"
    SAMPLED = "sampled"


@dataclass(frozen=True)
class Proof:
    standing: Standing
    summary: str  # What kind of proof it is, or why there is none.
    bounds: str = ""
    counterexample: Counterexample | None = None

    def __str__(self) -> str:
        if self.standing is Standing.PROVED:
            return f"{self.standing} {self.summary}; {self.bounds}"
        return f"{self.standing}: {self.summary}"


LAWS = "reduction_laws"  # The name of their check.
ALL_SIZES = "for all sizes"
