"""The first candidates: priced steps for all that the outputs might need."""

import math
from collections.abc import Callable, Hashable

from eqsat._core.plan.kernel import Buffer, Kernel
from eqsat._core.plan.plan import Copy, Step, Work
from eqsat._core.support.dag import postorder
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.cuts import TIE_BREAK_US, Cuts
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.fusion.products import products
from eqsat.extract.fusion.regions import assemblies
from eqsat.extract.fusion.siblings import Siblings, multi_output_kernels
from eqsat.extract.fusion.unfused import Operand, lower


def candidates(
    buffers: Buffers, cuts: Cuts, pricer: Pricer, out_of_time: Callable[[], bool]
) -> list[Step]:
    """Each buffer's most promising producer comes first."""
    producers = _Producers(buffers, cuts, pricer, out_of_time)
    for buffer in sorted(buffers.rank, key=buffers.rank.__getitem__):
        cuts.flow_us[buffer] = producers.flow_us(buffer)
    needed = postorder(
        (buffer for buffer in buffers.outputs if buffer.size),
        lambda buffer: [x for step in producers.of(buffer) for x in step.work.inputs],
    )
    singles = [step for buffer in needed for step in producers.of(buffer)]
    works = [step.work for step in singles]
    several = multi_output_kernels(works, buffers, cuts, pricer.target.is_arithmetic_costly)
    return singles + [pricer.price(kernel) for kernel in several if not out_of_time()]


class _Producers:
    """The steps that make one buffer each. Past the deadline, they are single ops."""

    def __init__(
        self, buffers: Buffers, cuts: Cuts, pricer: Pricer, out_of_time: Callable[[], bool]
    ) -> None:
        self._buffers, self._cuts, self._pricer = buffers, cuts, pricer
        self._out_of_time = out_of_time
        self._found: dict[Buffer, list[Step]] = {buffer: [] for buffer in buffers.sources}
        self._found |= {copy: [pricer.price(Copy(x, copy))] for copy, x in buffers.copies.items()}
        self._siblings = Siblings(buffers, cuts)

    def of(self, buffer: Buffer) -> list[Step]:
        """Of those with the same inputs and rows, only the cheapest."""
        if buffer not in self._found:
            steps = map(self._pricer.price, dict.fromkeys(self._works(buffer)))
            cheapest: dict[Hashable, Step] = {}
            for step in sorted(steps, key=self._with_inputs_us):
                cheapest.setdefault((frozenset(step.work.inputs), _rows(step.work)), step)
            self._found[buffer] = list(cheapest.values())
        return self._found[buffer]

    def flow_us(self, buffer: Buffer) -> float:
        """Each reader's share of what it costs to store `buffer`. Lower ranks must have theirs."""
        buffers, target, device = self._buffers, self._pricer.target, self._pricer.device
        if buffer in buffers.always_stored or not buffer.size:
            return 0.0
        if buffer in buffers.products:
            # The library is called anyway. Fewer and larger products are the better start.
            return 1000 * TIE_BREAK_US * (64 - math.log2(self._pricer.sampled(buffer.size)))
        if buffer in buffers.worth_storing and not self._out_of_time():
            whole_us = self._stored_us(self.of(buffer)[0])
        else:  # Stored only as a last resort, so a rough figure will do.
            moved_bytes = 4 * self._pricer.sampled(buffer.bytes)
            whole_us = target.launch_us(device) + target.transfer_us(moved_bytes, device)
        return whole_us / max(buffers.users[buffer], 1)

    def _stored_us(self, step: Step) -> float:
        """A reduction that shares its read with an earlier one costs only what it adds."""
        if shared := self._siblings.add(step.work, same_inputs=True):
            alone_us, joined_us = (self._pricer.price(kernel).predicted_us for kernel in shared)
            return min(self._with_inputs_us(step), max(joined_us - alone_us, 0))
        return self._with_inputs_us(step)

    def _with_inputs_us(self, step: Step) -> float:
        return step.predicted_us + sum(self._cuts.flow_us[buffer] for buffer in step.work.inputs)

    def _works(self, buffer: Buffer) -> list[Work]:
        if call := self._buffers.foreign.get(buffer):
            return [call]
        fused = [] if self._out_of_time() else self._fused(buffer)
        works = [*fused, *self._single_ops(buffer, is_fallback=not fused)]
        is_fusable = self._cuts.can_fuse_into(buffer) and not self._out_of_time()
        if is_fusable and buffer in self._buffers.worth_storing:
            works += assemblies(buffer, self._buffers, self._best_for_tile)
        return [work for work in works if self._buffers.may_feed(work.inputs, buffer)]

    def _fused(self, buffer: Buffer) -> list[Kernel]:
        """Rows are there for reductions and scans. Without them, one flat row is best."""
        kernels = [Kernel((store,)) for store in self._cuts.stores(buffer)]
        return [k for k in kernels if k.needs_rows or k.folds or k.rows == 1] or kernels

    def _single_ops(self, buffer: Buffer, is_fallback: bool) -> list[Work]:
        buffers, works = self._buffers, list[Work]()
        for enode, result in buffers.derivations[buffer]:
            inputs = buffers.operands(enode)
            if enode.head == "MatMul":
                works += products(enode, result, buffers)
            elif buffers.may_feed(inputs, buffer) and (
                is_fallback or buffers.worth_storing.issuperset(inputs)
            ):
                operands = [Operand.stored(buffers.tensors[child]) for child in enode.children]
                works.append(lower(enode.attributes[0], operands, result))
        return works

    def _best_for_tile(self, buffer: Buffer) -> Work | None:
        is_ready = buffer in self._cuts.flow_us  # It has a lower rank, so this recursion ends.
        return next((step.work for step in self.of(buffer)), None) if is_ready else None


def _rows(work: Work) -> tuple[int, int]:
    return (work.rows, work.owned_rows) if isinstance(work, Kernel) else (0, 0)
