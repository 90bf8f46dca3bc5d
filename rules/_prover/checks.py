"""The proofs that `eqsat verify --prove` runs."""

from collections.abc import Callable, Sequence
from functools import partial

from eqsat._core.egraph.rule import Rule
from eqsat.rules._prover.laws import prove_laws
from eqsat.rules._prover.proofs import prove
from eqsat.rules._prover.simplifier import prove_simplifier
from eqsat.rules._prover.standing import LAWS, Proof, Standing


def proofs_of(rules: Sequence[Rule]) -> dict[str, Callable[[], Proof]]:
    """By the name of the check."""
    return {
        "simplifier": prove_simplifier,
        "audit": partial(Proof, Standing.SAMPLED, "it runs whole random graphs"),
        LAWS: prove_laws,
        **{rule.name: partial(prove, rule) for rule in rules},
    }
