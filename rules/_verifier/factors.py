"""The factors that rules are verified with."""

from eqsat._core.egraph.factors import Factors

# A rule must hold for any target's. These are small enough for drawn tensors to be split.
SMALL_FACTORS = Factors(
    part_counts=(4, 16, 64),
    max_offered=3,
    min_part=32,
    max_partials=1 << 14,
    columns_per_task=16,
    alignment=16,
    held_part=512,
    row_part_counts=(4, 128),
    min_owned_rows=3,
    max_folded_columns=1 << 15,
    groups=tuple(2**n for n in range(1, 9)),
)
