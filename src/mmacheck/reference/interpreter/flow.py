"""IREE's structural ops: globals, dispatches, encodings and the ABI."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mmacheck.model import ELEMENT_TYPES
from mmacheck.reference.interpreter import integers, slices, tensors
from mmacheck.reference.interpreter.control import find_symbol
from mmacheck.reference.interpreter.errors import UnsupportedError
from mmacheck.reference.interpreter.evaluation import Evaluation, register_ops
from mmacheck.reference.interpreter.operations import Op
from mmacheck.reference.interpreter.values import IntervalTensor, make_scalar

_UNTIED = -1


@dataclass
class DispatchBinding:
    """A tensor that a dispatch reads or writes in place."""

    tensor: IntervalTensor


@register_ops("util.optimization_barrier", "hal.tensor.barrier", "hal.tensor.alias", "tensor.cast")
@register_ops("hal.tensor.export", ignored=["name", "source_encoding"])
@register_ops(
    "flow.tensor.clone", "flow.tensor.transfer", "flow.tensor.barrier", ignored=["target"]
)
@register_ops("flow.tensor.encode", "iree_encoding.set_encoding", "iree_encoding.unset_encoding")
@register_ops("flow.dispatch.tie_shape")
@register_ops(
    "flow.dispatch.workload.ordinal",
    "iree_tensor_ext.dispatch.workload.ordinal",
    ignored=["ordinal"],
)
@register_ops("iree_tensor_ext.compute_barrier.start", "iree_tensor_ext.compute_barrier.end")
def _forward_operands(evaluation: Evaluation, op: Op, *operands: Any) -> list[Any]:
    """Return the leading operands unchanged. An encoding affects only the layout."""
    return list(operands[: len(op.results)])


@register_ops("flow.tensor.tie_shape")
def _tie_shape(
    evaluation: Evaluation, op: Op, tensor: IntervalTensor, *sizes: IntervalTensor
) -> IntervalTensor:
    evaluation.require_shape(tensor.shape, evaluation.resolve_shape(op.types[0], sizes))
    return tensor


@register_ops("builtin.unrealized_conversion_cast")
@register_ops("hal.tensor.import", ignored=["name", "target_encoding", "consume"])
def _convert_signedness(
    evaluation: Evaluation, op: Op, tensor: IntervalTensor, *_: Any
) -> IntervalTensor:
    if tensor.element == op.element:
        return tensor
    if tensor.element.is_float or op.element.is_float or tensor.element.bits != op.element.bits:
        raise UnsupportedError(
            f"converts {tensor.element} to {op.element}, which the interpreter does not support"
        )
    if tensor.is_shape_only:
        return replace(tensor, element=op.element)
    return replace(
        integers.wrap_values(tensor.value, tensor.error_bound, op.element),
        undefined=tensor.undefined,
    )


@register_ops("util.null", "hal.devices.get", "hal.fence.signal")
@register_ops("hal.fence.create", "hal.fence.join", ignored=["flags"])
@register_ops("flow.tensor.trace", "util.status.check_ok", ignored=["key", "message"])
def _ignore_op(evaluation: Evaluation, op: Op, *_: Any) -> list[None]:
    return [None] * len(op.results)


@register_ops("hal.fence.await", ignored=["flags"])
def _await_fence(evaluation: Evaluation, op: Op, *_: Any) -> IntervalTensor:
    return make_scalar(0, op.element)


@register_ops("util.global.load", ignored=["is_immutable"])
@register_ops("ml_program.global_load", "ml_program.global_load_const")
def _load_global(evaluation: Evaluation, op: Op) -> Any:
    name = op.get_attribute("global")
    if name not in evaluation.globals:
        declaration = find_symbol(evaluation, name)
        value_type = declaration.get_attribute("type")
        attribute = "initial_value" if declaration.name == "util.global" else "value"
        if value_type.shape is None and value_type.element_name not in ELEMENT_TYPES:
            return [None]  # Such as a device.
        if attribute not in declaration.mlir.attributes:
            return evaluation.fill_tensor(
                evaluation.resolve_shape(value_type, ()), make_scalar(0, value_type.element)
            )
        return tensors.read_constant(evaluation, declaration, attribute, value_type)
    return evaluation.globals[name]


@register_ops("util.global.store", "ml_program.global_store")
def _store_global(evaluation: Evaluation, op: Op, value: Any) -> list[Any]:
    evaluation.globals[op.get_attribute("global")] = value
    return []


@register_ops("flow.dispatch", "flow.dispatch.workgroups", ignored=["region 1"])
def _evaluate_dispatch(evaluation: Evaluation, op: Op, *operands: Any) -> list[IntervalTensor]:
    """Evaluate a dispatch as one workgroup, which it is before code generation."""
    _, arguments, _, result_sizes = op.split_operands(operands)
    function = op if op.regions else _find_export(evaluation, op.get_attribute("entry_points"))
    passed = [
        DispatchBinding(argument) if "dispatch.tensor<" in value_type.element_name else argument
        for argument, value_type in zip(arguments, function.body.types, strict=False)
    ]
    sizes, outputs = iter(result_sizes), []
    for value_type, tied in zip(
        op.types, op.get_attribute("tied_operands") or [_UNTIED] * len(op.types), strict=True
    ):
        shape = evaluation.resolve_shape(value_type, sizes)
        if tied == _UNTIED:
            passed.append(
                DispatchBinding(tensors.make_empty(evaluation, shape, value_type.element))
            )
        outputs.append(passed[tied])
    evaluation.call(function, passed)
    return [each.tensor for each in outputs]


def _find_export(evaluation: Evaluation, entry_points: Sequence[str]) -> Op:
    executable, export = (
        entry_points[0].partition("::")[0],
        find_symbol(evaluation, entry_points[0]),
    )
    return find_symbol(evaluation, f"{executable}::::{export.get_attribute('function_ref')}")


@register_ops("flow.dispatch.tensor.load", "iree_tensor_ext.dispatch.tensor.load")
def _load_slice(evaluation: Evaluation, op: Op, *operands: Any) -> IntervalTensor:
    return slices.extract_slice(evaluation, op, operands[0].tensor, op.split_operands(operands))


@register_ops("flow.dispatch.tensor.store", "iree_tensor_ext.dispatch.tensor.store")
def _store_slice(evaluation: Evaluation, op: Op, *operands: Any) -> list[IntervalTensor]:
    part, binding = operands[:2]
    binding.tensor = slices.insert_slice(
        evaluation, op, part, binding.tensor, op.split_operands(operands)
    )
    return []
