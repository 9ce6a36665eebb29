"""The control-flow graph of a kernel. Each basic block is decoded on first execution."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from mmacheck.amdgpu import KernelCode
from mmacheck.sim.errors import Trap, Unsupported, UnsupportedInstruction
from mmacheck.sim.isa import decode_instruction, jumps
from mmacheck.sim.isa.modes import MODE_SETTERS, apply_mode_change
from mmacheck.sim.machine import Machine
from mmacheck.sim.operation import DecodedOperation, InstructionStep, QueueEffect
from mmacheck.sim.syntax import WaveMode, parse_operand
from mmacheck.sim.waits import PendingAccesses, WaitAnalysis, analyze_wait_counters

_BRANCHES = ("s_branch", "s_cbranch", "s_add_pc_i64")
_BARRIERS = ("s_barrier", "s_barrier_wait -1")
_TERMINATORS = (*_BRANCHES, "s_endpgm", "s_barrier", *jumps.CALLS, *jumps.JUMPS)


@dataclass(eq=False)
class BasicBlock:
    """Straight-line code. A barrier also terminates a block, since waves synchronize there."""

    start: int
    """The offset of the first instruction."""
    mode: WaveMode
    unallocated: int
    """The mask of registers that the descriptor does not allocate."""
    instructions: list[tuple[int, str]] = field(default_factory=list)
    """Pairs (pc, text), excluding a terminating branch or `s_endpgm`."""
    next: BasicBlock | None = None
    """The fall-through successor, or None if waves terminate here."""
    branch: tuple[str, BasicBlock] | None = None
    """The condition and target of a terminating `s_cbranch_*`."""
    jump: Callable[[int], BasicBlock] | None = None
    """For a call or return, maps the offset in `JUMP` to the successor block."""
    barrier: bool = False
    last_pc: int = 0
    rank: int = 0
    """The block's index in reverse post-order."""
    _wait_analyses: dict[PendingAccesses, WaitAnalysis] = field(default_factory=dict)

    @property
    def successors(self) -> list[BasicBlock]:
        """The statically known successors, the branch target first."""
        return [block for block in (self.branch[1] if self.branch else None, self.next) if block]

    @cached_property
    def steps(self) -> list[tuple[int, InstructionStep]]:
        """Pairs (pc, step) for the instructions that have an effect."""
        return [(pc, operation.step) for pc, operation in self._operations if operation.step]

    @cached_property
    def queue_effects(self) -> dict[int, QueueEffect]:
        """The effects of the instructions that enter a counter queue or wait for one, by pc."""
        return {
            pc: QueueEffect(operation.queue, operation.waits)
            for pc, operation in self._operations
            if operation.queue is not None or operation.waits
        }

    def analyze_waits(self, pending: PendingAccesses) -> WaitAnalysis:
        """Return the wait-counter analysis of this block when entered with `pending` in flight."""
        if (analysis := self._wait_analyses.get(pending)) is None:
            analysis = self._wait_analyses[pending] = analyze_wait_counters(
                self._operations, pending, self.mode.architecture
            )
        return analysis

    @cached_property
    def _operations(self) -> list[tuple[int, DecodedOperation]]:
        mode, operations = self.mode, []
        for pc, text in self.instructions:
            try:
                uses_pc = text.startswith(jumps.PREFIXES)
                operation = (
                    jumps.decode_jump(text, pc) if uses_pc else decode_instruction(text, mode)
                )
            except Unsupported as error:
                raise UnsupportedInstruction(f"{error} at offset {pc:#x} `{text}`") from None
            except (KeyError, ValueError) as error:
                raise UnsupportedInstruction(f"the syntax at offset {pc:#x} `{text}`") from error
            if (operation.uses | operation.loads) & self.unallocated:
                operation = DecodedOperation(_trap_unallocated_register)
            operations.append((pc, operation))
            if text.startswith(MODE_SETTERS):
                mode = apply_mode_change(text, mode)
        return operations


class ControlFlowGraph:
    """The basic blocks of a kernel. Code reached in two `WaveMode`s has one block per mode."""

    def __init__(self, kernel: KernelCode, mode: WaveMode, unallocated: int) -> None:
        self._unallocated = unallocated
        self.instructions = kernel.lines
        """The text of each instruction, by pc."""
        self._next_pcs: dict[int, int] = {}
        self._far_targets: dict[int, int] = {}
        for function in kernel.functions:
            pcs = list(function.instructions)
            self._next_pcs.update(zip(pcs, [*pcs[1:], function.end], strict=True))
            for target, addends in function.references:
                if function.start < target < function.end:
                    self._far_targets[addends[-1]] = target
                elif target > 0 and target not in kernel.lines:
                    raise Unsupported(f"writable data at offset {addends[0]:#x} of {kernel.name}")
        branches = (pc for pc, text in self.instructions.items() if text.startswith(_BRANCHES))
        self._labels = {*self._far_targets.values(), *map(self._get_branch_target, branches)}
        self._blocks: dict[tuple[int, WaveMode], BasicBlock] = {}
        self._first_blocks: dict[int, BasicBlock] = {}
        self._block_offsets: dict[int, set[int]] = defaultdict(set)
        self._worklist: list[tuple[int, BasicBlock]] = []
        self._ranked: set[BasicBlock] = set()
        self.entry = self._resolve_block(kernel.start, mode)

    def get_block_offsets(self, start: int) -> set[int]:
        """Return the offsets of the instructions of the block at `start`, with its terminator."""
        return self._block_offsets[start]

    def get_first_block(self, start: int) -> BasicBlock:
        """Return the block at `start`, in the first mode in which it was reached."""
        return self._first_blocks[start]

    def _get_branch_target(self, pc: int) -> int:
        text = self.instructions[pc]
        name, _, operand = text.partition(" ")
        if not isinstance(number := parse_operand(operand).constant, int):
            raise UnsupportedInstruction(f"the branch at offset {pc:#x} `{text}`")
        if name != "s_add_pc_i64":
            return number
        return self._next_pcs[pc] + (number + 2**31) % 2**32 - 2**31

    def _resolve_block(self, pc: int, mode: WaveMode) -> BasicBlock:
        """Return the block at `pc`, after building and ranking all blocks reachable from it."""
        root = self._get_block(pc, mode)
        while self._worklist:
            self._populate_block(*self._worklist.pop())
        _rank_blocks(root, self._ranked)
        return root

    def _get_block(self, pc: int, mode: WaveMode) -> BasicBlock:
        if (pc, mode) not in self._blocks:
            self._blocks[pc, mode] = BasicBlock(pc, mode, self._unallocated)
            self._first_blocks.setdefault(pc, self._blocks[pc, mode])
            self._worklist.append((pc, self._blocks[pc, mode]))
        return self._blocks[pc, mode]

    def _populate_block(self, pc: int, block: BasicBlock) -> None:
        mode, far_target = block.mode, None
        while text := self.instructions.get(pc):
            self._block_offsets[block.start].add(pc)
            if text.startswith(_TERMINATORS) and (text in _BARRIERS or "_barrier" not in text):
                self._terminate_block(block, pc, mode, far_target)
                return
            block.instructions.append((pc, text))
            if text.startswith(MODE_SETTERS):
                mode = apply_mode_change(text, mode)
            far_target = self._far_targets.get(pc, far_target)
            pc = self._next_pcs[pc]
            if pc in self._labels:
                block.next = self._get_block(pc, mode)
                return
        block.instructions.append((pc, "s_code_end"))  # The hardware would run whatever is there.

    def _terminate_block(
        self, block: BasicBlock, pc: int, mode: WaveMode, far_target: int | None
    ) -> None:
        text, next_pc = self.instructions[pc], self._next_pcs[pc]
        name = text.partition(" ")[0]
        block.last_pc = pc
        if text in _BARRIERS:
            block.instructions.append((pc, text))
            block.barrier, block.next = True, self._get_block(next_pc, mode)
        elif name in ("s_branch", "s_add_pc_i64"):
            block.next = self._get_block(self._get_branch_target(pc), mode)
        elif name.startswith("s_cbranch_"):
            block.branch = (
                name.removeprefix("s_cbranch_"),
                self._get_block(self._get_branch_target(pc), mode),
            )
            block.next = self._get_block(next_pc, mode)
        elif name != "s_endpgm":
            block.instructions.append((pc, text))
            block.jump = lambda offset: self._resolve_block(offset, mode)
            # The statically known successor, which is used only to rank blocks.
            expected = next_pc if name in jumps.CALLS else far_target
            block.next = None if expected is None else self._get_block(expected, mode)


def find_loops(entry: BasicBlock) -> dict[BasicBlock, set[BasicBlock]]:
    """Return the blocks of each natural loop that is reachable from `entry`, by its header."""
    predecessors: dict[BasicBlock, list[BasicBlock]] = {entry: []}
    worklist = [entry]
    for block in worklist:
        for successor in block.successors:
            if successor not in predecessors:
                worklist.append(successor)
            predecessors.setdefault(successor, []).append(block)
    loops = {}
    for header, sources in predecessors.items():
        if worklist := [source for source in sources if source.rank >= header.rank]:
            body = loops[header] = {header}
            for block in worklist:
                if block not in body and block.rank > header.rank:
                    body.add(block)
                    worklist += predecessors[block]
    return loops


def _trap_unallocated_register(machine: Machine) -> None:
    raise Trap("the kernel uses a register that its descriptor does not allocate")


def _rank_blocks(root: BasicBlock, seen: set[BasicBlock]) -> None:
    finished = len(seen)
    path = [] if root in seen else [root]
    seen.add(root)
    while path:
        block = path[-1]
        if unseen := next((target for target in block.successors if target not in seen), None):
            seen.add(unseen)
            path.append(unseen)
        else:
            finished += 1
            path.pop().rank = -finished
