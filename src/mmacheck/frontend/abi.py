"""Rewrite functions that use buffer views, `check` ops or globals to take and return tensors."""

import re
from collections.abc import Mapping, Sequence

from iree.compiler import ir

from mmacheck.frontend.protocol import UncallableError
from mmacheck.mlir.editing import (
    get_attribute,
    get_defining_op,
    get_entry_block,
    get_functions,
    get_operand_segments,
    get_terminator,
    get_users,
    inline_call,
    insert_dim,
    insert_operation,
    remove_unreachable_symbols,
    replace_operation,
    set_results,
)
from mmacheck.mlir.parsing import Module, Operation, Value, get_children, walk_operations

ASYNC_SUFFIX = "$async"
_TORCH_TENSOR = re.compile(r"!torch\.v?tensor<\[(.*)],(.+)>")
_OUTPUT, _TRANSIENTS = "iree.abi.output", "iree.abi.transients"
_STORAGE_TYPES = ("!hal.buffer", "!hal.buffer_view")
_CONSTANT_OPS = ("arith.constant", "util.unfoldable_constant")
# The results of these ops equal their leading operands.
_PASS_THROUGH_OPS = ("hal.tensor.barrier", "hal.tensor.alias", "hal.tensor.export")


def return_checked_values(module: Module, entry: str) -> None:
    """Replace the `check.expect_*` ops of `entry` with results that hold the checked values."""
    _inline_checking_callees(module, get_functions(module)[entry])
    remove_unreachable_symbols(module, get_functions(module)[entry])
    function = get_functions(module)[entry]
    if not (checks := [each for each in get_children(function) if is_check_op(each)]):
        return
    results = list(get_terminator(function).operands)
    for check in checks:
        # Skip the device operand. A constant operand is the expected value, unless both are
        # constants.
        values = [each for each in check.operands if str(each.type) != "!hal.device"]
        computed = [
            v for v in values if not (p := get_defining_op(v)) or p.name not in _CONSTANT_OPS
        ]
        results += computed or values[:1]
        check.erase()
    set_results(function, results)


def _inline_checking_callees(module: Module, function: Operation) -> None:
    """Inline the callees of `function` that contain a check op, which MLIR's inliner skips."""
    for call in get_children(function):
        if call.name in ("func.call", "util.call"):
            callee = get_functions(module).get(
                ir.FlatSymbolRefAttr(call.attributes["callee"]).value
            )
            if (
                callee
                and len(callee.regions[0].blocks) == 1
                and any(map(is_check_op, walk_operations(callee)))
            ):
                inline_call(call, callee)


def expose_state(module: Module, entry: str) -> bool:
    """Rewrite `entry`, if it stores to globals, so that its results depend on what it stores.

    It then runs its body twice, and returns both sets of results and the final globals. Return
    whether it was rewritten.
    """
    remove_unreachable_symbols(module, get_functions(module)[entry])
    functions = get_functions(module)
    stored = {
        str(op.attributes["global"]): op
        for function in functions.values()
        for op in walk_operations(function)
        if op.name == "util.global.store"
    }
    function, types = functions[entry], str(functions[entry].attributes["function_type"])
    has_storage = "!hal." in types or "!torch.tensor" in types
    if not stored or has_storage or len(function.regions[0].blocks) > 1:
        return False
    loads = [(op.attributes["global"], op.operands[0].type) for op in stored.values()]
    callee = function.clone(ir.InsertionPoint(function)).operation
    rename_function(callee, f"{entry}_once")
    callee.attributes["sym_visibility"] = ir.StringAttr.get("private", module.context)
    body = get_children(function)[:-1]
    terminator, arguments = get_terminator(function), list(get_entry_block(function).arguments)
    results = []
    for _ in range(2):
        call = ir.Operation.create(
            function.name.replace(".func", ".call"),
            results=[each.type for each in terminator.operands],
            operands=arguments,
            attributes={"callee": ir.FlatSymbolRefAttr.get(f"{entry}_once", module.context)},
            loc=function.location,
            ip=ir.InsertionPoint(terminator),
        )
        results += call.results
    for symbol, type_ in loads if "!torch." not in types else ():
        results.append(
            insert_operation(terminator, "util.global.load", (), type_, {"global": symbol})
        )
    set_results(function, results)
    for operation in reversed(body):
        operation.erase()
    return True


def is_check_op(operation: Operation) -> bool:
    return bool(operation.name.startswith("check."))


def remove_transients_argument(function: Operation) -> int | None:
    """Remove the `iree.abi.transients` argument of `function`. Return its index, or None if there
    is none."""
    attributes = get_attribute(function, "arg_attrs") or ()
    indices = (n for n, each in enumerate(attributes) if _TRANSIENTS in each)
    if (argument_index := next(indices, None)) is None or get_users(
        get_entry_block(function).arguments[argument_index]
    ):
        return None
    get_entry_block(function).erase_argument(argument_index)
    set_results(function, list(get_terminator(function).operands))
    return argument_index


def find_output_storage(function: Operation) -> dict[int, int]:
    """Return, by argument index, the result that `iree.abi.output` stores in that argument.

    A tensor argument counts only if it has the result's type. The indices are those without an
    `iree.abi.transients` argument.
    """
    attributes = get_attribute(function, "arg_attrs") or ()
    pairs = zip(attributes, get_entry_block(function).arguments, strict=False)
    passed = [(each, argument) for each, argument in pairs if _TRANSIENTS not in each]
    storage = {}
    for index, (each, argument) in enumerate(passed):
        if _OUTPUT in each:
            number = each[_OUTPUT].value
            result_type = function.attributes["function_type"].value.results[number]
            if argument.type == result_type or str(argument.type) in _STORAGE_TYPES:
                storage[index] = number
    return storage


def pass_storage_as_views(function: Operation) -> bool:
    """Retype each `!hal.buffer` with `iree.abi.output` as a buffer view, which IREE also accepts.

    Return whether there were any.
    """
    attributes = get_attribute(function, "arg_attrs") or ()
    arguments = get_entry_block(function).arguments
    buffers = [
        argument
        for each, argument in zip(attributes, arguments, strict=False)
        if _OUTPUT in each and str(argument.type) == "!hal.buffer" and not get_users(argument)
    ]
    for argument in buffers:
        argument.set_type(ir.Type.parse("!hal.buffer_view", function.context))
    with function.context:
        results = function.attributes["function_type"].value.results
        signature = ir.FunctionType.get([each.type for each in arguments], results)
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
    return bool(buffers)


def return_output_storage(function: Operation, storage: Mapping[int, int]) -> None:
    """Give each argument in `storage` the type of its result, and return that result again."""
    results, arguments = (
        list(get_terminator(function).operands),
        get_entry_block(function).arguments,
    )
    for index, number in storage.items():
        if arguments[index].type != results[number].type and get_users(arguments[index]):
            raise UncallableError(f"it uses arg{index}, which is the storage of a result")
        arguments[index].set_type(results[number].type)
    set_results(function, [*results, *(results[number] for number in storage.values())])


def has_buffer_views(function: Operation) -> bool:
    return "!hal.buffer_view" in str(function.attributes["function_type"])


def unwrap_buffer_views(
    module: Module, entry: str, source_types: Sequence[str] = ()
) -> tuple[int, ...]:
    """Rewrite `entry` from IREE's buffer view ABI to a function on tensors.

    The final contents of the arguments that it writes become extra results. Return the indices of
    those arguments. `source_types` are the argument types before input conversion.
    """
    if async_function := get_functions(module).get(entry + ASYNC_SUFFIX):
        # `entry` only calls the asynchronous function and waits for it.
        get_functions(module)[entry].erase()
        rename_function(async_function, entry)
    function = get_functions(module)[entry]
    written = _return_written_arguments(function)
    for operation in get_children(function):
        if operation.name in ("hal.tensor.import", "hal.tensor.export"):
            _require_same_shape(operation)
    for operation in get_children(function):
        if operation.name == "hal.tensor.import" and not get_defining_op(operation.operands[0]):
            operation.operands[0].set_type(operation.result.type)
            replace_operation(operation, operation.operands)
        elif operation.name in _PASS_THROUGH_OPS:
            replace_operation(operation, operation.operands)
    _retype_unread_arguments(function, written, source_types)
    for operation in list(walk_operations(function)):
        if operation.name == "hal.buffer_view.dim":
            axis = ir.IntegerAttr(operation.attributes["index"]).value
            replace_operation(operation, [insert_dim(operation, operation.operands[0], axis)])
    block = get_entry_block(function)
    for index, argument in reversed(list(enumerate(block.arguments))):
        if async_function and str(argument.type) == "!hal.fence" and not get_users(argument):
            block.erase_argument(index)
    set_results(function, list(get_terminator(function).operands))
    for name in ("iree.abi.stub", "iree.abi.model", "iree.reflection"):
        if name in function.attributes:
            del function.attributes[name]
    return written


def rename_function(function: Operation, name: str) -> None:
    function.attributes["sym_name"] = ir.StringAttr.get(name, function.context)


def _return_written_arguments(function: Operation) -> tuple[int, ...]:
    """Append to the results each tensor that `hal.tensor.alias` stores in an argument."""
    stored: dict[int, Value] = {}
    for operation in get_children(function):
        if operation.name == "hal.tensor.alias":
            (storage,) = get_operand_segments(operation)[2]
            if not get_defining_op(storage):
                stored[ir.BlockArgument(storage).arg_number] = operation.result
        elif operation.name == "hal.tensor.export" and not (stored or get_users(operation.result)):
            raise UncallableError("it exports a tensor that it does not return")
    written = tuple(sorted(stored))
    set_results(function, [*get_terminator(function).operands, *(stored[n] for n in written)])
    return written


def _retype_unread_arguments(
    function: Operation, written: Sequence[int], source_types: Sequence[str]
) -> None:
    """Give a tensor type to each buffer view that is never imported."""
    results = list(get_terminator(function).operands)
    written_types = {n: value.type for n, value in zip(written[::-1], results[::-1], strict=False)}
    for index, argument in enumerate(get_entry_block(function).arguments):
        if str(argument.type) != "!hal.buffer_view":
            continue
        source_type = source_types[index] if index < len(source_types) else ""
        if torch := _TORCH_TENSOR.fullmatch(source_type):
            element = re.sub("^[su]i", "i", torch[2])
            source_type = f"tensor<{'x'.join([*filter(None, torch[1].split(',')), element])}>"
        # Nothing describes or reads the remaining ones, so any buffer will do.
        type_text = source_type if source_type.startswith("tensor<") else "tensor<1xi8>"
        argument.set_type(written_types.get(index) or ir.Type.parse(type_text, function.context))


def _require_same_shape(operation: Operation) -> None:
    is_import = operation.name == "hal.tensor.import"
    external_type = operation.attributes["target_encoding" if is_import else "source_encoding"]
    tensor = operation.result if is_import else operation.operands[0]
    if ir.TypeAttr(external_type).value.shape != tensor.type.shape:
        raise UncallableError(f"{operation.name} reinterprets {external_type} as {tensor.type}")
