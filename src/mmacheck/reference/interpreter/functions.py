"""Elementary functions and their approximation errors. See docs/interpreter.md for sources."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from mmacheck.model import ElementType
from mmacheck.numerics.formats import Array, FloatFormat
from mmacheck.reference.interpreter import floats, nonfinite
from mmacheck.reference.interpreter.errors import ConstraintKind
from mmacheck.reference.interpreter.values import BOOLEAN, F32, IntervalTensor

_ERF_STEPS = 512  # Table points per unit of the argument, for an error below 4e-10.
_ERF_END = 6


class ElementaryFunction(NamedTuple):
    """A function y = f(x) with an error of at most (`ulps` * e32 + `roundings` * e) * |y|.

    e is the epsilon of the op's type, and e32 that of the type in which it is approximated.
    """

    compute: Callable[[Array], Array]
    ulps: float
    roundings: float = 1
    is_absolute: bool = False
    """Whether the `ulps` term is relative to |y| + 1."""
    cancels: bool = False
    """Whether the `roundings` term is too, because the formula subtracts."""
    argument_roundings: float = 0
    slope: Callable[[Array], Array] | None = None
    """Maps d to a bound on |f'(x)| for |x| >= d. If None, the endpoints bound the function."""
    constraint: ConstraintKind = ConstraintKind.SMALLER
    """The input constraint that moves x into the domain."""


@cache
def _build_erf_table() -> tuple[Array, Array, Array]:
    points = np.arange(-_ERF_END * _ERF_STEPS, _ERF_END * _ERF_STEPS + 1) / _ERF_STEPS
    slopes = 2 / math.sqrt(math.pi) * np.exp(-points * points) / _ERF_STEPS
    return _compute_erf(points), slopes, -slopes * points / _ERF_STEPS


def _compute_erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[float])(x))


def _interpolate_erf(x: Array) -> Array:
    """Return erf(`x`) from a Taylor series about the nearest table point. numpy has no erf."""
    values, slopes, curvatures = _build_erf_table()
    position = np.clip(x, -_ERF_END, _ERF_END) * _ERF_STEPS
    nearest = np.rint(position)
    step, index = position - nearest, nearest.astype(np.intp) + _ERF_END * _ERF_STEPS
    index = np.clip(index, 0, len(values) - 1)  # For a NaN.
    return np.asarray(
        values.take(index) + step * (slopes.take(index) + step * curvatures.take(index))
    )


def _bound_erf_slope(distance: Array) -> Array:
    return np.asarray(2 / math.sqrt(math.pi) * np.exp(-distance * distance))


def _bound_tanh_slope(distance: Array) -> Array:
    return np.asarray(np.minimum(4 * np.exp(-2 * distance), 1))


_LOGARITHM = ElementaryFunction(np.log, 8, is_absolute=True, constraint=ConstraintKind.POSITIVE)
_SINUSOID = ElementaryFunction(
    np.sin, 8, is_absolute=True, argument_roundings=2, slope=np.ones_like
)
_FORMULA = ElementaryFunction(np.sinh, 16, 4, is_absolute=True, cancels=True)

FUNCTIONS = {
    "sqrt": ElementaryFunction(np.sqrt, 2, constraint=ConstraintKind.POSITIVE),
    "rsqrt": ElementaryFunction(lambda x: 1 / np.sqrt(x), 2, 2, constraint=ConstraintKind.POSITIVE),
    "cbrt": ElementaryFunction(np.cbrt, 32),
    "exp": ElementaryFunction(np.exp, 16, argument_roundings=2),
    "exp2": ElementaryFunction(np.exp2, 16, argument_roundings=2),
    "expm1": ElementaryFunction(np.expm1, 16, is_absolute=True, argument_roundings=2),
    "log": _LOGARITHM,
    "log2": _LOGARITHM._replace(compute=np.log2),
    "log10": _LOGARITHM._replace(compute=np.log10),
    "log1p": _LOGARITHM._replace(compute=np.log1p),
    "erf": ElementaryFunction(_compute_erf, 4, is_absolute=True, slope=_bound_erf_slope),
    "erfc": ElementaryFunction(
        lambda x: 1 - _compute_erf(x), 16, is_absolute=True, slope=_bound_erf_slope
    ),
    "tanh": ElementaryFunction(np.tanh, 8, is_absolute=True, slope=_bound_tanh_slope),
    "sin": _SINUSOID,
    "cos": _SINUSOID._replace(compute=np.cos),
    "atan": ElementaryFunction(np.arctan, 32, is_absolute=True, slope=lambda x: 1 / (1 + x * x)),
    "asin": _FORMULA._replace(compute=np.arcsin),
    "acos": _FORMULA._replace(compute=np.arccos),
    "atanh": _FORMULA._replace(compute=np.arctanh),
    "sinh": _FORMULA._replace(argument_roundings=2),
    "cosh": _FORMULA._replace(compute=np.cosh, argument_roundings=2),
    "acosh": _FORMULA._replace(
        compute=np.arccosh, argument_roundings=1, constraint=ConstraintKind.LARGER
    ),
}
_IN_OWN_TYPE = ("exp2", "acosh")  # Their formulas round the argument before it is widened.


def get_approximation_epsilon(element: ElementType) -> float:
    return floats.get_epsilon(element if element.bits > 32 else F32)


def apply_function(name: str, x: IntervalTensor) -> IntervalTensor:
    function, element = FUNCTIONS[name], x.element
    compute = _interpolate_erf if name == "erf" and element.bits <= 32 else function.compute
    fine, own = get_approximation_epsilon(element), floats.get_epsilon(element)
    if function.argument_roundings:
        relative = function.argument_roundings * (own if name in _IN_OWN_TYPE else fine)
        magnitude = np.where(np.isfinite(x.value), np.abs(x.value), 0)
        x = replace(x, error_bound=x.bound_or_zero + magnitude * relative)

    value, margin = compute(x.value), x.bound_or_zero
    if not margin.any():
        error_bound = np.zeros(())
    elif function.slope is not None and not np.isinf(x.value).any():
        error_bound = function.slope(np.maximum(np.abs(x.value) - margin, 0)) * margin
    elif function.slope is np.ones_like:
        error_bound = margin
    else:
        error_bound = np.maximum(*(np.abs(compute(end) - value) for end in x.get_endpoints()))
    operation = None if function.cancels else nonfinite.IeeeOperation(compute, [x])
    if function.cancels:  # The formula's exponential or square overflows before its result.
        limit = FloatFormat.from_element(element).max_finite / 2
        intermediate = x.value * x.value if name == "acosh" else np.abs(value)
        value = np.where(intermediate < limit, value, np.nan)
    absolute_error = (
        function.is_absolute * function.ulps * fine + function.cancels * function.roundings * own
    )
    roundings = function.roundings + function.ulps * fine / own
    result = floats.add_rounding_error(
        value, error_bound + absolute_error, element, roundings, operation
    )
    if function.slope is np.ones_like:  # Range reduction may fail, or overflow, beyond this.
        return result.mark_unbounded(margin > 1)
    return result.mark_unbounded(x.is_unbounded)


def compute_tan(x: IntervalTensor) -> IntervalTensor:
    return floats.divide(apply_function("sin", x), apply_function("cos", x))


def compute_asinh(x: IntervalTensor) -> IntervalTensor:
    """Return asinh with the error of log(x + sqrt(x * x + 1)), which cancels for negative `x`."""
    one = IntervalTensor(np.ones(()), x.element)
    root = apply_function("sqrt", floats.add(floats.multiply(x, x), one))
    return nonfinite.discard_nonfinite(apply_function("log", floats.add(x, root)))


def compute_atan2(y: IntervalTensor, x: IntervalTensor) -> IntervalTensor:
    """Return atan2(`y`, `x`), unbounded at the branch cut along the negative x axis."""
    margin = x.bound_or_zero + y.bound_or_zero
    distance = np.hypot(x.value, y.value) - margin
    is_known = (
        (distance > 0)
        & (distance < np.inf)
        & ((x.value > x.bound_or_zero) | (np.abs(y.value) > y.bound_or_zero))
    )
    value = np.where(is_known, np.arctan2(y.value, x.value), np.nan)
    error = 32 * get_approximation_epsilon(x.element) * math.pi
    return floats.add_rounding_error(value, margin / distance + error, x.element)


def compute_power(x: IntervalTensor, y: IntervalTensor) -> IntervalTensor:
    """Return `x` ** `y` with the error of exp(y * log(x)) or of repeated multiplication."""
    value = np.power(x.value, y.value)
    corners = [
        np.abs(np.power(base, exponent) - value)
        for base in x.get_endpoints()
        for exponent in y.get_endpoints()
    ]
    is_pole = (np.abs(x.value) <= x.bound_or_zero) & (y.value - y.bound_or_zero < 0)
    logarithm = np.where(x.value == 0, 0, np.abs(np.log(np.abs(x.value))))
    fine, own = get_approximation_epsilon(x.element), floats.get_epsilon(x.element)
    relative = np.abs(y.value) * (logarithm + 1) * (10 * fine + 2 * own) + 16 * fine
    error_bound = np.maximum.reduce(np.broadcast_arrays(*corners)) + np.abs(value) * np.expm1(
        relative
    )
    result = floats.add_rounding_error(np.where(is_pole, np.nan, value), error_bound, x.element, 2)
    # A square or a cube is often written as a power, and must propagate NaN.
    is_nan = x.is_nan & (y.value != 0) & (y.bound_or_zero == 0)
    nan = IntervalTensor(np.array(np.nan), x.element)
    return floats.select(IntervalTensor(is_nan, BOOLEAN), nan, result) if is_nan.any() else result
