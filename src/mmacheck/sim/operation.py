"""A decoded instruction: its effect, and its properties for the wait-counter analysis."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from mmacheck.sim.machine import Machine

InstructionStep = Callable[[Machine], None]


class CounterQueue(IntEnum):
    """A queue of outstanding memory instructions. Each completes in order, except as noted."""

    VECTOR = 0
    LDS = 1
    ASYNC = 2
    SCALAR = 3
    """Scalar loads complete in any order."""
    STORE = 4
    """gfx11 and later. Stores write no register, so only `Machine.first_store` tracks them."""


class QueueEffect(NamedTuple):
    """The `queue` and `waits` of a `DecodedOperation`, in a form that can be pickled."""

    queue: CounterQueue | None
    waits: tuple[tuple[CounterQueue, int], ...]


@dataclass(slots=True)
class DecodedOperation:
    """An executable instruction. Register sets are masks with one bit per half register."""

    step: InstructionStep | None = None
    """None if the instruction changes no value."""
    uses: int = 0
    """The registers that it reads, or writes at issue."""
    queue: CounterQueue | None = None
    loads: int = 0
    """The registers that it writes when it completes."""
    lds_accesses: int = 0
    clobbers: int = 0
    """The other half of a half-loaded register, if a concurrent write to that half can be lost."""
    outlasts_barriers: bool = False
    """Whether it is a global access that a barrier orders only after it has completed."""
    writes: int = 0
    """The subset of `uses` that is the destination of a vector ALU instruction."""
    counts_as_lds: bool = False
    """Whether it also occupies a slot in the LDS queue."""
    waits: tuple[tuple[CounterQueue, int], ...] = ()
    """Pairs (queue, count): it waits until at most `count` instructions remain in `queue`."""
    signals: bool = False
    """Whether it signals the workgroup's barrier."""
