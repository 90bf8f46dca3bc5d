"""A plan's LLVM IR for people to read, with its buffers named as in its equations.

What is compiled numbers each routine's arguments from 0, so that steps which are alike share it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from eqsat._core.plan.calls import Call
from eqsat._core.plan.kernel import Buffer
from eqsat._core.plan.plan import Plan, Work
from eqsat.runtime.cpu.jit import instruction_set
from eqsat.runtime.cpu.jobs import Argument, Job, SizeWords, jobs_of
from eqsat.runtime.cpu.panels import Panels

_DEFINITION = re.compile(r"^define .*?^}|^\S[^\n]*", re.MULTILINE | re.DOTALL)
_SYMBOL = re.compile(r"@[\w.]+")


class _Named(NamedTuple):
    job: Job
    name: str
    arguments: list[str]


def listings(plan: Plan) -> dict[Work, str]:
    """A module for each launch, for this processor."""
    return {
        step.work: _module([_comment(plan.equations(step.work)), *map(_own, jobs)])
        for step, jobs in zip(plan.steps, _by_step(plan), strict=True)
        if step.segments
    }


def listing(plan: Plan) -> str:
    """One module. A step that can use an earlier one's routine gets only a comment."""
    parts, first = [], dict[str, str]()
    for step, jobs in zip(plan.steps, _by_step(plan), strict=True):
        parts.append(_comment(plan.equations(step.work)))
        for each in jobs:
            earlier = first.setdefault(each.job.routine.name, each.name)
            again = f"{each.name} is {earlier}({', '.join(each.arguments)})."
            parts.append(_own(each) if earlier == each.name else _comment([again]))
    return _module(parts)


def _by_step(plan: Plan) -> Iterator[list[_Named]]:
    """Steps are numbered by kind, as `kernel0` and `matmul0`. Several jobs are `kernel0.0` on."""
    jobs, numbers = defaultdict(list), Counter[str]()
    for job in jobs_of(plan, instruction_set())[0]:
        jobs[job.step].append(job)
    for place, step in enumerate(plan.steps):
        name, own = f"{step.kind}{numbers[step.kind]}", jobs[place]
        numbers[step.kind] += 1
        yield [
            _Named(job, f"{name}.{i}" if len(own) > 1 else name, _arguments(plan, job.arguments))
            for i, job in enumerate(own)
        ]


def _arguments(plan: Plan, arguments: Iterable[Argument]) -> list[str]:
    """A buffer that is given twice is `in0` and then `in0.1`."""
    names, seen = [], Counter[str]()
    for x in (x for x in arguments if not isinstance(x, SizeWords)):
        if isinstance(x, Panels):
            name = f"{plan.names[x.matrix.buffer]}.packed"
        elif isinstance(x, Buffer):  # A product of 16-bit floats works on float32 copies.
            name = plan.names.get(x, f"widened{x.number}")
        else:
            name = "callback" if isinstance(x, Call) else "blas"
        names.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return names


def _own(named: _Named) -> str:
    """The routine under that name. Its inner functions take the name too, and so never clash."""
    (job, name, arguments), definitions = named, _DEFINITION.findall(named.job.routine.source)
    defined = (_SYMBOL.findall(x)[0] for x in definitions if x.startswith("define"))
    new = {x: f"@{name}.{x[1:]}" for x in defined} | {f"@{job.routine.name}": f"@{name}"}
    parameters = {f"%a{i}": f"%{argument}" for i, argument in enumerate(arguments)}

    def renamed(definition: str) -> str:
        if _SYMBOL.findall(definition)[:1] == ["@tasks"]:
            definition = re.sub(r"%a\d+\b", lambda x: parameters.get(x[0], x[0]), definition)
        return _SYMBOL.sub(lambda x: new.get(x[0], x[0]), definition)

    return "\n".join(map(renamed, definitions))


def _comment(lines: Iterable[str]) -> str:
    return "".join(f"\n; {line}" for line in lines)


def _module(parts: Iterable[str]) -> str:
    """Declarations and metadata stand once, at the end."""
    lines = "\n".join(parts).split("\n")
    shared = dict.fromkeys(x for x in lines if x.startswith(("declare ", "!")))
    return "\n".join([*(x for x in lines if x not in shared), "", *shared, ""]).lstrip()
