"""The kernels of plans with open sizes. Each is compiled at the first call in its size class."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from eqsat._core.gpu.size_classes import Classifier, SizeClass, classifiers
from eqsat._core.index.sizes import Dimension, UndecidedError, dimension, substituted
from eqsat._core.plan.kernel import Buffer, Kernel
from eqsat._core.plan.plan import Bundle, Plan, Step, Work
from eqsat._core.plan.renaming import renamed_work
from eqsat._core.substitution import Substitution, dimensions_of
from eqsat.runtime._executor import ARRIVED, Action, Memory, Processor
from eqsat.runtime.cuda.codegen import Function, Launch, launch_of

Scheduler: TypeAlias = Callable[[Kernel | Bundle], list[Step]]


class Loader(Processor, Protocol):
    def load(self, launches: Mapping[Any, Launch]) -> dict[Any, Function]: ...


class _Template(NamedTuple):
    """Work on buffers and dimensions that are numbered from 0, so that layers alike share it."""

    work: Kernel | Bundle
    always_round: bool
    classifiers: tuple[Classifier, ...]


class _Use(NamedTuple):
    """What a step has in the place of its template's buffers and dimensions."""

    template: _Template
    buffers: tuple[Buffer, ...]
    dimensions: tuple[Dimension, ...]


class _Code(NamedTuple):
    """The launches of a template in one size class."""

    launches: list[Launch]
    counts: list[Dimension | None]  # Each of its dimensions is a step times this, unless fixed.


class _Call(NamedTuple):
    launch: Launch
    blocks: int
    parameters: tuple[Any, ...]
    is_exact: bool = False  # It serves these sizes alone.


class OpenKernels:
    def __init__(self, processor: Loader, scheduler: Scheduler) -> None:
        self._processor, self._scheduler = processor, scheduler
        self._uses: dict[tuple[Work, bool], _Use] = {}
        self._templates: dict[tuple[Work, bool], _Template] = {}
        self._codes: dict[tuple[_Template, tuple[SizeClass, ...]], _Code | None] = {}
        self._functions: dict[str, Function] = {}  # By their source.

    def launchers(self, plan: Plan, values: Mapping[Dimension, int]) -> dict[Work, Action]:
        """The action of each step that has kernels. Whatever is new is compiled together."""
        uses = {step.work: self._use(step.work, plan.always_round) for step in plan.launches}
        keys = {
            work: (use.template, tuple(values[each] for each in use.dimensions))
            for work, use in uses.items()
        }
        calls = {key: self._calls(*key) for key in dict.fromkeys(keys.values())}
        functions = self._loaded(call for own in calls.values() for call in own)
        return {work: _action(calls[keys[work]], functions, uses[work].buffers) for work in uses}

    def _use(self, work: Work, always_round: bool) -> _Use:
        if (work, always_round) not in self._uses:
            buffers, dimensions = (*work.inputs, *work.outputs), tuple(dimensions_of(work))
            numbered = {b: Buffer(i, b.dtype, b.size) for i, b in enumerate(buffers)}
            # The user's names for the dimensions end here, and never reach the source.
            plain = {
                x: dimension(f"d{i}", x.least, x.most, order=i) for i, x in enumerate(dimensions)
            }
            general = Substitution.of(plain)(renamed_work(work, numbered.__getitem__))
            if (key := (general, always_round)) not in self._templates:
                assert isinstance(general, Kernel | Bundle)
                own = tuple(classifiers(dimensions_of([*plain.values()]), _kernels(general)))
                self._templates[key] = _Template(general, always_round, own)
            self._uses[work, always_round] = _Use(self._templates[key], buffers, dimensions)
        return self._uses[work, always_round]

    def _calls(self, template: _Template, values: Sequence[int]) -> list[_Call]:
        classes = tuple(x(value) for x, value in zip(template.classifiers, values, strict=True))
        if (template, classes) not in self._codes:
            self._codes[template, classes] = self._code(template, classes)
        if code := self._codes[template, classes]:
            triples = zip(code.counts, values, classes, strict=True)
            counts = {count: value // own.step for count, value, own in triples if count}
            calls = []
            for launch in code.launches:
                blocks, parameters = (
                    substituted(launch.blocks, counts),
                    launch.parameters.at(counts),
                )
                if blocks < 1 or parameters is None:
                    break
                calls.append(_Call(launch, blocks, parameters))
            else:
                return calls
        return [_Call(x, x.blocks, (), is_exact=True) for x in self._launches(template, values)]

    def _code(self, template: _Template, classes: Sequence[SizeClass]) -> _Code | None:
        """None if the schedules or the source need more than the class can prove."""
        sizes = [own.narrowed(x.of) for x, own in zip(template.classifiers, classes, strict=True)]
        try:
            launches = self._launches(template, sizes)
        except UndecidedError:
            return None
        return _Code(launches, [next(iter(dimensions_of(size)), None) for size in sizes])

    def _launches(self, template: _Template, sizes: Sequence[int]) -> list[Launch]:
        values = {x.of: size for x, size in zip(template.classifiers, sizes, strict=True)}
        steps = self._scheduler(Substitution.of(values)(template.work))
        generals: Sequence[Work] = [template.work] if len(steps) == 1 else _kernels(template.work)
        return [
            launch_of(step, template.always_round, general)
            for step, general in zip(steps, generals, strict=True)
        ]

    def _loaded(self, calls: Iterable[_Call]) -> dict[str, Function]:
        """A kernel for exact sizes is not kept here, so that it goes with its executor."""
        functions, new = {}, {False: dict[str, Launch](), True: dict[str, Launch]()}
        for launch, _, _, is_exact in calls:
            if launch.source in self._functions:
                functions[launch.source] = self._functions[launch.source]
            elif launch.source not in (module := new[is_exact]):
                module[launch.source] = launch.named(f"kernel{len(module)}")
        for is_exact, module in new.items():
            functions |= (loaded := self._processor.load(module) if module else {})
            if not is_exact:
                self._functions |= loaded
        return functions


def _kernels(work: Kernel | Bundle) -> list[Kernel]:
    return [work] if isinstance(work, Kernel) else [x for x in work.works if isinstance(x, Kernel)]


def _action(
    calls: Sequence[_Call], functions: Mapping[str, Function], buffers: Sequence[Buffer]
) -> Action:
    bound = [
        (
            functions[launch.source],
            blocks,
            [b if b is ARRIVED else buffers[b.number] for b in launch.arguments],
            parameters,
        )
        for launch, blocks, parameters, _ in calls
    ]

    def run(memory: Memory) -> None:
        for function, blocks, arguments, parameters in bound:
            function(blocks, (*map(memory.__getitem__, arguments), *parameters))

    return run
