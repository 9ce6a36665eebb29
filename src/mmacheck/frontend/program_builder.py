"""Build a `Program` from a function in a user's file: text, signature and reference IR."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from iree.compiler import ir

from mmacheck.frontend import abi
from mmacheck.frontend.dispatch.caller import CallerBuilder
from mmacheck.frontend.dispatch.executables import list_exports
from mmacheck.frontend.dispatch.rewriter import DispatchRewriter
from mmacheck.frontend.elided_constants import RESOURCE_PREFIX, fill_elided_constants
from mmacheck.frontend.entry_points import find_entry_point
from mmacheck.frontend.parameters import (
    PARAMETER_ATTRIBUTES,
    ParameterArchives,
    parse_parameter_key,
)
from mmacheck.frontend.phases import PhaseError, compile_to_bytecode, compile_to_phase
from mmacheck.frontend.protocol import (
    MAX_SMALL_FILE_BYTES,
    Converter,
    ProgramRequest,
    UncallableError,
)
from mmacheck.frontend.signatures import (
    apply_input_shapes,
    get_signature,
    validate_expected_outputs,
)
from mmacheck.mlir.editing import (
    FUNCTION_OPS,
    get_attribute,
    get_entry_block,
    get_functions,
    get_symbol_name,
    print_module,
    print_reference,
    print_standalone,
    remove_unreachable_symbols,
    write_bytecode,
)
from mmacheck.mlir.generic_form import normalize_generic_form
from mmacheck.mlir.parsing import (
    GenericContext,
    Module,
    ParseError,
    format_position,
    get_children,
    parse_module,
    walk_operations,
)
from mmacheck.model import Buffer, Program, UsageError
from mmacheck.reference.interpreter import ProgramSizes, choose_sizes
from mmacheck.test_vectors.user_values import format_buffer_type, read_user_values

# The dialects that IREE's input conversion lowers to linalg and IREE ops.
_INPUT_DIALECTS = {"torch", "tm_tensor", "stablehlo", "chlo", "vhlo", "tosa", "ml_program"}
_REDUCTION_OPS = re.compile(
    r"(iree_)?linalg\w*\.\w*(matmul|matvec|vecmat|mmt4d|contract|conv|pooling|reduce|softmax|attention)"
)
# A transformer layer has about this many. A search for test vectors is slow from here on, and an
# end-to-end bound is too loose.
_MIN_MODEL_REDUCTIONS = 12
_MODEL_SIZES = (1, 16)
_MAX_INLINED_BYTES = 2048  # Shape inference needs the values of constants of up to 256 elements.
_SPARE_TRANSIENT_BYTES = 1 << 20
_DEMOTE_F64_FLAG = "--iree-input-demote-f64-to-f32"


def build_program(request: ProgramRequest) -> Program:
    entry = find_entry_point(request.source, request.function)
    module = parse_module(entry.text, opt_command=request.source.opt_command)
    flags = (f"{_DEMOTE_F64_FLAG}=false",) if "f64" in entry.text else ()
    features = entry.embedded_target.cpu_features if entry.embedded_target else ()
    program = Program(entry.text, entry.symbol, (), (), flags, is_standalone=True)
    program = replace(program, cpu_features=features, reference_name="the file as written")
    try:
        if RESOURCE_PREFIX in entry.text and fill_elided_constants(module, entry.text):
            program = replace(program, text=print_module(module))
        if entry.is_dispatch:
            return _build_dispatch_program(program, module, request)
        if any(map(abi.is_check_op, walk_operations(module))):
            abi.return_checked_values(module, entry.symbol)
            program = replace(program, text=print_module(module))
        return _build_function_program(program, module, request)
    except UncallableError as reason:
        return replace(program, unsupported=f"cannot call @{entry.symbol}: {reason}")
    except UsageError as error:
        raise UsageError(f"{request.source.name}: @{entry.symbol}: {error}") from None
    except Exception as error:  # An internal error must not end the run or hide a compile failure.
        return replace(program, unsupported=f"mmacheck failed: {type(error).__name__}: {error}")


def _build_dispatch_program(program: Program, module: Module, request: ProgramRequest) -> Program:
    """Return a program with the unmodified executable and a function that dispatches it."""
    export = next(each for each in list_exports(module) if each.name == program.entry)
    executable = print_standalone(export.executable)
    if (function := export.function) is None:
        raise UncallableError("code generation has already lowered it; pass its module_*.mlir dump")
    rewriter = DispatchRewriter(function, request.source.name)
    rewriter.rewrite_function()
    # The prefix avoids a collision with the executable, which may have the export's name.
    entry = "call_" + re.sub(r"\W", "_", program.entry, flags=re.A)
    abi.rename_function(function, entry)
    reference_module = parse_module(
        print_reference(function.parent.clone(ip=False)), opt_command=request.source.opt_command
    )
    for each in get_children(reference_module):
        if each.name == "iree_codegen.dispatch_config":
            each.erase()
    remove_unreachable_symbols(reference_module, get_functions(reference_module)[entry])
    program = _resolve_signature(replace(program, entry=entry), reference_module, request)
    caller = CallerBuilder(export, rewriter, program.arguments)
    return replace(
        program,
        text=f"{executable}\n{caller.emit_function(entry)}",
        has_fixed_sizes=True,
        memory=program.memory + caller.total_binding_bytes,
    )


def _needs_conversion(module: Module, entry: str) -> bool:
    dialects = {each.name.partition(".")[0] for each in walk_operations(module)}
    function_type = str(get_functions(module)[entry].attributes["function_type"])
    return bool(dialects & _INPUT_DIALECTS) or "!torch." in function_type


def _convert_input(
    program: Program, module: Module, request: ProgramRequest
) -> tuple[Module, Converter]:
    """Convert `module` to linalg with the first of `request.converters` that succeeds."""
    has_f64_flag = any(_DEMOTE_F64_FLAG[2:] in flag for flag in request.input_flags)
    flags = [*(() if has_f64_flag else program.flags), *request.input_flags]
    for converter in request.converters:
        try:
            source = module
            if converter.opt_command != request.source.opt_command:
                # Releases share their custom syntax more often than their generic form.
                source = parse_module(program.text, opt_command=converter.opt_command)
                _isolate_entry(source, program.entry)
            name = "the IR after input conversion"
            if converter is request.converters[0] and _uses_bytecode(program, source):
                data = write_bytecode(source)
                data = compile_to_bytecode("input", data, converter.compiler, flags)
                return parse_module(data, name), converter
            text = compile_to_phase("input", print_reference(source), converter.compiler, flags)
            text = normalize_generic_form(text) if converter.opt_command else text
            return parse_module(text, name, converter.opt_command), converter
        except (ParseError, PhaseError) as error:
            reason = str(error).partition("\n")[0]
    raise UncallableError(reason)


def _uses_bytecode(program: Program, module: Module) -> bool:
    """Return whether to serialize `module` as bytecode, because hex weights are slow to parse."""
    is_large = len(program.text) > MAX_SMALL_FILE_BYTES
    return is_large and not isinstance(module.context, GenericContext)


def _isolate_entry(module: Module, entry: str) -> int | None:
    """Remove the transients argument of `entry` and all unused symbols. Return its index."""
    transients_index = abi.remove_transients_argument(get_functions(module)[entry])
    remove_unreachable_symbols(module, get_functions(module)[entry])
    return transients_index


def _build_function_program(program: Program, module: Module, request: ProgramRequest) -> Program:
    _require_self_contained(module, request.source.name)
    entry = program.entry
    is_state_exposed = "util.global.store" in program.text and abi.expose_state(module, entry)
    storage = abi.find_output_storage(get_functions(module)[entry])
    if is_state_exposed or (storage and abi.pass_storage_as_views(get_functions(module)[entry])):
        program = replace(program, text=print_module(module))
    transients_index = _isolate_entry(module, entry)
    types = [str(each.type) for each in get_entry_block(get_functions(module)[entry]).arguments]
    names = (get_attribute(op, "name") for op in walk_operations(module))
    program = replace(program, has_onnx_ops=any(str(n).startswith('"onnx.') for n in names))
    if request.input_flags or _needs_conversion(module, entry):
        module, converter = _convert_input(program, module, request)
        is_under_test = converter is request.converters[-1]
        name = f"{converter.name}, the compiler under test" if is_under_test else converter.name
        program = replace(program, reference_name=f"the file as converted by {name}")
    if storage:
        abi.return_output_storage(get_functions(module)[entry], storage)
        program = replace(
            program,
            written_arguments=tuple(storage),
            output_storage=tuple(storage.items()),
            has_fixed_sizes=True,
        )
    elif abi.has_buffer_views(get_functions(module)[entry]):
        program = replace(program, written_arguments=abi.unwrap_buffer_views(module, entry, types))
        remove_unreachable_symbols(module, get_functions(module)[entry])
    _require_function_bodies(module, request.source.name)
    if not is_state_exposed:
        _require_stateless(module, request.source.name)
    program = replace(program, is_model=_count_reductions(module) >= _MIN_MODEL_REDUCTIONS)
    program = _resolve_signature(_bind_parameters(program, module, request), module, request)
    if transients_index is None:
        return program
    # `program.memory` is the interpreter's estimate, which is several times what IREE needs.
    size = program.memory + _SPARE_TRANSIENT_BYTES
    return replace(program, transients=(transients_index, size), memory=program.memory + size)


def _resolve_signature(
    program: Program, reference_module: Module, request: ProgramRequest
) -> Program:
    function = get_functions(reference_module)[program.entry]
    arguments, results = get_signature(function)
    if not results:
        raise UncallableError("it returns nothing to check")
    arguments = apply_input_shapes(arguments, request.inputs)
    has_bytecode = program.is_model and _uses_bytecode(program, reference_module)
    text = print_reference(reference_module, _MAX_INLINED_BYTES if has_bytecode else None)
    shapes = [each.shape for each in arguments]
    try:
        sizes = _choose_sizes(program, text, shapes, request.source.name)
        if program.output_storage and sizes.results and not request.inputs:
            stored = {index: sizes.results[number] for index, number in program.output_storage}
            shapes = [stored.get(index, shape) for index, shape in enumerate(sizes.shapes)]
            sizes = _choose_sizes(program, text, shapes, request.source.name)
    except UsageError as error:
        if request.inputs:
            raise
        raise UncallableError(str(error)) from None
    written = zip(program.written_arguments[::-1], (sizes.results or ())[::-1], strict=False)
    for index, shape in written:
        if shape != sizes.shapes[index]:
            raise UncallableError(
                f"it writes a tensor of shape {shape} to arg{index}, of shape "
                f"{sizes.shapes[index]}; set the sizes with --input"
            )
    results = tuple(map(_replace_shape, results, sizes.results)) if sizes.results else results
    validate_expected_outputs(results, request.expected_outputs)
    if request.expected_outputs and len(read_user_values(request.inputs, arguments)) < len(
        arguments
    ):
        raise UsageError(
            "--expected-output needs the values of every argument; add them to --input"
        )
    pins = (get_attribute(each, "compilation_info") for each in walk_operations(function))
    return replace(
        program,
        arguments=tuple(map(_replace_shape, arguments, sizes.shapes)),
        results=results,
        memory=sizes.memory,
        pinned=next((str(pin) for pin in pins if pin is not None), ""),
        reference_ir=text,
        reference_bytecode=write_bytecode(reference_module) if has_bytecode else b"",
    )


def _choose_sizes(
    program: Program, text: str, shapes: Sequence[Sequence[int | None]], name: str
) -> ProgramSizes:
    """Complete `shapes`. For a model, try a batch of 1 and a short sequence first."""
    if program.is_model and any(None in shape for shape in shapes):
        small = [
            [size or _MODEL_SIZES[min(axis, 1)] for axis, size in enumerate(shape)]
            for shape in shapes
        ]
        with suppress(UsageError):
            return choose_sizes(text, program.entry, small, name)
    return choose_sizes(text, program.entry, shapes, name)


def _replace_shape(buffer: Buffer, shape: Sequence[int]) -> Buffer:
    return replace(buffer, shape=tuple(shape))


def _require_self_contained(module: Module, name: str) -> None:
    """Raise `UncallableError` if `module` needs another VM module at run time."""
    for each in walk_operations(module):
        if abi.is_check_op(each):
            raise UncallableError(
                f"{each.name} at {format_position(each, name)} is in a region or a callee"
            )


def _bind_parameters(program: Program, module: Module, request: ProgramRequest) -> Program:
    """Validate the parameters that `module` reads, and inline those that may hold sizes."""
    keys = {op: key for op in walk_operations(module) if (key := parse_parameter_key(op))}
    if not keys:
        return program
    if not request.parameters:
        operation, key = next(iter(keys.items()))
        scope = f"{key.scope}=" if key.scope else ""
        raise UncallableError(
            f"{format_position(operation, request.source.name)} reads the external parameter "
            f"{key.name!r}; add --parameters {scope}FILE"
        )
    archives = ParameterArchives(request.parameters)
    for operation, key in keys.items():
        archives.find_entry(key)
        if (
            key.buffer.nbytes <= _MAX_INLINED_BYTES
            and key.buffer.element != "i1"
            and key.buffer.bits >= 8
        ):
            data = archives.read_values(key).tobytes().hex()
            literal = f'dense<"0x{data}"> : tensor<{format_buffer_type(key.buffer)}>'
            name = PARAMETER_ATTRIBUTES[operation.name]
            operation.attributes[name] = ir.Attribute.parse(literal, module.context)
    return replace(program, parameters=request.parameters, is_model=True)


def _count_reductions(module: Module) -> int:
    return sum(
        bool(_REDUCTION_OPS.match(each.name))
        or "reduction" in str(get_attribute(each, "iterator_types"))
        for each in walk_operations(module)
    )


def _require_function_bodies(module: Module, name: str) -> None:
    for function in get_children(module):
        if function.name in FUNCTION_OPS and not len(function.regions[0].blocks):
            raise UncallableError(
                f"@{get_symbol_name(function)} at {format_position(function, name)} has no body"
            )


def _require_stateless(module: Module, name: str) -> None:
    """Raise `UncallableError` if a function stores to a global, which one call would not show."""
    for function in get_functions(module).values():
        for each in walk_operations(function):
            if each.name == "util.global.store":
                raise UncallableError(
                    f"it stores to a global at {format_position(each, name)}, which is checked "
                    "only for `util.global.store` in a function of one block on tensors"
                )
