"""How the workers of a kernel share out its job.

A worker is one turn of a kernel's `prange`, and has scratch memory of its own. Workers claim tasks
from a counter, so a slow thread does fewer. A result never depends on who did which task.
"""

from numbann.kernels.cpu.compiling.decorators import by_address, inlined
from numbann.kernels.cpu.compiling.pointers import field
from numbann.kernels.cpu.compiling.routines import inline_routine
from numbann.kernels.cpu.passes.block import Block
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.atomics import fetch_add, flush_subnormals, restore_subnormals
from numbann.kernels.cpu.vector.simd import INDEX, Pointer, Value
from numbann.kernels.cpu.vector.target import CACHE_LINE
from numbann.kernels.records import Bytes, Doubles, Record, record

WORKER_GAP = 4096  # bytes between workers' scratch, which keep their prefetchers apart


@record
class Job(Record):
    """What is prepared once for a model and a shape of call. Each kernel adds its own fields."""

    tasks: int
    tasks_per_launch: int  # between launches, Python sees Ctrl-C
    work: float  # multiply-adds
    scratch_bytes: int  # for each worker

    # Each launch has a copy of the job, and these are its own.
    workers: int = 1
    next_task: int = 0
    stop_task: int = 0  # 0 for all the tasks in one launch
    faults: int = 0  # blocks of X that were not finite
    idle_workers: int = 0  # that came too late for any task


@inline_routine
def block_at(memory: Bytes) -> Block:
    """At the start of the next cache line."""
    address = Value(simd.builder().ptrtoint(memory.raw, INDEX))
    block: Block = memory + ((0 - address) & (CACHE_LINE - 1))
    return block


@inline_routine
def as_reals(memory: Bytes) -> Pointer:
    pointer: Pointer = memory
    return pointer


@inline_routine
def as_doubles(values: Pointer) -> Doubles:
    return values


@inline_routine
def as_bytes(values: Pointer) -> Bytes:
    return values


@inline_routine
def values_of(block: Block) -> Pointer:
    return Pointer(block.raw, simd.BYTE) + Block.size


@by_address
def open_block(memory: Bytes) -> Block:
    block: Block = block_at(memory)
    block.values = values_of(block)
    block.weight = None
    block.order = None
    block.next_params = None
    block.first_z = None
    block.d_inputs = None
    block.drop_threshold = 0
    block.batch_start = 0
    block.faults = 0
    block.tasks_done = 0
    flush_subnormals(field(block, "float_mode"))
    return block


@inlined
def close_block(block: Block) -> None:
    restore_subnormals(field(block, "float_mode"))


@inlined
def start_worker(job: Job, scratch: Bytes, worker: int) -> Block:
    return open_block(scratch + worker * (job.scratch_bytes + WORKER_GAP))


@by_address
def claim_task(job: Job, block: Block) -> bool:
    """Put the next task that nobody has in `block.task`, and return whether there was one."""
    block.task = fetch_add(field(job, "next_task"), 1)
    is_task: bool = block.task < (job.stop_task or job.tasks)
    block.tasks_done += is_task
    return is_task


@by_address
def end_worker(job: Job, block: Block) -> None:
    """Report to the job, and give the thread its floating-point mode back."""
    if block.faults:
        fetch_add(field(job, "faults"), block.faults)
    if block.tasks_done == 0:
        fetch_add(field(job, "idle_workers"), 1)
    close_block(block)
