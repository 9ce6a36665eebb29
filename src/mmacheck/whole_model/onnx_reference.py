"""Evaluate a program's ONNX ops with the `onnx` package, independently of IREE's conversion."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from iree.compiler import ir
lazy import onnx
lazy import onnx.reference

from mmacheck.frontend.parameters import ParameterArchives, parse_parameter_key
from mmacheck.mlir.editing import get_entry_block, get_functions, get_symbol_name
from mmacheck.mlir.parsing import Operation, Value, get_children, parse_module
from mmacheck.model import ELEMENT_TYPES, Case, Program
from mmacheck.numerics.formats import Array, get_dtype
from mmacheck.reference.interpreter.constants import decode_constant
from mmacheck.reference.interpreter.operations import Op, read_type

_ATTRIBUTE_PREFIX = "torch.onnx."
_TORCH_ELEMENT = re.compile(r"!torch\.v?tensor<.*,(\w+)>")
_UNSIGNED = re.compile(r"ui(\d+)")


class OnnxUnavailableError(Exception):
    """The `onnx` package is missing, or cannot evaluate the program."""


def evaluate_onnx(case: Case, program: Program, arguments: Sequence[Array]) -> list[Array]:
    """Return the results that ONNX's reference evaluator computes for `arguments`."""
    try:
        if case.source_path and case.source_path.suffix.lower() == ".onnx":
            model = onnx.load(case.source_path)
        else:
            model = _GraphBuilder(program).build_model()
        constants = {each.name for each in model.graph.initializer}
        inputs = [each for each in model.graph.input if each.name not in constants]
        dtypes = (
            onnx.helper.tensor_dtype_to_np_dtype(i.type.tensor_type.elem_type) for i in inputs
        )
        feeds = {
            each.name: values.astype(dtype)
            for each, values, dtype in zip(inputs, arguments, dtypes, strict=True)
        }
        with np.errstate(all="ignore"):
            results = _run_nodes(onnx.reference.ReferenceEvaluator(model), feeds)
    except ImportError:
        raise OnnxUnavailableError("install mmacheck[onnx] to use it") from None
    except Exception as error:  # The evaluator raises any type for what it does not implement.
        reason = str(error).partition("\n")[0][:200]
        raise OnnxUnavailableError(f"{type(error).__name__}: {reason}") from None
    if len(results) != len(program.results):
        raise OnnxUnavailableError(f"it gives {len(results)} of {len(program.results)} results")
    return [np.asarray(each) for each in results]


def _run_nodes(evaluator: Any, feeds: dict[str, Array]) -> list[Any]:
    """Like `evaluator.run`, which keeps every intermediate tensor, but free the dead ones."""
    nodes = evaluator.rt_nodes_
    if any(node.need_context() for node in nodes):  # A subgraph may read any earlier value.
        return list(evaluator.run(None, feeds))
    values = {"": None, **evaluator.rt_inits_, **feeds}
    last_users = {name: node for node in nodes for name in node.input}
    for node in nodes:
        outputs = node.run(*(values[name] for name in node.input))
        values |= {name: each for name, each in zip(node.output, outputs, strict=False) if name}
        for name in set(node.input) - {"", *evaluator.output_names}:
            if last_users[name] is node:
                del values[name]
    return [values[name] for name in evaluator.output_names]


class _GraphBuilder:
    """Reverses `iree-import-onnx`, for a function without control flow."""

    def __init__(self, program: Program) -> None:
        self._module = parse_module(program.text)
        self._function = get_functions(self._module)[program.entry]
        self._archives = ParameterArchives(program.parameters)
        self._names: dict[Value, str] = {}
        self._contents: dict[Value, Value] = {}  # The last value that overwrote each argument.
        self._nodes: list[Any] = []

    def build_model(self) -> Any:
        inputs = [self._describe(each) for each in get_entry_block(self._function).arguments]
        *operations, terminator = get_children(self._function)
        for operation in operations:
            self._add_operation(operation)
        arguments = get_entry_block(self._function).arguments
        written = [self._contents[each] for each in arguments if each in self._contents]
        outputs = [self._describe(each) for each in (*terminator.operands, *written)]
        graph = onnx.helper.make_graph(self._nodes, "main", inputs, outputs)
        opset = self._function.attributes["torch.onnx_meta.opset_version"].value
        return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])

    def _get_name(self, value: Value) -> str:
        if str(value.type) == "!torch.none":
            return ""  # An optional operand that is absent.
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _describe(self, value: Value) -> Any:
        element = onnx.helper.np_dtype_to_tensor_dtype(_get_torch_dtype(value))
        return onnx.helper.make_tensor_value_info(self._get_name(value), element, None)

    def _add_operation(self, operation: Operation) -> None:
        attributes: dict[str, Any] = {}
        operands = operation.operands
        if operation.name == "torch.operator" and not len(operation.regions):
            kind = operation.attributes["name"].value.removeprefix("onnx.")
            names = (each for each in operation.attributes if each.startswith(_ATTRIBUTE_PREFIX))
            attributes = {
                each.removeprefix(_ATTRIBUTE_PREFIX): _read_attribute(operation, each)
                for each in names
            }
        elif operation.name == "torch.vtensor.literal":
            kind, attributes = "Constant", {"value": _read_attribute(operation, "value")}
        elif operation.name == "torch_c.from_builtin_tensor":  # An external parameter.
            values = self._read_global(operands[0].owner.attributes["global"].value)
            tensor = onnx.numpy_helper.from_array(values.view(_get_torch_dtype(operation.result)))
            kind, attributes, operands = "Constant", {"value": tensor}, []
        elif operation.name == "torch.copy.to_vtensor":
            kind, operands = "Identity", [self._contents.get(operands[0], operands[0])]
        elif operation.name == "torch.overwrite.tensor.contents":
            self._contents[operands[1]] = operands[0]
            return
        elif operation.name in ("torch.constant.none", "util.global.load"):
            return
        else:
            raise NotImplementedError(f"{operation.name} has no ONNX equivalent")
        inputs, outputs = ([*map(self._get_name, each)] for each in (operands, operation.results))
        self._nodes.append(onnx.helper.make_node(kind, inputs, outputs, **attributes))

    def _read_global(self, name: str) -> Array:
        (declaration,) = (op for op in get_children(self._module) if get_symbol_name(op) == name)
        if not (key := parse_parameter_key(declaration)):
            raise NotImplementedError(f"@{name} is not a parameter")
        return self._archives.read_values(key)


def _get_torch_dtype(value: Value) -> np.dtype[Any]:
    if not (match := _TORCH_ELEMENT.fullmatch(str(value.type))):
        raise NotImplementedError(f"{value.type} is not a tensor")
    return _get_onnx_dtype(match[1])


def _get_onnx_dtype(element_name: str) -> np.dtype[Any]:
    if unsigned := _UNSIGNED.fullmatch(element_name):
        return np.dtype(f"uint{unsigned[1]}")
    name = element_name.replace("si", "i")
    return np.dtype(bool) if name == "i1" else get_dtype(ELEMENT_TYPES[name])


def _read_attribute(operation: Operation, name: str) -> Any:
    """Return the attribute `name` of `operation` as `onnx.helper.make_node` takes it."""
    attribute = operation.attributes[name]
    if isinstance(attribute, ir.ArrayAttr):
        return [each.value for each in attribute]
    if not isinstance(attribute.type, ir.RankedTensorType):
        return attribute.value
    value_type = read_type(attribute.type)
    signless = value_type._replace(element_name=value_type.element_name.replace("si", "i"))
    values = decode_constant(Op(operation.name, [], [], [], [], set(), operation), name, signless)
    dtype = _get_onnx_dtype(value_type.element_name)
    return onnx.numpy_helper.from_array(np.asarray(values.value).astype(dtype))
