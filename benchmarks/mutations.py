"""Makes small faults in the source of the rules: one change to a rule, or to a helper of one."""

import ast
import copy
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest import mock

import eqsat.rules
from eqsat._core.egraph.rule import Rule
from eqsat.rules import _catalog, _composites, _parts, _split, _states

HELPERS = _parts, _states  # Of the split rules.
MODULES = (*_catalog._SUBJECTS, _composites, *HELPERS)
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

    @property
    def key(self) -> tuple[str, str, str]:
        return self.file, self.function, self.line

    @property
    def file(self) -> str:
        return Path(self.module.__file__).name

    @property
    def line(self) -> str:
        """As it reads after the change."""
        old, lines = self.old, text_of(self.module).encode().splitlines()
        before, after = lines[old.lineno - 1], lines[old.end_lineno - 1]
        new = ast.unparse(self.new)
        new = f"({new})" if isinstance(self.new, ast.BinOp) else new
        return (
            (before[: old.col_offset] + new.encode() + after[old.end_col_offset :]).decode().strip()
        )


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


def text_of(module: ModuleType) -> str:
    return Path(module.__file__).read_text(encoding="utf-8")


def source_of(module: ModuleType) -> ast.Module:
    return ast.parse(text_of(module))


def mutants(module: ModuleType) -> Iterator[Mutant]:
    tree = source_of(module)
    functions = (x for x in tree.body if isinstance(x, ast.FunctionDef))
    owner = {node: function.name for function in functions for node in ast.walk(function)}
    for place, node in enumerate(ast.walk(tree)):
        for kind, new in changes(node) if node in owner else ():
            yield Mutant(module, owner[node], kind, place, node, new)


def reached_rules(mutant: Mutant) -> list[Rule]:
    """The rules that are, or call, the changed function, as they then are."""
    tree, names = source_of(mutant.module), {mutant.function}
    names = callers(tree, names)
    target = list(ast.walk(tree))[mutant.place]

    class Replace(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return mutant.new if node is target else self.generic_visit(node)

    module = loaded(mutant.module, Replace().visit(tree))
    if mutant.module in HELPERS:
        with (
            mock.patch.dict(sys.modules, {module.__name__: module}),
            mock.patch.object(eqsat.rules, Path(mutant.file).stem, module),
        ):
            module, names = loaded(_split, source_of(_split)), callers(source_of(_split), names)
    return [rule for rule in module.rule.rules if rule.name in names]


def callers(tree: ast.Module, names: set[str]) -> set[str]:
    """These names, and those of the module's definitions that lead to one of them."""
    for _ in tree.body:
        for x in tree.body:
            used = {getattr(node, "id", getattr(node, "attr", None)) for node in ast.walk(x)}
            if names & used:
                defined = [x.name] if hasattr(x, "name") else getattr(x, "targets", [])
                names = names | {n if isinstance(n, str) else ast.unparse(n) for n in defined}
    return names


def loaded(like: ModuleType, tree: ast.Module) -> ModuleType:
    module = ModuleType(like.__name__)
    exec(ast.unparse(tree), vars(module))
    return module
