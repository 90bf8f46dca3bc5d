"""Compiles an equation to egglog commands.

Attributes are interned integers in the e-graph. An equation that only passes them along is one
egglog rule. One that needs Python is two: the first records the attributes of each match as a
question, and the second rewrites the matches whose question has an answer.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

from eqsat._core.egraph.analysis import UNMASKED
from eqsat._core.egraph.evaluation import Block, Program
from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.rule import FACTORS, Equation, Mark
from eqsat._core.egraph.symbols import (
    DeferredCall,
    DoesNotApply,
    EachOf,
    Symbol,
    Unknown,
    symbols_in,
)
from eqsat._core.egraph.terms import Property, Tensor, Term, having, item_by_item
from eqsat._core.index.sizes import UndecidedError
from eqsat._core.ir.ops import Composite, Op


class _Code(NamedTuple):
    """What Python works out for a match, in this order."""

    program: Program
    shape_guards: list[Block]
    per: Block
    guards: list[Block]
    options: Block
    results: Block


class CompiledEquation:
    """`limit_scale` multiplies the equation's limit on matches of one kind.

    `total_limit` is on all its distinct matches together.
    """

    def __init__(
        self,
        equation: Equation,
        mark: Mark,
        intern: Callable[[Hashable], int],
        skips_loops: bool = False,
        limit_scale: float = 1,
        total_limit: float = math.inf,
    ) -> None:
        self.has_met_limit = False  # It has refused a match that it would else have rewritten.
        self.properties: dict[str, int] = {}  # The relations used, with their counts of attributes.
        self._intern, self._knows_open_sizes = intern, equation._knows_open_sizes
        self._match_limit = equation._match_limit
        self._limit = self._match_limit.count * (
            limit_scale if self._match_limit.follows_effort else 1
        )
        self._matches_left = total_limit * limit_scale
        self._matched: Counter[tuple[Any, ...]] = Counter()
        self._guards = list(equation._guards)
        self._shape_guards: list[Symbol] = []  # These come first, for the others rely on them.
        self._names = (f"v{i}" for i in itertools.count())
        self._terms: dict[Term, str] = {}  # egglog's variable for each term.
        self._calls: dict[Term, str] = {}
        self._bound: dict[Symbol, str] = {}  # The attributes that egglog binds.
        self._defined: dict[Symbol, Symbol] = {}  # Variables that stand for a field of an op.
        self._results: dict[str, object] = {}  # The attributes that Python computes.
        self._facts: list[str] = []
        self._actions: list[str] = []

        for term in (*equation._given, equation._left):
            self._match(term)
        if skips_loops and equation._right not in equation._left._operands:
            # Once m = max(m, m), whatever a rule makes of that is another operand, without end.
            self._facts += [
                f"(!= {name} {self._terms[operand]})"
                for term, name in self._terms.items()
                if len(term._operands) > 1
                for operand in term._operands
            ]
        if mark is Mark.FINITE:
            self._match(having(cast(Tensor, equation._left), UNMASKED))
        left, right = self._terms[equation._left], self._build(equation._right)
        if left != right:
            self._actions.append(f"(union {left} {right})")
        # An op that does nothing would go on matching as a loop on its own operand.
        does_nothing = equation._left._operands == (equation._right,) and left != right
        if does_nothing or equation._retires_left:
            self._actions.append(f"(subsume {self._calls[equation._left]})")

        guards = [*self._shape_guards, *self._guards]
        wanted = [*guards, *self._results.values(), *self._match_limit.per]
        used = list(symbols_in(wanted, self._defined))
        for symbol in used:
            if isinstance(symbol, Unknown) and not self._is_bound(symbol):
                raise TypeError(f"the left side does not bind {symbol._name.removesuffix('.type')}")
        self._choices = [symbol for symbol in used if isinstance(symbol, EachOf)]
        self._asked = [symbol for symbol in used if symbol in self._bound]
        self._facts += self._type_facts()

    @property
    def heads(self) -> set[str]:
        """The tables that either side mentions."""
        return {term._head for term in self._terms if term._head}

    @property
    def asks(self) -> bool:
        """Whether a match needs an answer from Python."""
        return bool(self._shape_guards or self._guards or self._results or self._match_limit.per)

    def answers(self, question: Sequence[Any], factors: Factors) -> list[list[Any]]:
        """The computed attributes for one match: no row if a guard fails, one for each choice."""
        code = self._code
        slots = code.program.slots(*self._choices, factors, *question)
        try:
            if not all(guard.run(slots)[0] for guard in code.shape_guards):
                return []
            share = tuple(code.per.run(slots))
            is_spent = self._matched[share] >= self._limit or self._matches_left <= 0
            if is_spent and self.has_met_limit:
                return []
            if not all(guard.run(slots)[0] for guard in code.guards):
                return []
            rows = []
            for picked in itertools.product(*code.options.run(slots)):
                slots[: len(picked)] = picked
                rows.append(code.results.run(slots))
        except (DoesNotApply, UndecidedError):
            return []
        self.has_met_limit |= is_spent and bool(rows)
        self._matched[share] += 1
        self._matches_left -= 1
        return [] if is_spent else rows

    @functools.cached_property
    def _code(self) -> "_Code":
        given = [*self._choices, FACTORS, *self._asked]
        program = Program(given, self._defined, self._knows_open_sizes)
        return _Code(
            program,
            [program.block([guard]) for guard in self._shape_guards],
            program.block(self._match_limit.per),
            [program.block([guard]) for guard in self._guards],
            program.block(choice._options for choice in self._choices),
            program.block(self._results.values()),
        )

    def asking(self, label: str, ruleset: str) -> list[str]:
        """The commands that record each match's question, in the ruleset `ask_RULESET`."""
        declaration = f"(relation Ask{label} ({' i64' * len(self._asked)}))"
        asking = _rule(self._facts, [self._question(label)], f"ask_{ruleset}", f"ask {label}")
        return [declaration, asking]

    def forgetting(self, label: str, ruleset: str) -> str:
        """The command that drops the questions again, in the ruleset `forget_RULESET`."""
        question = self._question(label)
        return _rule([question], [f"(delete {question})"], f"forget_{ruleset}", f"forget {label}")

    def applying(self, label: str, ruleset: str) -> list[str]:
        """The commands that rewrite each match that has an answer, or that needs none."""
        if not self.asks:
            return [_rule(self._facts, self._actions, ruleset, f"apply {label}")]
        columns = ["0", *map(self._bound.__getitem__, self._asked), *self._results]
        facts = [*self._facts, f"(Answer{label} {' '.join(columns)})"]  # No row of a file is empty.
        declaration = f"(relation Answer{label} ({' i64' * len(columns)}))"
        return [declaration, _rule(facts, self._actions, ruleset, f"apply {label}")]

    def _question(self, label: str) -> str:
        return f"(Ask{label} {' '.join(map(self._bound.__getitem__, self._asked))})"

    def _type_facts(self) -> list[str]:
        """Looks up the types of those tensor variables whose types are used."""
        words = set(" ".join([*self._actions, self._question("")]).replace(")", " ").split())
        return [
            f"(= {self._bound[symbol]} (type {name}))"
            for term, name in self._terms.items()
            if isinstance(term, Tensor) and term._head is None
            for symbol in [cast(Symbol, term._type)]
            if self._bound[symbol] in words or not self._facts
        ]

    def _match(self, term: Term) -> str:
        """Adds the facts that find `term`, and returns the variable that they bind to it."""
        if term not in self._terms:
            operands = [self._match(operand) for operand in term._operands]
            call = self._call(term, list(map(self._bind, term._attributes)), operands)
            name = self._terms[term]
            if term._head:
                self._facts.append(call if isinstance(term, Property) else f"(= {name} {call})")
            elif isinstance(term, Tensor):
                self._bound[cast(Symbol, term._type)] = next(self._names)
        return self._terms[term]

    def _bind(self, attribute: Any) -> str:
        """egglog binds a whole op. Its fields are taken apart, or compared, in Python."""
        if not isinstance(attribute, Symbol):
            return str(self._intern(attribute))
        if isinstance(attribute, Unknown) and attribute not in self._defined:
            return self._bound.setdefault(attribute, next(self._names))
        found = Unknown("found", object)
        for wanted, value in fields_of(attribute, found):
            if isinstance(wanted, Unknown) and not self._is_bound(wanted):
                self._defined[wanted] = value
            else:
                self._shape_guards.append(DeferredCall(operator.eq, wanted, value))
        return self._bound.setdefault(found, next(self._names))

    def _is_bound(self, variable: Unknown) -> bool:
        return variable is FACTORS or variable in self._bound or variable in self._defined

    def _build(self, term: Term) -> str:
        """Adds the actions that make `term`, and returns the variable that holds it."""
        if term not in self._terms:
            if term._head is None:
                raise TypeError(f"the left side does not bind {term._name}")
            operands = [self._build(operand) for operand in term._operands]
            if term._head == "Both":
                self._actions.append(f"(union {' '.join(operands)})")
                return self._terms.setdefault(term, operands[0])
            call = self._call(term, list(map(self._attribute, term._attributes)), operands)
            name = self._terms[term]
            self._actions.append(call if isinstance(term, Property) else f"(let {name} {call})")
            if isinstance(term, Tensor) and not isinstance(term, Property):
                self._actions.append(f"(set (type {name}) {self._attribute(term._type)})")
        return self._terms[term]

    def _call(self, term: Term, attributes: list[str], operands: list[str]) -> str:
        """Gives `term` its variable, which a property shares with its subject, and spells it."""
        if isinstance(term, Property):
            self.properties[str(term._head)] = len(attributes)
        self._terms[term] = operands[0] if isinstance(term, Property) else next(self._names)
        self._calls[term] = f"({term._head} {' '.join(attributes + operands)})"
        return self._calls[term]

    def _attribute(self, attribute: object) -> str:
        if not isinstance(attribute, Symbol):
            return str(self._intern(attribute))
        if attribute in self._bound:
            return self._bound[attribute]
        name = next(self._names)
        self._results[name] = attribute
        return name


def fields_of(attribute: Any, found: Symbol) -> list[tuple[Any, Symbol]]:
    """Each part that a pattern states of an op, with that part of the op which was `found`."""
    op = attribute._function if isinstance(attribute, DeferredCall) else None
    if not (isinstance(op, type) and issubclass(op, Op)):
        return [(attribute, found)]
    fields = (getattr(found, field.name) for field in dataclasses.fields(op))
    pairs = list(zip(attribute._arguments, fields, strict=True))
    return [item for pair in pairs for item in item_by_item(*pair)] if op is Composite else pairs


def _rule(facts: Sequence[str], actions: Sequence[str], ruleset: str, name: str) -> str:
    return f'(rule ({" ".join(facts)}) ({" ".join(actions)}) :ruleset {ruleset} :name "{name}")'
