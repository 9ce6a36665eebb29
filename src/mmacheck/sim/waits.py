"""Tracks the wait counters, to detect registers that are used before their load completes.

The instructions in flight depend on a wave's path and not on its data. So a block is analyzed once
per `PendingAccesses` state at its entry, however many waves and iterations execute it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from mmacheck.sim.operation import CounterQueue, DecodedOperation
from mmacheck.sim.ordering import InFlight
from mmacheck.sim.syntax import format_register
from mmacheck.targets import Architecture

_MAX_QUEUE_LENGTH = 64
"""No wait can encode a larger count, so older instructions are merged into one slot."""
_CDNA_CAPACITIES = {CounterQueue.VECTOR: 63, CounterQueue.LDS: 15}
_RDNA_CAPACITIES = {CounterQueue.VECTOR: 63, CounterQueue.LDS: 63}
_FULL_COUNTER_CAVEAT = " unless a full counter stalls, which is not documented for this chip"


class IssuedAccess(NamedTuple):
    """A memory instruction in flight."""

    pc: int
    loads: int
    clobbers: int
    lds_accesses: int
    outlasts_barriers: bool


class UnorderedAccesses(NamedTuple):
    """The accesses that a barrier does not order, since they were in flight at its signal."""

    lds_accesses: InFlight = ()
    global_loads: InFlight = ()

    def add_accesses(self, issued: Iterable[IssuedAccess]) -> UnorderedAccesses:
        in_order = sorted(issued)
        return UnorderedAccesses(
            self.lds_accesses + tuple(one.pc for one in in_order for _ in range(one.lds_accesses)),
            self.global_loads + tuple(one.pc for one in in_order if one.outlasts_barriers),
        )


QueueSlot = frozenset[IssuedAccess]
"""A position in a queue. Waves that took different paths hold different instructions in it."""


class PendingAccesses(NamedTuple):
    """The memory instructions that a group of waves has in flight."""

    queues: tuple[tuple[QueueSlot, ...], ...] = ((),) * len(CounterQueue)
    """Oldest first."""
    unordered: UnorderedAccesses | None = None
    """None unless the waves have signalled a barrier."""

    def merge(self, other: PendingAccesses) -> PendingAccesses:
        """Return the union of this state and `other`."""
        if self == other:
            return self
        queues = tuple(map(_merge_queues, self.queues, other.queues))
        if self.unordered is None or other.unordered is None:
            return PendingAccesses(queues)
        pairs = zip(self.unordered, other.unordered, strict=True)
        either = (tuple((Counter(left) | Counter(right)).elements()) for left, right in pairs)
        return PendingAccesses(queues, UnorderedAccesses(*either))


class WaitAnalysis(NamedTuple):
    """The result of tracking the wait counters through a block."""

    pending: PendingAccesses
    missing_waits: list[tuple[int, str]]
    """Pairs of an instruction offset and the register that it uses too early."""
    overtaken: dict[int, InFlight]
    """For each LDS access, the direct loads to LDS that are in flight."""


def analyze_wait_counters(
    operations: Iterable[tuple[int, DecodedOperation]],
    pending: PendingAccesses,
    architecture: Architecture,
) -> WaitAnalysis:
    """Track the counters through `operations`, pairs (pc, operation), starting from `pending`."""
    capacities = _CDNA_CAPACITIES if architecture.generation == 9 else _RDNA_CAPACITIES
    queues = [list(queue) for queue in pending.queues]
    unordered = pending.unordered
    missing_waits: list[tuple[int, str]] = []
    overtaken: dict[int, InFlight] = {}
    loading = [_get_loading_mask(queue) for queue in queues]
    any_loading = _combine_masks(loading)
    direct = _find_direct_loads(queues)
    for pc, operation in operations:
        if operation.waits:
            for name, count in operation.waits:
                if len(queues[name]) > count and (count == 0 or name is not CounterQueue.SCALAR):
                    del queues[name][: len(queues[name]) - count]
                    loading[name] = _get_loading_mask(queues[name])
            any_loading = _combine_masks(loading)
            direct = direct and _find_direct_loads(queues)
            continue
        if any_loading & (operation.uses | operation.loads):
            missing_waits += (
                (pc, location) for location in _find_early_uses(operation, queues, capacities)
            )
        if operation.signals:
            unordered = UnorderedAccesses().add_accesses(_iterate_issued(queues))
        if operation.counts_as_lds and 0 < len(queues[CounterQueue.LDS]) < _MAX_QUEUE_LENGTH:
            queues[CounterQueue.LDS].append(frozenset())
        if operation.queue is None or operation.queue is CounterQueue.STORE:
            continue
        queue, loads = queues[operation.queue], operation.loads
        issued = IssuedAccess(
            pc, loads, operation.clobbers, operation.lds_accesses, operation.outlasts_barriers
        )
        if queue or loads or issued.lds_accesses:
            queue.append(frozenset([issued]))
        if architecture.stalls_when_full and len(queue) > capacities.get(
            operation.queue, len(queue)
        ):
            del queue[0]
            loading[operation.queue] = _get_loading_mask(queue)
        elif len(queue) > _MAX_QUEUE_LENGTH:
            queue[:2] = [queue[0] | queue[1]]
        loading[operation.queue] |= loads | issued.clobbers
        any_loading |= loads | issued.clobbers
        if unordered is not None:
            unordered = unordered.add_accesses([issued])
        if (issued.lds_accesses or direct) and operation.queue is not CounterQueue.LDS:
            direct = _find_direct_loads(queues)
        elif issued.lds_accesses and direct:
            overtaken[pc] = direct
    # Scalar loads have no order, so one slot holds them all.
    if queues[CounterQueue.SCALAR]:
        queues[CounterQueue.SCALAR] = [frozenset().union(*queues[CounterQueue.SCALAR])]
    return WaitAnalysis(
        PendingAccesses(tuple(map(tuple, queues)), unordered), missing_waits, overtaken
    )


def _find_early_uses(
    operation: DecodedOperation, queues: list[list[QueueSlot]], capacities: dict[CounterQueue, int]
) -> Iterator[str]:
    for name, queue in zip(CounterQueue, queues, strict=True):
        # A load may follow another into the same register if they complete in order.
        in_order = name is operation.queue and name is not CounterQueue.SCALAR
        used = operation.uses if in_order else operation.uses | operation.loads
        # Either of two writes to a register's halves may put back the old value of the other.
        exposed = operation.writes | (0 if in_order else operation.loads)
        excess = queue[: -capacities[name]] if name in capacities else []
        for issued in _iterate_issued([queue]):
            load = f"the load at offset {issued.pc:#x}"
            if early := used & issued.loads:
                caveat = _FULL_COUNTER_CAVEAT * any(issued in slot for slot in excess)
                yield f"{_format_first_register(early)}, which {load} is still loading{caveat}"
            elif early := exposed & issued.clobbers:
                yield f"{_format_first_register(early)}, whose other half {load} is still loading"


def _format_first_register(halves: int) -> str:
    return format_register((halves & -halves).bit_length() - 1 >> 1)


def _combine_masks(masks: Iterable[int]) -> int:
    union = 0
    for mask in masks:
        union |= mask
    return union


def _get_loading_mask(queue: list[QueueSlot]) -> int:
    return _combine_masks([issued.loads | issued.clobbers for slot in queue for issued in slot])


def _iterate_issued(queues: list[list[QueueSlot]]) -> Iterator[IssuedAccess]:
    return (issued for queue in queues for slot in queue for issued in slot)


def _find_direct_loads(queues: list[list[QueueSlot]]) -> InFlight:
    issued = _iterate_issued([queues[CounterQueue.VECTOR], queues[CounterQueue.ASYNC]])
    return UnorderedAccesses().add_accesses(issued).lds_accesses


def _merge_queues(
    first: tuple[QueueSlot, ...], second: tuple[QueueSlot, ...]
) -> tuple[QueueSlot, ...]:
    """Merge two queues, aligned at the newest entry, from which waits count."""
    empty_slot: QueueSlot = frozenset()
    pairs = zip_longest(reversed(first), reversed(second), fillvalue=empty_slot)
    return tuple(one | other for one, other in pairs)[::-1]
