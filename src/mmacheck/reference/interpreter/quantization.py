"""The affine quantization ops of iree_linalg_ext. Both compute in the type of the scale."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mmacheck.model import ELEMENT_TYPES, ElementType
from mmacheck.reference.interpreter import casts, floats, integers, loops
from mmacheck.reference.interpreter.errors import UnsupportedError
from mmacheck.reference.interpreter.evaluation import Evaluation, register_ops
from mmacheck.reference.interpreter.operations import Op
from mmacheck.reference.interpreter.values import (
    IntervalTensor,
    make_scalar,
    make_shape_only,
    merge_undefined,
)

_I64 = ELEMENT_TYPES["i64"]


def _extend_integers(op: Op, tensor: IntervalTensor, unsigned_attribute: str) -> IntervalTensor:
    convert = integers.as_unsigned if op.get_attribute(unsigned_attribute) else integers.as_signed
    converted = convert(tensor)
    return integers.wrap_values(converted.value, converted.error_bound, _I64)


def _convert_floats(
    evaluation: Evaluation, tensor: IntervalTensor, element: ElementType
) -> IntervalTensor:
    tensor = evaluation.flush_operand(tensor)
    if element.bits < tensor.element.bits:
        return evaluation.flush_operand(casts.truncate_float(tensor, element, may_be_skipped=True))
    return IntervalTensor(tensor.value, element, tensor.error_bound)


def _dequantize_values(
    evaluation: Evaluation,
    op: Op,
    quantized: IntervalTensor,
    scale: IntervalTensor,
    zero_point: IntervalTensor,
) -> IntervalTensor:
    quantized = _extend_integers(op, quantized, "input_unsigned")
    low, high = (int(op.get_attribute(f"quant_{end}", 0)) for end in ("min", "max"))
    has_range = op.get_attribute("quant_min") is not None
    is_outside = has_range & ((quantized.value < low) | (quantized.value > high))
    real = integers.to_float(integers.subtract(quantized, zero_point), scale.element)
    result = _convert_floats(evaluation, floats.multiply(real, scale), op.element)
    return result.mark_unbounded(np.asarray(is_outside))


def _quantize_values(
    evaluation: Evaluation,
    op: Op,
    real: IntervalTensor,
    scale: IntervalTensor,
    zero_point: IntervalTensor,
) -> IntervalTensor:
    element = scale.element
    quotient = floats.divide(_convert_floats(evaluation, real, element), scale)
    rounded = floats.apply_monotonic(np.rint, quotient)
    shifted = floats.add(rounded, integers.to_float(zero_point, element))
    # A NaN becomes `quant_min`.
    for function, name in ((np.maximum, "quant_min"), (np.minimum, "quant_max")):
        limit = integers.to_float(make_scalar(int(op.get_attribute(name)), _I64), element)
        shifted = floats.apply_ignoring_nan(function, shifted, limit)
    return integers.from_float(shifted, op.element, not op.get_attribute("storage_unsigned"))


def _evaluate_quantization(
    compute: Callable[..., IntervalTensor],
    evaluation: Evaluation,
    op: Op,
    *operands: IntervalTensor,
) -> IntervalTensor:
    """Apply `compute` to the input, the scale and the zero point, each read through its map."""
    if not op.results:
        raise UnsupportedError("has operands that are not tensors")
    maps, (*inputs, output) = op.get_attribute("indexing_maps"), operands
    box = loops.infer_loop_bounds(evaluation, maps, operands)
    if evaluation.is_skipped(output.shape, *inputs):
        return make_shape_only(output.shape, output.element, None)
    source, scale, *zero_points = (
        loops.OperandView(each, access, box).subscript(box)
        for each, access in zip(inputs, maps, strict=False)
    )
    zero_point = _extend_integers(op, (*zero_points, make_scalar(0, _I64))[0], "zp_unsigned")
    result = compute(evaluation, op, source, evaluation.flush_operand(scale), zero_point)
    undefined = merge_undefined(source, scale, *zero_points)
    result = replace(result, undefined=undefined, dependencies=None)
    return loops.write_output(result, maps[-1], box, output)


register_ops("iree_linalg_ext.dequantize_affine")(
    partial(_evaluate_quantization, _dequantize_values)
)
register_ops("iree_linalg_ext.quantize_affine")(partial(_evaluate_quantization, _quantize_values))
