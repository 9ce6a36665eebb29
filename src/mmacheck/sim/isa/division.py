"""`v_div_scale`, `v_div_fmas` and `v_div_fixup`, which refine a reciprocal into a quotient.

Two details differ from the manuals' pseudocode, with which the sequence does not compute a
quotient: a large denominator is scaled down, not up, and `v_div_fmas` inverts exactly the scale
that was applied.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mmacheck.sim.isa import arithmetic as math
from mmacheck.sim.isa.alu import Alu, Decoder, build_alu_table
from mmacheck.sim.isa.denormals import SMALLEST_NORMAL
from mmacheck.sim.operation import DecodedOperation
from mmacheck.sim.syntax import IsaInstruction, parse_operand
from mmacheck.sim.values import Value, i32, select_values


@dataclass(frozen=True)
class _Scaling:
    type_name: str
    step: int
    """The base-2 exponent of the scale factor."""
    max_exponent_gap: int
    """The exponent difference from which the quotient is close to overflow."""
    tiny_exponent: int
    """The largest exponent field of a numerator whose residuals would be denormal."""


_SCALINGS = (_Scaling("f32", 64, 96, 23), _Scaling("f64", 128, 768, 53))
_MODERATE_LIMIT = 2.0**40


def _scale_term(
    scaling: _Scaling, term: Value, denominator: Value, numerator: Value
) -> tuple[Value, Value]:
    """Return `term` (the numerator or denominator) scaled, and whether the quotient is scaled."""
    step, smallest = scaling.step, SMALLEST_NORMAL[scaling.type_name]
    is_zero = (denominator == 0) | (numerator == 0)
    if _is_moderate(denominator) and _is_moderate(numerator):  # No rule below applies.
        return select_values(is_zero, term.dtype.type(np.nan), term), np.False_
    wide = np.float64 if scaling.type_name == "f32" else np.longdouble
    is_huge = abs(denominator) > 1 / smallest
    underflows = abs(wide(1) * numerator / denominator) < smallest
    gap = math.extract_exponent(numerator) - math.extract_exponent(denominator)
    rules = [  # First match wins: (condition, scale exponent, scales the quotient).
        (gap >= scaling.max_exponent_gap, step * (term == denominator), True),
        (abs(denominator) < smallest, step, False),
        (is_huge & underflows, -step * (term == denominator), True),
        (is_huge, -step, False),
        (underflows, step * (term == numerator), True),
        (math.extract_exponent(numerator) <= scaling.tiny_exponent, step, False),
    ]
    conditions, powers, changes = zip(*rules, strict=True)
    scaled = np.ldexp(term, i32(np.select(conditions, powers)))
    changed = np.select(conditions, changes, False)[()]
    return select_values(is_zero, term.dtype.type(np.nan), scaled), changed & ~is_zero


def _is_moderate(value: Value) -> bool:
    size = abs(value)
    return bool(((size < _MODERATE_LIMIT) & ((size > 1 / _MODERATE_LIMIT) | (size == 0))).all())


def _multiply_add_scale(scaling: _Scaling, a: Value, b: Value, c: Value, scaled: Value) -> Value:
    """Return `fma(a, b, c)` unscaled. The magnitude of the quotient `c` gives the direction."""
    return np.ldexp(math.fma(a, b, c), i32(scaled * np.where(abs(c) >= 2, 1, -1) * scaling.step))


def _decode_with_vcc(alu: Alu, instruction: IsaInstruction) -> DecodedOperation:
    instruction.operands.append(
        parse_operand("vcc" if instruction.mode.wave_size == 64 else "vcc_lo")
    )
    return alu(instruction)


def _fix_up_quotient(quotient: Value, denominator: Value, numerator: Value) -> Value:
    """Set the sign of `quotient`, and replace it for zero, infinite or NaN operands."""
    exact = numerator / denominator
    is_special = (exact == 0) | ~np.isfinite(numerator) | ~np.isfinite(denominator)
    magnitude = select_values(
        quotient == quotient, quotient, quotient.dtype.type(np.inf)
    )  # NaN here means overflow.
    return select_values(is_special | (denominator == 0), exact, np.copysign(magnitude, exact))


DECODERS: dict[str, Decoder] = {
    **build_alu_table(
        {f"{t} = {t} {t} {t}": {f"div_fixup_{t}": _fix_up_quotient} for t in SMALLEST_NORMAL}, "v_"
    )
}
for _scaling in _SCALINGS:
    _t = _scaling.type_name
    DECODERS[f"v_div_scale_{_t}"] = Alu(
        f"{_t} mask = {_t} {_t} {_t}", partial(_scale_term, _scaling), is_lanewise=True
    )
    _function = partial(_multiply_add_scale, _scaling)
    DECODERS[f"v_div_fmas_{_t}"] = partial(
        _decode_with_vcc, Alu(f"{_t} = {_t} {_t} {_t} mask", _function, is_lanewise=True)
    )
