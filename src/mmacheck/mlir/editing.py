"""Query, edit and print a module from `parsing.parse_module`."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from iree.compiler import ir, passmanager

from mmacheck.mlir.generic_form import HEADER, normalize_generic_form
from mmacheck.mlir.parsing import (
    GENERIC_FORM_FLAGS,
    GenericContext,
    Module,
    Operation,
    Value,
    get_children,
    parse_in_context,
    run_opt,
)

FUNCTION_OPS = ("func.func", "util.func")
MlirType = Any


def get_attribute(operation: Operation, name: str) -> Any:
    """Return the attribute `name`, or None if it is absent or the bindings cannot represent it
    (complex data)."""
    try:
        return operation.attributes[name]
    except KeyError, TypeError, RuntimeError:
        return None


def get_symbol_name(operation: Operation) -> str:
    name = get_attribute(operation, "sym_name")
    return "" if name is None else str(ir.StringAttr(name).value)


def is_public(operation: Operation) -> bool:
    visibility = get_attribute(operation, "sym_visibility")
    return visibility is None or ir.StringAttr(visibility).value == "public"


def get_functions(module: Module) -> dict[str, Operation]:
    """Return the functions of `module` that have a body, by symbol name."""
    found = (each for each in get_children(module) if each.name in FUNCTION_OPS)
    return {get_symbol_name(each): each for each in found if len(each.regions[0].blocks)}


def get_entry_block(function: Operation) -> Any:
    return function.regions[0].blocks[0]


def get_terminator(function: Operation) -> Operation:
    return get_children(function)[-1]


def get_defining_op(value: Value) -> Operation | None:
    """Return the op that defines `value`, or None for a block argument."""
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def get_users(value: Value) -> list[Operation]:
    return [use.owner.operation for use in value.uses]


def get_operand_segments(operation: Operation) -> list[list[Value]]:
    """Return the operands of `operation`, grouped by `operandSegmentSizes`."""
    operands = iter(operation.operands)
    sizes = ir.DenseI32ArrayAttr(operation.attributes["operandSegmentSizes"])
    return [[next(operands) for _ in range(size)] for size in sizes]


def insert_operation(
    before: Operation,
    name: str,
    operands: Sequence[Value | list[Value]] = (),
    result: MlirType = None,
    attributes: Mapping[str, Any] | None = None,
    regions: int = 0,
) -> Value:
    """Insert the op `name` before `before`, and return its result, or None if `result` is None.

    If any entry of `operands` is a list, each entry becomes an operand segment.
    """
    groups = [each if isinstance(each, list) else [each] for each in operands]
    with before.context:
        named = dict(attributes or {})
        if any(isinstance(each, list) for each in operands):
            named["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get(list(map(len, groups)))
        created = ir.Operation.create(
            name,
            results=[] if result is None else [result],
            operands=[value for group in groups for value in group],
            attributes=named,
            regions=regions,
            loc=before.location,
            ip=ir.InsertionPoint(before),
        )
    return None if result is None else created.result


def insert_constant(before: Operation, literal: str, type_: MlirType) -> Value:
    value = ir.Attribute.parse(f"{literal} : {type_}", before.context)
    return insert_operation(before, "arith.constant", result=type_, attributes={"value": value})


def insert_dim(before: Operation, tensor: Value, axis: int) -> Value:
    index = ir.IndexType.get(before.context)
    return insert_operation(
        before, "tensor.dim", [tensor, insert_constant(before, str(axis), index)], index
    )


def replace_operation(operation: Operation, values: Iterable[Value]) -> None:
    """Replace the results of `operation` with `values`, and erase it."""
    for result, value in zip(operation.results, values, strict=False):
        result.replace_all_uses_with(value)
    operation.erase()


def set_results(function: Operation, results: Sequence[Value]) -> None:
    """Make `function` return `results`, and update its type from its block arguments."""
    old_terminator = get_terminator(function)
    insert_operation(old_terminator, old_terminator.name, results)
    old_terminator.erase()
    arguments = [each.type for each in get_entry_block(function).arguments]
    with function.context:
        signature = ir.FunctionType.get(arguments, [each.type for each in results])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
    for name in ("arg_attrs", "res_attrs", "tied_operands"):
        if name in function.attributes:
            del function.attributes[name]


def remove_unreachable_symbols(module: Module, function: Operation) -> None:
    """Erase the functions and globals that are not reachable from `function`."""
    if len(get_children(module)) == 1:
        return
    with module.context:
        for each in get_functions(module).values():
            if get_symbol_name(each) != get_symbol_name(function):
                each.attributes["sym_visibility"] = ir.StringAttr.get("private")
    run_passes(module, "symbol-dce")


def inline_calls(module: Module) -> None:
    """Inline all calls in `module`, without the inliner's canonicalization."""
    run_passes(module, "inline{default-pipeline=},symbol-dce")


def inline_call(call: Operation, callee: Operation) -> None:
    """Replace `call` with the body of `callee`, which must have one block."""
    copy = callee.clone(ir.InsertionPoint(callee)).operation
    for argument, operand in zip(get_entry_block(copy).arguments, call.operands, strict=True):
        argument.replace_all_uses_with(operand)
    *steps, end = get_children(copy)
    for step in steps:
        step.move_before(call)
    replace_operation(call, end.operands)
    copy.erase()


def run_passes(module: Module, passes: str) -> None:
    """Run the pipeline `passes` on `module` in place. This invalidates handles to its ops."""
    pipeline, context = f"builtin.module({passes})", module.context
    if not isinstance(context, GenericContext):
        passmanager.PassManager.parse(pipeline, context).run(module.operation)
        return
    flags = [f"--pass-pipeline={pipeline}", *GENERIC_FORM_FLAGS]
    text = run_opt(context.opt_command, print_reference(module), flags)
    transformed = parse_in_context(normalize_generic_form(text), "", context)
    for operation in get_children(module):
        operation.erase()
    for operation in get_children(transformed):
        operation.clone(ir.InsertionPoint(module.body))


def print_module(module: Module) -> str:
    """Return `module` in the custom syntax of the release that parsed it."""
    context, text = module.context, str(module.operation.get_asm())
    return run_opt(context.opt_command, text, []) if isinstance(context, GenericContext) else text


def print_standalone(operation: Operation) -> str:
    """Return `operation` as a top-level op with its resources, in a form that its release reads."""
    # MLIR prints resources only for an op that has no parent.
    return str(operation.clone(ip=False).operation.get_asm())


def print_reference(module: Module | Operation, max_elements: int | None = None) -> str:
    """Return text that `parse_module` reads without `iree-opt`, with the original locations.

    Constants of more than `max_elements` elements are elided.
    """
    header = HEADER if isinstance(module.context, GenericContext) else ""
    text = module.operation.get_asm(enable_debug_info=True, large_elements_limit=max_elements)
    return header + str(text)


def write_bytecode(module: Module) -> bytes:
    """Return `module` as bytecode, which only the installed release is certain to read."""
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()
