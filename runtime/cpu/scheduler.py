"""The native code that shares a step's tasks among threads.

A step is cut into chunks. Each thread starts on a share of its own, which keeps its data in its own
cache from call to call, and then takes what is left of the others'. The caller works too, and
waits only for chunks that have been started, so a thread that gets no core holds nobody up.

The pool's state says who may touch the step. The caller opens it, and bumps the epoch for the
workers to see. A worker counts itself in only while it is open, and out when no chunk is left. The
caller closes it and waits for a count of 0, marking the state as waiting if it goes to sleep.

Threads are started and put to sleep by the functions of Python's C interface that need no GIL, and
which every platform has.

A caller that runs between OpenMP's parallel regions, as PyTorch's does, lends us OpenMP's threads
instead. They spin for milliseconds after each region, and would take the cores from ours.
"""

from enum import IntEnum

from eqsat._core.cpu.schedule import LINE_BYTES
from eqsat.runtime.cpu.jit import InstructionSet, python_function
from eqsat.runtime.cpu.llvm import BIT, I32, PTR, U64, VOID, IrFunction, Module, Type, Value

WORD_BYTES = 8
SPINS = 4096  # About 100 us: longer than the gap between two steps, or two calls in a loop.
_APART = 2 * LINE_BYTES // WORD_BYTES  # Words that different threads write share no pair of lines.
_OPEN, _WAITING, _WORKER = 1, 2, 4  # The parts of the pool's state. The last is a count.
_MXCSR_FLAGS, _MXCSR_DEFAULT = 0x3F, 0x1F80


class StepWord(IntEnum):
    """The words of a step. The slots of its arguments follow."""

    ROUTINE, TASKS, CHUNKS, NEXT, SLOTS = range(5)


class CallWord(IntEnum):
    """The words that describe one caller's run of a plan. `OPENMP` is `GOMP_parallel`, or 0."""

    POOL, THREADS, ADDRESSES, SCRATCH, SCRATCH_BYTES, FIRST_STEP, OPENMP, END = range(8)


class PoolWord(IntEnum):
    """The words of the pool. Those of its threads follow."""

    IS_TAKEN, DONE = range(2)
    EPOCH, STEP, CALL, TEAM = range(_APART, _APART + 4)
    STATE, ARRIVED = range(2 * _APART, 2 * _APART + 2)
    END = 3 * _APART


class Thread(IntEnum):
    NEXT_CHUNK = 0
    IS_ASLEEP, WAKE, NUMBER, POOL = range(_APART, _APART + 4)
    END = 2 * _APART


class Imports(IntEnum):
    """Addresses come from a table, so that the code is the same in every process."""

    PyThread_acquire_lock, PyThread_release_lock = range(2)
    PyEval_SaveThread, PyEval_RestoreThread = range(2, 4)
    PyTuple_Size, PyTuple_GetItem, PyLong_AsVoidPtr, PyBool_FromLong = range(4, 8)

    @property
    def address(self) -> int:
        return python_function(self.name)

    def __call__(self, function: IrFunction, result: Type, *arguments: Value) -> Value:
        table = Value(function, PTR, "@imports")
        return function.call(result, table.at(PTR, int(self)).load(PTR).name, *arguments)


def word(record: Value, field: int, type: Type = U64) -> Value:
    return record.at(U64, int(field)).load(type)


def _read(record: Value, field: int) -> Value:
    return record.function.emit(
        U64, f"load atomic i64, {record.at(U64, int(field))} seq_cst, align 8"
    )


def _update(record: Value, field: int, operation: str, operand: int) -> Value:
    """Gives the value before."""
    at = record.at(U64, int(field))
    return record.function.emit(U64, f"atomicrmw {operation} {at}, i64 {operand} seq_cst")


def _swap(record: Value, field: int, old: Value | int, new: Value | int) -> Value:
    """Whether the word held `old`, and so now holds `new`."""
    function, at = record.function, record.at(U64, int(field))
    zero = function.constant(U64, 0)
    pair = function.emit(BIT, f"cmpxchg {at}, {zero.like(old)}, {zero.like(new)} seq_cst seq_cst")
    return function.emit(BIT, f"extractvalue {{i64, i1}} {pair.name}, 1")


def _thread(pool: Value, number: Value) -> Value:
    return pool.at(U64, number * int(Thread.END) + int(PoolWord.END))


def _wait(function: IrFunction, lock: Value) -> None:
    Imports.PyThread_acquire_lock(function, I32, lock, function.constant(I32, 1))


def _pause(function: IrFunction, isa: InstructionSet) -> None:
    if isa.is_x86:
        function.call(VOID, "@llvm.x86.sse2.pause")
    else:
        function.call(VOID, "@llvm.aarch64.isb", function.constant(I32, 15))


def _exchange_float_mode(
    function: IrFunction, isa: InstructionSet, new: Value | None = None
) -> Value:
    """Sets this thread's, by default to IEEE's. A library may have switched subnormals off."""
    if not isa.is_x86:
        old = function.call(U64, "@llvm.aarch64.get.fpcr")
        function.call(VOID, "@llvm.aarch64.set.fpcr", new or old.like(0))
        return old
    function.call(VOID, "@llvm.x86.sse.stmxcsr", register := function.variable(I32))
    old = register.load(I32)
    register.store(new or (old & _MXCSR_FLAGS | _MXCSR_DEFAULT))
    function.call(VOID, "@llvm.x86.sse.ldmxcsr", register)
    return old


def _run_tasks(call: Value, step: Value, first: Value, stop: Value, thread: Value) -> None:
    offset = thread * word(call, CallWord.SCRATCH_BYTES) // WORD_BYTES
    scratch = word(call, CallWord.SCRATCH, PTR).at(U64, offset)
    arguments = (
        word(call, CallWord.ADDRESSES, PTR),
        step.at(U64, int(StepWord.SLOTS)),
        first,
        stop,
        scratch,
    )
    call.function.call(VOID, word(step, StepWord.ROUTINE, PTR).name, *arguments)


def define_scheduler(module: Module, isa: InstructionSet) -> IrFunction:
    """Defines `worker(thread)`, which never returns, and gives `run(call)`."""
    module.declarations["@imports"] = f"@imports = global [{len(Imports)} x ptr] zeroinitializer"
    work = _define_work(module)
    _define_worker(module, work, isa)
    share = _define_share(module, work, isa)
    function = module.define("run", VOID, PTR)
    (call,), current = function.parameters, function.variable(PTR)
    current.store(word(call, CallWord.FIRST_STEP, PTR))
    callers_mode = _exchange_float_mode(function, isa)
    with function.forever() as leave_if:
        leave_if((step := current.load(PTR)).eq(0))
        share(call, step)
        current.store(word(step, StepWord.NEXT, PTR))
    _exchange_float_mode(function, isa, callers_mode)
    return function


def _define_work(module: Module) -> IrFunction:
    """Runs chunks of the pool's step until none is left."""
    function = module.define("work", VOID, PTR, U64)
    pool, me = function.parameters
    step, call, team = (
        word(pool, PoolWord.STEP, PTR),
        word(pool, PoolWord.CALL, PTR),
        word(pool, PoolWord.TEAM),
    )
    tasks, chunks = word(step, StepWord.TASKS), word(step, StepWord.CHUNKS)
    with function.loop(team) as turn, function.forever() as leave_if:
        owner = (me + turn) % team
        chunk = _update(_thread(pool, owner), Thread.NEXT_CHUNK, "add", 1)
        leave_if(chunk >= chunks * (owner + 1) // team)
        _run_tasks(call, step, tasks * chunk // chunks, tasks * (chunk + 1) // chunks, me)
    return function


def _define_worker(module: Module, work: IrFunction, isa: InstructionSet) -> None:
    function = module.define("worker", VOID, PTR)
    (thread,), seen, spins = function.parameters, function.variable(U64), function.variable(U64)
    pool, me = word(thread, Thread.POOL, PTR), word(thread, Thread.NUMBER)
    seen.store(zero := function.constant(U64, 0))
    spins.store(zero)
    _exchange_float_mode(function, isa)
    with function.forever():
        with function.forever() as leave_if:
            leave_if(_read(pool, PoolWord.EPOCH).ne(seen.load(U64)))
            _pause(function, isa)
            spins.store(spins.load(U64) + 1)
            with function.when(spins.load(U64) >= SPINS):
                # Asleep, it would come late to the next step too, and so to every one.
                is_needed = _read(pool, PoolWord.STATE).ne(0) & (me < _read(pool, PoolWord.TEAM))
                spins.store(is_needed.select(zero, spins.load(U64)))
            with function.when(spins.load(U64) >= SPINS):
                # Whoever clears the flag decides: the caller then releases the lock, and we do not.
                _update(thread, Thread.IS_ASLEEP, "xchg", 1)
                has_news = _read(pool, PoolWord.EPOCH).ne(seen.load(U64))
                with function.when(has_news):
                    leave_if(_update(thread, Thread.IS_ASLEEP, "xchg", 0).eq(1))
                _wait(function, word(thread, Thread.WAKE, PTR))
                spins.store(zero)
        seen.store(_read(pool, PoolWord.EPOCH))
        with function.forever() as leave_if:
            state = _read(pool, PoolWord.STATE)
            leave_if((state & _OPEN).eq(0))
            with function.when(_swap(pool, PoolWord.STATE, state, state + _WORKER)):
                with function.when(me < word(pool, PoolWord.TEAM)):
                    work(pool, me)
                    spins.store(zero)
                _update(pool, PoolWord.STATE, "sub", _WORKER)
                with function.when(_swap(pool, PoolWord.STATE, _WAITING, 0)):
                    Imports.PyThread_release_lock(function, VOID, word(pool, PoolWord.DONE, PTR))
                leave_if(function.constant(BIT, 1))


def _define_borrowed_worker(module: Module, work: IrFunction, isa: InstructionSet) -> Value:
    """What each of OpenMP's threads runs. There may be more of them than the team, or fewer."""
    function = module.define("borrowed_worker", VOID, PTR)
    (pool,) = function.parameters
    me = _update(pool, PoolWord.ARRIVED, "add", 1)
    with function.when(me < word(pool, PoolWord.TEAM)):
        lenders_mode = _exchange_float_mode(function, isa)
        work(pool, me)
        _exchange_float_mode(function, isa, lenders_mode)
    return Value(function, PTR, "@borrowed_worker")


def _define_share(module: Module, work: IrFunction, isa: InstructionSet) -> IrFunction:
    """Runs one step. While another caller has the pool, this one works alone."""
    borrowed_worker = _define_borrowed_worker(module, work, isa)
    function = module.define("share", VOID, PTR, PTR)
    (call, step), zero = function.parameters, function.constant(U64, 0)
    pool, chunks = word(call, CallWord.POOL, PTR), word(step, StepWord.CHUNKS)
    team = word(call, CallWord.THREADS).intrinsic("umin", chunks)
    with function.when(team > 1), function.when(_swap(pool, PoolWord.IS_TAKEN, 0, 1)):
        for field, value in (PoolWord.STEP, step), (PoolWord.CALL, call), (PoolWord.TEAM, team):
            pool.at(U64, int(field)).store(value)
        with function.loop(team) as owner:
            _thread(pool, owner).at(U64, int(Thread.NEXT_CHUNK)).store(chunks * owner // team)
        with function.when(word(call, CallWord.OPENMP).ne(0)):
            _update(pool, PoolWord.ARRIVED, "xchg", 0)
            # With a count other than its default, OpenMP would end some threads and start others.
            defaults = [function.constant(I32, 0)] * 2
            parallel = word(call, CallWord.OPENMP, PTR)
            function.call(VOID, parallel.name, borrowed_worker, pool, *defaults)
            _update(pool, PoolWord.IS_TAKEN, "xchg", 0)
            function.give()
        _update(pool, PoolWord.STATE, "or", _OPEN)
        _update(pool, PoolWord.EPOCH, "add", 1)
        with function.loop(team, 1) as number:
            thread = _thread(pool, number)
            with function.when(_swap(thread, Thread.IS_ASLEEP, 1, 0)):
                Imports.PyThread_release_lock(function, VOID, word(thread, Thread.WAKE, PTR))
        work(pool, zero)
        _update(pool, PoolWord.STATE, "sub", _OPEN)
        _wait_for_workers(pool, isa)
        _update(pool, PoolWord.IS_TAKEN, "xchg", 0)
        function.give()
    _run_tasks(call, step, zero, word(step, StepWord.TASKS), zero)
    return function


def _wait_for_workers(pool: Value, isa: InstructionSet) -> None:
    """A worker that takes long may have lost its core, and can have ours if we sleep."""
    function = pool.function
    spins = function.variable(U64)
    spins.store(function.constant(U64, 0))
    with function.forever() as leave_if:
        leave_if(_read(pool, PoolWord.STATE).eq(0))
        _pause(function, isa)
        spins.store(spins.load(U64) + 1)
        with function.when(spins.load(U64) >= SPINS):
            _update(pool, PoolWord.STATE, "or", _WAITING)
            with function.when(~_swap(pool, PoolWord.STATE, _WAITING, 0)):
                _wait(function, word(pool, PoolWord.DONE, PTR))
