"""Measures the verifier: makes small faults in the source of the rules, and counts those it finds.

    python benchmarks/mutants.py [--every 5] [--list] [MODULE...]

Each mutant is one change to a rule or to a helper in its file. It is caught if a rule that the
change reaches fails `eqsat verify` at its default effort. A survivor is printed with its change,
and is either still right, as when a guard only limited growth, or shows a gap in the verifier.
"""

import argparse
import ast
import copy
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from eqsat._core.egraph.rule import Rule
from eqsat.rules import _catalog
from eqsat.rules._verifier import checks

EXAMPLES = 100
OTHER_BOUND = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
STRONGER = {"FINITE": "REORDERING", "REORDERING": "EXACT"}
ORDERED_CALLS = {"concat", "matmul", "select", "at_least", "less", "positions"}


class Mutant(NamedTuple):
    module: ModuleType
    function: str
    kind: str
    place: int  # Of the changed node, in the order of `ast.walk`.
    old: ast.AST
    new: ast.AST

    def __str__(self) -> str:
        where = f"{Path(self.module.__file__).name}:{self.old.lineno} {self.function}"
        return f"{where}: {ast.unparse(self.old)} -> {ast.unparse(self.new)}"


def changed(node: ast.AST, **fields: object) -> ast.AST:
    vars(new := copy.copy(node)).update(fields)
    return new


def changes(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """What the node may become, each with the kind of fault."""
    match node:
        case ast.keyword("when", ast.List(guards) as listed):
            for i in range(len(guards)):
                fewer = changed(listed, elts=guards[:i] + guards[i + 1 :])
                yield "drop a guard", changed(node, value=fewer)
        case ast.keyword("when"):
            yield "drop a guard", changed(node, value=ast.Constant(True))
        case ast.BoolOp(ast.And(), values):
            for i in range(len(values)):
                yield "drop a guard", changed(node, values=values[:i] + values[i + 1 :])
        case ast.IfExp(_, kept, ast.Constant(None)) | ast.IfExp(_, ast.Constant(None), kept):
            yield "drop a guard", kept
        case ast.BinOp(left, ast.Sub() | ast.Div() | ast.FloorDiv() | ast.Mod(), right):
            yield "swap operands", changed(node, left=right, right=left)
        case ast.Call(ast.Name(name), [first, second, *rest]) if name in ORDERED_CALLS:
            yield "swap operands", changed(node, args=[second, first, *rest])
        case ast.Compare(_, [comparison]) if type(comparison) in OTHER_BOUND:
            yield "shift a bound", changed(node, ops=[OTHER_BOUND[type(comparison)]()])
        case ast.Constant(value) if type(value) is int:
            yield "shift a bound", ast.Constant(value + 1)
        case ast.Name("axis", ast.Load()) | ast.Attribute(_, "axis"):
            yield "change an axis", ast.BinOp(node, ast.Sub(), ast.Constant(1))
        case ast.Attribute(ast.Name("Mark"), mark) if mark in STRONGER:
            yield "strengthen the mark", changed(node, attr=STRONGER[mark])


def source_of(module: ModuleType) -> ast.Module:
    return ast.parse(Path(module.__file__).read_text())


def mutants(module: ModuleType) -> Iterator[Mutant]:
    tree = source_of(module)
    functions = (x for x in tree.body if isinstance(x, ast.FunctionDef))
    owner = {node: function.name for function in functions for node in ast.walk(function)}
    for place, node in enumerate(ast.walk(tree)):
        for kind, new in changes(node) if node in owner else ():
            yield Mutant(module, owner[node], kind, place, node, new)


def reached_rules(mutant: Mutant) -> list[Rule]:
    """The mutated rules that are, or call, the changed function."""
    tree = source_of(mutant.module)
    names = {mutant.function}
    for _ in tree.body:
        for x in tree.body:
            if names & {node.id for node in ast.walk(x) if isinstance(node, ast.Name)}:
                names |= {getattr(x, "name", None), *map(ast.unparse, getattr(x, "targets", []))}
    target = list(ast.walk(tree))[mutant.place]

    class Replace(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return mutant.new if node is target else self.generic_visit(node)

    scope = {"__name__": mutant.module.__name__}
    exec(ast.unparse(Replace().visit(tree)), scope)
    return [rule for rule in scope["rule"].rules if rule.name in names]


def verdict(mutant: Mutant) -> str:
    try:
        for rule in reached_rules(mutant):
            if failure := checks.check_rule(rule, EXAMPLES, seed=0).failure:
                return "never matched" if failure.reason == "it never matched" else "caught"
    except Exception:
        return "crashed"
    return "survived"


def main(modules: list[str], every: int, is_listed: bool) -> None:
    checks.SMALLER_DRAWS = 0  # Nobody reads the counterexamples.
    chosen = (x for x in _catalog._SUBJECTS if not modules or x.__name__.endswith(tuple(modules)))
    counts = Counter[tuple[str, str]]()
    for mutant in [x for module in chosen for x in mutants(module)][::every]:
        counts[mutant.kind, found := "listed" if is_listed else verdict(mutant)] += 1
        if found in ("listed", "survived"):
            print(mutant, flush=True)
        print(sum(counts.values()), end="\r", file=sys.stderr)
    for (kind, found), count in sorted(counts.items()):
        print(f"{kind}: {count} {found}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help="such as views or matmul")
    parser.add_argument("--every", type=int, default=1, help="take one mutant in so many")
    parser.add_argument("--list", dest="is_listed", action="store_true", help="and run none")
    main(**vars(parser.parse_args()))
