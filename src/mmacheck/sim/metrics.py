"""Turns the event counts of launches into named metrics and annotated disassembly."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import prod
from operator import add
from typing import NamedTuple

from mmacheck.amdgpu.kernel import INSTRUCTION_CLASSES, classify_instruction
from mmacheck.sim.abi import KernelDispatch
from mmacheck.sim.counters import Event, EventCounts
from mmacheck.sim.operation import QueueEffect
from mmacheck.targets import (
    ARCHITECTURES,
    CDNA1,
    CDNA2,
    CDNA3,
    CDNA4,
    GFX1250,
    RDNA3,
    Architecture,
    compute_waves_per_simd,
)

_EVENT_METRICS = {
    event: event.name.lower()
    for event in Event
    if event not in (Event.BLOCK_EXECUTIONS, Event.ASSUMED_LDS_CYCLES)
}
_MATRIX_SHAPE = re.compile(r"_(\d+)x\d+x(\d+)(?:_\d+b)?_?(\w+) [av]\[(\d+):(\d+)\]")
_LISTED_INSTRUCTIONS = 12


@lru_cache(maxsize=1 << 14)
def _get_class_metric(text: str) -> str:
    return f"executed_instructions.{classify_instruction(text)}"


class MatrixCost(NamedTuple):
    """The cost of one execution of a matrix instruction."""

    cycles: int
    flops: int
    is_assumed: bool


@cache
def get_matrix_cost(text: str, architecture: Architecture, wave_size: int) -> MatrixCost:
    """Return the cycles for which instruction `text` occupies a SIMD's matrix unit.

    The cycles are those of AMD's matrix instruction calculator, and for CDNA4 of AMD's blog.
    """
    match = _MATRIX_SHAPE.search(text)
    size, depth, element, first, last = match.groups() if match else ("4", "4", "f64", "0", "1")
    area = int(size) ** 2
    if architecture.matrix_unit != "mfma":
        is_16_bit = element in ("f16", "bf16")
        cycles = 16 if is_16_bit else 8
        if architecture is RDNA3:
            cycles = 16 if element == "iu4" else 32
        elif architecture is GFX1250:  # From its peak rates.
            cycles = 16 if element == "f32" else 8 if is_16_bit else int(depth) // 16
        return MatrixCost(cycles, 2 * area * int(depth), architecture is GFX1250)
    elements = (int(last) - int(first) + 1) * wave_size // (2 if element == "f64" else 1)
    is_full_rate = architecture not in (CDNA1, CDNA2) and elements == area
    cycles = 16 if is_full_rate and element not in ("f32", "f64") else 32
    if element == "f8f6f4":  # Formats 0 and 1, of which 0 is not printed, have 8 bits.
        cycles = 16 if re.search(r"cbsz:[2-4].*blgp:[2-4]", text) else 32
    if size == "4":
        cycles = 16 if element == "f64" else 8
    else:
        cycles *= int(size) // 16
    is_published = element in ("f32", "f8f6f4") or (
        element in ("f16", "bf16") and int(size) * int(depth) == 512 and "smfmac" not in text
    )
    return MatrixCost(cycles, 2 * elements * int(depth), architecture is CDNA4 and not is_published)


@dataclass(frozen=True)
class LaunchProfile:
    """The counts of one launch, with the properties of its kernel that reports need."""

    name: str
    chip: str
    wave_size: int
    workgroup_count: int
    waves_per_workgroup: int
    waves_per_simd: int
    """The occupancy."""
    instructions: dict[int, str]
    """The text of each executed instruction, by offset."""
    executions: dict[int, int]
    """How often a wave executed each instruction, by offset."""
    matrix_costs: dict[int, MatrixCost]
    queue_effects: dict[int, QueueEffect]
    counts: EventCounts

    @property
    def wave_count(self) -> int:
        return self.workgroup_count * self.waves_per_workgroup

    @property
    def matrix_flops(self) -> int:
        """The operations of the executed matrix instructions, including those on padding."""
        return sum(cost.flops * self.executions[pc] for pc, cost in self.matrix_costs.items())

    @cached_property
    def metrics(self) -> Counter[str]:
        """The totals of this launch, by metric name."""
        classes = (f"executed_instructions.{name}" for name in INSTRUCTION_CLASSES)
        names = ["executed_instructions", *classes, "matrix_cycles", *_EVENT_METRICS.values()]
        totals = Counter(dict.fromkeys(names, 0))
        totals["executed_instructions"] = sum(self.executions.values())
        for pc, count in self.executions.items():
            totals[_get_class_metric(self.instructions[pc])] += count
        for pc, cost in self.matrix_costs.items():
            totals["matrix_cycles"] += cost.cycles * self.executions[pc]
        for (event, pc), count in sorted(self.counts.items()):
            if count and event in _EVENT_METRICS:
                totals[_EVENT_METRICS[event]] += count
                if event is Event.LDS_BANK_CONFLICT_CYCLES:
                    totals[f"{_EVENT_METRICS[event]}.{self.get_mnemonic(pc)}"] += count
        return totals

    def get_mnemonic(self, pc: int) -> str:
        return self.instructions[pc].partition(" ")[0]


def build_launch_profile(dispatch: KernelDispatch, counts: EventCounts) -> LaunchProfile:
    """Return the profile of `dispatch`, with the block executions of `counts` expanded."""
    kernel, executions, queue_effects = dispatch.kernel, Counter[int](), dict[int, QueueEffect]()
    for (event, start), count in counts.items():
        if event is Event.BLOCK_EXECUTIONS:
            executions.update(dict.fromkeys(kernel.code.get_block_offsets(start), count))
            queue_effects |= kernel.code.get_first_block(start).queue_effects
    instructions = {pc: kernel.code.instructions[pc] for pc in sorted(executions)}
    matrix_costs = {
        pc: get_matrix_cost(text, kernel.architecture, kernel.descriptor.wave_size)
        for pc, text in instructions.items()
        if text.startswith(INSTRUCTION_CLASSES["matrix"])
    }
    waves_per_simd = compute_waves_per_simd(
        kernel.chip,
        wave_size=kernel.descriptor.wave_size,
        workgroup_size=prod(dispatch.block),
        vgprs=kernel.descriptor.vgprs,
        sgprs=kernel.descriptor.sgprs,
        lds_bytes=dispatch.lds_bytes,
    )
    return LaunchProfile(
        kernel.name,
        kernel.chip,
        kernel.descriptor.wave_size,
        prod(dispatch.grid),
        dispatch.waves,
        waves_per_simd,
        instructions,
        dict(executions),
        matrix_costs,
        queue_effects,
        counts,
    )


def group_by_kernel(launches: Iterable[LaunchProfile]) -> dict[str, list[LaunchProfile]]:
    """Return `launches` by kernel name, in order of first launch."""
    groups = defaultdict(list)
    for launch in launches:
        groups[launch.name].append(launch)
    return groups


def summarize_kernel(launches: list[LaunchProfile]) -> tuple[dict[str, float], dict[str, str]]:
    """Return the total metrics of `launches` of one kernel, and notes on the assumed ones."""
    totals, assumed = Counter[str](), defaultdict[str, set[str]](set)
    for launch in launches:
        totals.update(launch.metrics)
        for (event, pc), count in launch.counts.items():
            if count and event is Event.ASSUMED_LDS_CYCLES:
                assumed["lds_cycles"].add(launch.get_mnemonic(pc))
                assumed["lds_bank_conflict_cycles"].add(launch.get_mnemonic(pc))
        for pc, cost in launch.matrix_costs.items():
            if cost.is_assumed:
                assumed["matrix_cycles"].add(launch.get_mnemonic(pc))
    notes = {name: f"assumed for {', '.join(sorted(each))}" for name, each in assumed.items()}
    if (architecture := ARCHITECTURES[launches[0].chip]) is not CDNA3:
        notes["global_cache_lines"] = f"assumed {architecture.cache_line_bytes}-byte lines"
    return dict(totals), notes


def format_listing(launches: list[LaunchProfile]) -> tuple[str, str]:
    """Return the costliest and all executed instructions of one kernel, each with its counts.

    The costliest are sorted by LDS conflict cycles, then by cache lines, then by executions.
    """
    events = Event.LDS_BANK_CONFLICT_CYCLES, Event.GLOBAL_CACHE_LINES
    instructions, counts = dict[int, str](), defaultdict[int, list[int]](lambda: [0, 0, 0])
    for launch in launches:
        instructions |= launch.instructions
        for pc, executions in launch.executions.items():
            added = *(launch.counts[event, pc] for event in events), executions
            counts[pc] = list(map(add, counts[pc], added))

    def format_rows(offsets: list[int]) -> str:
        titles = "conflict cycles", "cache lines", "executions"
        lines = [f"{launches[0].name}:", "".join(f"{title:>17}" for title in titles)]
        for pc in offsets:
            columns = "".join(f"{count:>17,}" if count else " " * 17 for count in counts[pc])
            lines.append(f"{columns}{pc:#9x}  {instructions[pc]}")
        return "\n".join(lines) + "\n"

    costliest = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    return format_rows(costliest[:_LISTED_INSTRUCTIONS]), format_rows(sorted(counts))
