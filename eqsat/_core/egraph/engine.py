"""Runs single iterations of rules on an e-graph in egglog, and answers their questions."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from eqsat._core.egraph import analysis
from eqsat._core.egraph.compiler import CompiledEquation
from eqsat._core.egraph.database import Database
from eqsat._core.egraph.factors import Factors
from eqsat._core.egraph.rule import Equation, Rule, Stage
from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.egraph.tables import Tables
from eqsat._core.ir.graph import Graph
from eqsat._core.support.errors import RuleError

# An equation that runs until nothing changes may rewrite so many distinct matches for each node of
# the graph. A tensor that repeats its data has far more views than that.
MATCHES_PER_NODE = 24


class TooManyMatchesError(Exception):
    """An iteration was not run, since it could have taken all the memory. It names a rule."""


class EgglogGraph:
    """With `watch`, rules take turns, and it is called after each turn that changes the e-graph.

    Most graphs never need most equations, so egglog hears of one only once it could match, and of
    its right side only once it has.
    """

    def __init__(
        self,
        graph: Graph,
        rules: Iterable[Rule],
        factors: Factors,
        database: Database,
        watch: Callable[[Rule, Snapshot], None] | None = None,
        limit_scale: float = 1,
    ) -> None:
        self.fired: Counter[str] = Counter()
        self._database = database
        self._factors, self._watch, self._limit_scale = factors, watch, limit_scale
        self.tables = Tables(graph, database)
        self._total_limit = MATCHES_PER_NODE * max(len(graph.nodes), 10)
        self._waiting: dict[Stage, list[tuple[Rule, Equation]]] = defaultdict(list)
        for rule in rules:
            self._waiting[rule.stage] += [(rule, equation) for equation in rule.equations]
        self._equations: dict[str, tuple[Rule, CompiledEquation]] = {}
        self._rulesets: dict[Stage, dict[str, Rule]] = defaultdict(dict)
        self._answered: dict[str, set[tuple[int, ...]]] = {}  # The questions, by label.
        # By ruleset, how many matches of each equation wait for an answer.
        self._asking: dict[str, Counter[str]] = defaultdict(Counter)
        self._applying: set[str] = set()
        self._stages_inheriting: set[Stage] = set()  # Those that ask for hereditary properties.

    @property
    def limited(self) -> set[str]:
        """The rules that a limit on matches has held back."""
        return {rule.name for rule, equation in self._equations.values() if equation.has_met_limit}

    def step(
        self,
        stage: Stage,
        deadline: float = math.inf,
        max_matches: float = math.inf,
        max_answers: float = math.inf,
    ) -> bool:
        """Runs one iteration of a stage's rules, and says whether the e-graph changed.

        Questions past `max_answers` for one equation are kept for the next iteration.
        """
        self._install(stage)
        if stage in self._stages_inheriting:
            self.tables.inherit()
        changed = False
        for ruleset, rule in self._rulesets[stage].items():
            asked = self._iterate(f"ask_{ruleset}", rule)[1]
            self._asking[ruleset].update(asked)
            if self._asking[ruleset].total() > max_matches:
                (label, _), *_ = self._asking[ruleset].most_common()
                raise TooManyMatchesError(self._equations[label][0].name)
            for label in sorted(self._asking[ruleset]):
                self._answer(label, ruleset, deadline, max_answers)
            if self._asking[ruleset] and max_answers == math.inf:
                self._database.run(f"(run forget_{ruleset} 1)")
                self._asking[ruleset].clear()
            updated, matches = self._iterate(ruleset, rule)
            for label, count in matches.items():
                self.fired[self._equations[label][0].name] += count
            changed |= updated
            if updated and self._watch:
                self._watch(rule, self.tables.snapshot())
        if changed:
            self.tables.recount()
        return changed

    def _install(self, stage: Stage) -> None:
        """Declares the equations that could now match."""
        waiting, self._waiting[stage] = self._waiting[stage], []
        present = self.tables.present
        for rule, equation in waiting:
            if not present >= equation._heads:
                self._waiting[stage].append((rule, equation))
                continue
            repeats = stage in (Stage.SIMPLIFY, Stage.ALGEBRA)
            total = self._total_limit if repeats else math.inf
            compiled = CompiledEquation(
                equation, rule.mark, self.tables.intern, repeats, self._limit_scale, total
            )
            self.tables.declare_composites(compiled.heads)
            for relation, attributes in compiled.properties.items():
                self.tables.declare_property(relation, attributes)
                if relation in analysis.HEREDITARY:
                    self._stages_inheriting.add(stage)
            label = f"{len(self._equations):03}"
            ruleset = stage.value + (label if self._watch else "")
            if ruleset not in self._rulesets[stage]:
                self._rulesets[stage][ruleset] = rule
                self._database.run(*(f"(ruleset {x}{ruleset})" for x in ("", "ask_", "forget_")))
            self._equations[label] = rule, compiled
            commands = compiled.asking if compiled.asks else compiled.applying
            self._database.run(*commands(label, ruleset))

    def _answer(self, label: str, ruleset: str, deadline: float, max_answers: float) -> None:
        """Answers each new question once, in an order that repeats from run to run."""
        (rule, equation), intern = self._equations[label], self.tables.intern
        if label not in self._answered:
            self._database.run(equation.forgetting(label, ruleset))
        answered, rows = self._answered.setdefault(label, set()), list[list[int]]()
        for question in sorted(set(self._database.integers(f"Ask{label}")) - answered):
            if len(rows) >= max_answers or time.monotonic() >= deadline:
                break
            answered.add(question)
            try:
                attributes = [intern.attributes[i] for i in question]
                answers = equation.answers(attributes, self._factors)
                rows += [[0, *question, *map(intern, answer)] for answer in answers]
            except Exception as error:
                raise RuleError.raised(rule.name, rule.statement, error) from error
        if rows:
            if label not in self._applying:
                self._applying.add(label)
                self._database.run(*equation.applying(label, ruleset))
            self._database.insert(f"Answer{label}", rows)

    def _iterate(self, ruleset: str, rule: Rule) -> tuple[bool, dict[str, int]]:
        """Whether anything changed, and the matches of each equation that had any."""
        if (report := self._database.iterate(ruleset)) is None:
            fault = "made two tensors of different types equal"
            raise RuleError(rule.name if self._watch else None, fault)
        return report[0], {name.split()[1]: count for name, count in report[1].items()}
