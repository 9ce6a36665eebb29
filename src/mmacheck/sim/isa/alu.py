"""Builds scalar and vector ALU operations from a signature and a function on numbers.

A signature such as `u32 mask = u32 u32` gives the types of the results and of the sources, in the
order of the operands. Besides the names in `formats.TYPES` it may hold:

    mask     a lane mask, as one boolean a lane
    pair     two registers, as a list of their words
    scc      the scalar condition code, which is no operand
    @TYPE    the destination, read as a source
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import numpy as np

from mmacheck.sim.errors import Unsupported
from mmacheck.sim.formats import OPERAND_TYPES
from mmacheck.sim.isa import dpp
from mmacheck.sim.isa.denormals import apply_denormal_mode, flush_denormals, keeps_denormal_results
from mmacheck.sim.isa.operands import (
    WHOLE,
    BitField,
    OperandReader,
    OperandWriter,
    make_mask_reader,
    make_mask_writer,
    make_reader,
    make_words_reader,
    make_words_writer,
    make_writer,
)
from mmacheck.sim.machine import Machine
from mmacheck.sim.operation import DecodedOperation, InstructionStep
from mmacheck.sim.syntax import DST, SCC, IsaInstruction, IsaOperand
from mmacheck.sim.values import Value, i64, slice_lane

Decoder = Callable[[IsaInstruction], DecodedOperation]
AluFunction = Callable[..., Value]
Families = dict[str, dict[str, AluFunction]]
"""Maps a signature to a map from mnemonic to function."""

_SDWA_FIELDS: dict[str, BitField] = {
    "DWORD": WHOLE,
    **{f"WORD_{n}": (16 * n, 16) for n in range(2)},
    **{f"BYTE_{n}": (8 * n, 8) for n in range(4)},
}
_SATURATING = ("v_add", "v_sub", "v_mad_", "v_mul_", "v_pk_add", "v_pk_sub", "v_pk_mad")
_KEEP_HIGH_HALF_ON_GFX9 = (
    *("v_fma_f16", "v_mad_u16", "v_mad_i16", "v_mad_f16", "v_add_i16", "v_sub_i16"),
    *("v_min3", "v_max3", "v_med3", "v_bitop3", "v_cvt_pk_", "v_cvt_scalef32", "v_div_fixup_f16"),
    "v_ashr_pk",
)
"""On gfx9, other 16-bit results zero the high half. From gfx10 on, all preserve it."""


@dataclass(frozen=True)
class Alu:
    """The decoder of one ALU instruction."""

    signature: str
    function: AluFunction
    is_lanewise: bool = False
    """Whether it is a vector instruction in which no lane reads another's values."""

    @cached_property
    def results(self) -> list[str]:
        return self.signature.partition("=")[0].split()

    @cached_property
    def sources(self) -> list[str]:
        return self.signature.partition("=")[2].split()

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """The encoding slot (DST, SRC0, ...) of each explicit operand."""
        explicit = [name for name in self.sources if name != "scc" and name[0] != "@"]
        return (*(DST for name in self.results if name != "scc"), *range(len(explicit)))

    def __call__(self, instruction: IsaInstruction) -> DecodedOperation:
        operands = list(instruction.take_operands(*self.slots))
        uses = combine_register_masks(operands)
        first_source = len(self.results) - self.results.count("scc")
        shuffle = dpp.take_shuffle(instruction) if instruction.modifiers else None
        if shuffle:
            shuffled = operands[first_source]
            operands[first_source] = dpp.get_temporary_operand(shuffled)
        targets, source_operands = operands[:first_source], operands[first_source:]
        op_sel = instruction.take_integers("op_sel", len(source_operands) + 1)
        readers = self._make_readers(instruction, targets, source_operands, op_sel)
        writers = self._make_writers(instruction, targets, op_sel[-1])
        function = apply_denormal_mode(instruction, self.function, self.sources, self.results)
        if instruction.modifiers:
            function = apply_output_modifiers(instruction, function, self.results[0])
        step = bind_operands(function, readers, writers)
        if self.is_lanewise and not shuffle and "pair" not in self.sources:
            step = _narrow_to_sole_lane(step, function, readers, writers)
        return DecodedOperation(dpp.wrap_step(step, shuffle, shuffled) if shuffle else step, uses)

    def _make_readers(
        self,
        instruction: IsaInstruction,
        targets: list[IsaOperand],
        source_operands: list[IsaOperand],
        op_sel: list[int],
    ) -> list[OperandReader]:
        readers: list[OperandReader] = []
        explicit = enumerate(source_operands)
        for name in self.sources:
            if name == "scc":
                readers.append(itemgetter(SCC))
            elif name[0] == "@":
                readers.append(make_reader(targets[0], name[1:]))
            elif name == "pair":
                readers.append(make_words_reader(next(explicit)[1], 2))
            elif name == "mask":
                readers.append(make_mask_reader(next(explicit)[1], instruction.mode.wave_size))
            else:
                index, operand = next(explicit)
                part = _take_source_field(instruction, name, index, operand, op_sel)
                readers.append(make_reader(operand, name, part))
        return readers

    def _make_writers(
        self, instruction: IsaInstruction, targets: list[IsaOperand], high: int
    ) -> list[OperandWriter]:
        writers: list[OperandWriter] = []
        explicit = iter(targets)
        for name in self.results:
            if name == "scc":
                writers.append(_write_scc)
            elif name == "pair":
                writers.append(make_words_writer(next(explicit), 2))
            elif name == "mask":
                writers.append(make_mask_writer(next(explicit), instruction.mode.wave_size))
            else:
                writers.append(_make_result_writer(instruction, name, next(explicit), high))
        return writers


def build_alu_table(
    families: Mapping[str, Mapping[str, AluFunction]], prefix: str
) -> dict[str, Alu]:
    """Return an `Alu` for each mnemonic in `families`, with `prefix` prepended.

    A key may list several space-separated aliases of one opcode.
    """
    return {
        prefix + name: Alu(signature, function, is_lanewise=prefix == "v_")
        for signature, functions in families.items()
        for names, function in functions.items()
        for name in names.split()
    }


def combine_register_masks(operands: Sequence[IsaOperand]) -> int:
    """Return the bit mask of all half registers that `operands` cover."""
    halves = 0
    for operand in operands:
        halves |= operand.halves
    return halves


def bind_operands(
    function: AluFunction, readers: Sequence[OperandReader], writers: Sequence[OperandWriter]
) -> InstructionStep:
    """Return a step that passes the values of `readers` through `function` to `writers`."""
    if len(writers) > 1:

        def step(machine: Machine) -> None:
            registers = machine.registers
            results = function(*[read(registers) for read in readers])
            for write, result in zip(writers, results, strict=True):
                write(machine, result)

        return step
    (write,) = writers
    match readers:  # The common cases, without the cost of a loop.
        case [a]:
            return lambda m: write(m, function(a(m.registers)))
        case [a, b]:
            return lambda m: write(m, function(a(m.registers), b(m.registers)))
    return lambda m: write(m, function(*[read(m.registers) for read in readers]))


def _narrow_to_sole_lane(
    step: InstructionStep,
    function: AluFunction,
    readers: Sequence[OperandReader],
    writers: Sequence[OperandWriter],
) -> InstructionStep:
    """Return `step`, computed for one lane if only that is enabled, as after a reduction."""

    def run_step(machine: Machine) -> None:
        if (index := machine.sole_lane) is None:
            step(machine)
            return
        results = function(*[slice_lane(read(machine.registers), *index) for read in readers])
        for write, result in zip(writers, results if writers[1:] else [results], strict=True):
            write(machine, result)

    return run_step


def apply_output_modifiers(
    instruction: IsaInstruction, function: AluFunction, result: str
) -> AluFunction:
    """Consume `mul:`, `div:` and `clamp`, and return `function` with them applied."""
    operand_type = OPERAND_TYPES.get(result)
    if operand_type and operand_type.is_float:
        factor = instruction.take_integer("mul", 1) / instruction.take_integer("div", 1)
        # Hardware ignores omod in IEEE mode (before gfx12) and when denormal results are kept.
        mode = instruction.mode
        if factor != 1 and (
            mode.architecture.generation < 12 or keeps_denormal_results(mode, result)
        ):
            raise Unsupported("an output factor (omod) in IEEE or denormal-preserving mode")
        if instruction.take_flag("clamp"):  # NaN clamps to 0.
            return lambda *sources: np.fmin(np.fmax(function(*sources) * factor, 0), 1)
        if factor != 1:
            return lambda *sources: flush_denormals(function(*sources) * factor, result) + 0
    elif operand_type and operand_type.limits and instruction.name.startswith(_SATURATING):
        limits, dtype = operand_type.limits, np.int32 if operand_type.limits[0] else np.uint32
        if instruction.take_flag("clamp"):
            return lambda *sources: _saturate_result(function(*map(i64, sources)), limits, dtype)
    return function


def _saturate_result(result: Value, limits: tuple[int, int], dtype: type) -> Value:
    if isinstance(result, tuple):  # An unsigned sum or difference, and its carry.
        return _saturate_result(result[0], limits, dtype), (result[0] < 0) | (result[0] > limits[1])
    return dtype(np.clip(result, *limits))


def _write_scc(machine: Machine, value: Value) -> None:
    machine.set_scalar(SCC, value)


def _take_source_field(
    instruction: IsaInstruction, type_name: str, index: int, operand: IsaOperand, op_sel: list[int]
) -> BitField:
    if sdwa := instruction.modifiers.pop(f"src{index}_sel", None):
        return _SDWA_FIELDS[sdwa]
    if type_name == "u8":
        return 8 * instruction.take_integer("byte_sel"), 8
    if op_sel[index] and OPERAND_TYPES[type_name].bits != 16:
        raise Unsupported("op_sel on a source that is not 16 bits wide")
    # `.h` and `op_sel` encode the same bit.
    return (16, 16) if op_sel[index] and operand.half is None else WHOLE


def _make_result_writer(
    instruction: IsaInstruction, type_name: str, target: IsaOperand, high: int
) -> OperandWriter:
    if sdwa := instruction.modifiers.pop("dst_sel", None):
        unused = instruction.modifiers.pop("dst_unused", "UNUSED_PRESERVE")
        if unused not in ("UNUSED_PAD", "UNUSED_PRESERVE"):
            raise Unsupported(f"modifier dst_unused:{unused}")
        return make_writer(target, type_name, _SDWA_FIELDS[sdwa], keep_rest=unused != "UNUSED_PAD")
    if type_name == "u8":
        return make_writer(target, type_name, (8 * instruction.take_integer("byte_sel"), 8))
    if OPERAND_TYPES[type_name].bits != 16 or not target.is_vector:
        if high:
            raise Unsupported("op_sel on a result that is not 16 bits wide")
        return make_writer(target, type_name)
    keep = instruction.mode.architecture.generation > 9 or instruction.name.startswith(
        _KEEP_HIGH_HALF_ON_GFX9
    )
    half = high if target.half is None else target.half
    return make_writer(target, type_name, (16 * half, 16), keep_rest=keep or half == 1)
