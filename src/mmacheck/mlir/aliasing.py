"""Finds the arguments whose storage IREE may reuse for a result.

IREE updates a tensor in place where it is the destination of an op, such as the `outs` of a matmul,
even if it is an argument of a public function. IREE's own tests copy such arguments before a call.
"""

from typing import Any

from mmacheck.mlir.editing import get_attribute, get_entry_block, get_functions
from mmacheck.mlir.parsing import parse_module

_READING_DIALECTS = ("arith.", "math.", "complex.")
_CALL_OPS = frozenset(("func.call", "util.call"))
_RETURN_OPS = frozenset(("func.return", "util.return"))
_READING_OPS = frozenset(("tensor.dim", "tensor.extract", *_RETURN_OPS))
_DESTINATION_STYLE_DIALECTS = ("linalg.", "iree_linalg_ext.")
# These can fold to their operand, and their result then shares its storage.
_FORWARDING_OPS = frozenset(
    (
        *("tensor.bitcast", "tensor.cast", "tensor.collapse_shape", "tensor.concat"),
        *("tensor.expand_shape", "tensor.extract_slice", "tensor.pad", "tensor.reshape"),
        *("arith.bitcast", "arith.select", "flow.tensor.bitcast", "flow.tensor.reshape"),
        *("iree_tensor_ext.bitcast", "util.optimization_barrier"),
    )
)
_OUTPUT_ATTRIBUTE = "iree.abi.output"


def find_reusable_arguments(text: str, entry: str) -> set[int]:
    """Return the indices of the arguments of `entry` that are not provably only read."""
    module = parse_module(text)
    functions = get_functions(module)
    function = functions.pop(entry)
    attributes = list(get_attribute(function, "arg_attrs") or ())
    outputs = {index for index, each in enumerate(attributes) if _OUTPUT_ATTRIBUTE in str(each)}
    arguments = enumerate(get_entry_block(function).arguments)
    return outputs | {index for index, value in arguments if not _is_only_read(value, functions)}


def _is_only_read(value: Any, callees: dict[str, Any]) -> bool:
    """`callees` omits the functions that are being traced, so recursion ends."""
    uses = ((use.owner.operation, use.operand_number) for use in value.uses)
    return all(_is_reading_use(op, index, callees) for op, index in uses)


def _is_reading_use(op: Any, index: int, callees: dict[str, Any]) -> bool:
    name = op.name
    if name in _CALL_OPS:
        others = dict(callees)
        if (callee := others.pop(get_attribute(op, "callee").value, None)) is None:
            return False
        argument = get_entry_block(callee).arguments[index]
        if not _is_only_read(argument, others):
            return False
        if not _may_return(argument):
            return True
    elif name.startswith(_DESTINATION_STYLE_DIALECTS):
        # Each result has a destination; they are the last operands, except in these two.
        first_destination = 1 if name in ("linalg.pack", "linalg.unpack") else -len(op.results)
        if not len(op.results) or index >= first_destination % len(op.operands):
            return False
    elif name == "tensor.insert_slice":
        if index:
            return False
    elif not (
        name in _FORWARDING_OPS or name in _READING_OPS or name.startswith(_READING_DIALECTS)
    ):
        return False
    return not _may_forward(op) or all(_is_only_read(each, callees) for each in op.results)


def _may_return(value: Any) -> bool:
    """Return whether a result of its function may share the storage of the read-only `value`."""
    users = (use.owner.operation for use in value.uses)
    return any(
        op.name in _RETURN_OPS or (_may_forward(op) and any(map(_may_return, op.results)))
        for op in users
    )


def _may_forward(op: Any) -> bool:
    if op.name.startswith(_DESTINATION_STYLE_DIALECTS):
        return _is_copy(op)
    return op.name in _FORWARDING_OPS or op.name in _CALL_OPS or op.name == "tensor.insert_slice"


def _is_copy(op: Any) -> bool:
    """Return whether the destination-style `op` only moves elements."""
    blocks = [block for region in op.regions for block in region.blocks]
    return all(len(block.operations) == 1 for block in blocks)
