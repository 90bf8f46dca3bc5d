"""A plan's CUDA for people to read, with its buffers named as in its equations.

What is compiled numbers each kernel's buffers from 0, so that launches which are alike share it.
"""

from eqsat._core.plan.plan import Plan, Step, Work
from eqsat.runtime.cuda.codegen import Launch, generate, launch_of, resource


def listings(plan: Plan) -> dict[Work, str]:
    """The kernel of each launch."""
    return {x.work: _own(plan, x, number).source for number, x in enumerate(plan.launches)}


def listing(plan: Plan) -> str:
    """One translation unit. A launch that can use an earlier one's kernel gets only a comment."""
    compiled, numbers = generate(plan), {x.work: i for i, x in enumerate(plan.launches)}
    parts, first = [resource("prelude.cuh")], dict[str, int]()
    for step in plan.steps:
        equations = "".join(f"// {line}\n" for line in plan.equations(step.work))
        if not step.segments:
            parts.append(f"{equations}// This {step.kind} step has no generated kernel.\n")
            continue
        launch, number = compiled[step.work], numbers[step.work]
        if (earlier := first.setdefault(launch.name, number)) == number:
            parts.append(_own(plan, step, number).source)
        else:
            buffers = ", ".join(plan.names.get(x, "arrived") for x in launch.arguments)
            parts.append(f"{equations}// kernel{number} is kernel{earlier}({buffers}).\n")
    return "\n".join(parts)


def _own(plan: Plan, step: Step, number: int) -> Launch:
    return launch_of(step, plan.always_round, names=plan.names).named(f"kernel{number}")
