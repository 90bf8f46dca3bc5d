"""The priced steps that a plan is chosen from."""

import math
from collections.abc import Callable, Hashable

from eqsat._core.plan.kernel import Buffer, Kernel
from eqsat._core.plan.plan import Step, Work
from eqsat._core.support.dag import postorder
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.cuts import TIE_BREAK_US, Cuts
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.fusion.products import products
from eqsat.extract.fusion.regions import assemblies
from eqsat.extract.fusion.siblings import Siblings, fits, sharing_reductions, with_folds
from eqsat.extract.fusion.unfused import Operand, lower


def candidates(
    buffers: Buffers, cuts: Cuts, pricer: Pricer, out_of_time: Callable[[], bool]
) -> list[Step]:
    """Steps for all that the outputs might need. Each buffer's most promising comes first."""
    producers: dict[Buffer, list[Step]] = {buffer: [] for buffer in buffers.sources}

    one_read = Siblings(buffers, cuts)

    def flow_us(step: Step) -> float:
        return step.predicted_us + sum(cuts.flow_us[buffer] for buffer in step.work.inputs)

    def producers_of(buffer: Buffer) -> list[Step]:
        if buffer not in producers:
            works = _works(buffer, buffers, None if out_of_time() else cuts)
            if cuts.can_fuse_into(buffer) and buffer in buffers.worth_storing:
                bundles = filter(fits, assemblies(buffer, buffers, best_for_tile))
                works += (b for b in bundles if buffers.may_feed(b.inputs, buffer))
            cheapest: dict[Hashable, Step] = {}
            for step in sorted(map(pricer.price, works), key=flow_us):
                cheapest.setdefault((frozenset(step.work.inputs), _rows(step.work)), step)
            producers[buffer] = list(cheapest.values())
        return producers[buffer]

    def best_for_tile(buffer: Buffer) -> Work | None:
        is_ready = buffer in cuts.flow_us  # It has a lower rank, so this recursion ends.
        return next((step.work for step in producers_of(buffer)), None) if is_ready else None

    for buffer in sorted(buffers.rank, key=buffers.rank.__getitem__):
        if buffer in buffers.always_stored or not buffer.size:
            whole_us = 0.0
        elif buffer in buffers.products:
            # The library is called anyway. Fewer and larger products are the better start.
            cuts.flow_us[buffer] = 1000 * TIE_BREAK_US * (64 - math.log2(buffer.size))
            continue
        elif buffer in buffers.worth_storing and not out_of_time():
            best = producers_of(buffer)[0]
            whole_us = flow_us(best)
            if shared := one_read.add(best.work, same_inputs=True):
                alone_us, joined_us = (pricer.price(kernel).predicted_us for kernel in shared)
                whole_us = min(whole_us, max(joined_us - alone_us, 0))
        else:  # Stored only as a last resort, so a rough figure will do.
            target, device = pricer.target, pricer.device
            whole_us = target.launch_us(device) + target.transfer_us(4 * buffer.bytes, device)
        cuts.flow_us[buffer] = whole_us / max(buffers.users[buffer], 1)

    needed = postorder(
        (buffer for buffer in buffers.outputs if buffer.size),
        lambda buffer: [x for step in producers_of(buffer) for x in step.work.inputs],
    )
    singles = [step for buffer in needed for step in producers[buffer]]
    siblings = Siblings(buffers, cuts)
    for step in sorted(singles, key=lambda step: buffers.rank[step.work.outputs[0]]):
        for same_inputs in True, False:
            siblings.add(step.work, same_inputs)
    alone = [step.work for step in singles]
    joined = [*siblings.kernels, *with_folds(alone, buffers)]
    if pricer.target.is_arithmetic_dear:
        joined += sharing_reductions(alone, buffers, cuts)
    return singles + list(map(pricer.price, dict.fromkeys(joined)))


def _works(buffer: Buffer, buffers: Buffers, cuts: Cuts | None) -> list[Work]:
    fused = [Kernel((store,)) for store in cuts.stores(buffer)] if cuts else []
    # Rows are there for reductions. A kernel that has none does best with one flat row.
    useful = [k for k in fused if k.reductions or k.folds or k.rows == 1] or fused
    works: list[Work] = list(useful)
    for enode, result in buffers.derivations[buffer]:
        inputs = buffers.operands(enode)
        if enode.head == "MatMul":
            found = products(enode, result, buffers)
            works += (product for product in found if buffers.may_feed(product.inputs, buffer))
        elif buffers.may_feed(inputs, buffer) and (
            not fused or buffers.worth_storing >= set(inputs)
        ):
            operands = [Operand.stored(buffers.tensors[child]) for child in enode.children]
            works.append(lower(enode.attributes[0], operands, result))
    return list(dict.fromkeys(works))


def _rows(work: Work) -> tuple[int, int]:
    return (work.rows, work.owned_rows) if isinstance(work, Kernel) else (0, 0)
