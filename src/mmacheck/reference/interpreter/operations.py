"""A parsed module as plain data. No pass of the compiler under test runs on it."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from iree.compiler import ir

from mmacheck.mlir import parsing
from mmacheck.model import ELEMENT_TYPES, ElementType
from mmacheck.reference.interpreter.affine import read_map
from mmacheck.reference.interpreter.errors import UnsupportedError

ValueId = int
"""Identifies an SSA value."""

# Ops of these dialects have no side effects, so those with unused results are removed.
_PURE = ("affine.", "arith.", "complex.", "iree_linalg_ext.", "linalg.", "math.", "tensor.")
_NOT_DECODED = object()
_PROPERTIES_START = re.compile(r"\)(?:\[[^]]*])? <{")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|->|[<>]=|[][(){}<>,]')


class ValueType(NamedTuple):
    element_name: str
    shape: tuple[int | None, ...] | None
    """None unless the type is a ranked tensor. A dynamic size is None."""

    @property
    def element(self) -> ElementType:
        if self.element_name not in ELEMENT_TYPES:
            raise UnsupportedError(
                f"has the type {self.element_name}, which the interpreter does not support"
            )
        return ELEMENT_TYPES[self.element_name]


@dataclass(eq=False)
class Block:
    arguments: list[ValueId]
    types: list[ValueType]
    ops: list[Op]
    """The live ops, ending with the terminator."""
    successors: list[Block] = field(default_factory=list)

    @property
    def names(self) -> set[ValueId]:
        """The values that the block defines."""
        return set(self.arguments).union(*(op.results for op in self.ops))


@dataclass(eq=False)
class Op:
    name: str
    operands: list[ValueId]
    results: list[ValueId]
    types: list[ValueType]
    regions: list[list[Block]]
    reads: set[ValueId]
    """The operands, and the values that the regions capture."""
    mlir: parsing.Operation
    last_reads: set[ValueId] = field(default_factory=set)
    """The values of the enclosing block that are dead after this op."""
    constant: Any = None
    """The cached value of a constant op."""
    is_verified: bool = False
    """Whether `find_unread` has found nothing, which then holds for later evaluations too."""
    _attributes: dict[str, Any] = field(default_factory=dict)
    _read_regions: set[int] = field(default_factory=set)

    @property
    def element(self) -> ElementType:
        return self.types[0].element

    @property
    def body(self) -> Block:
        if not self.regions or not self.get_region(0):
            raise UnsupportedError("refers to a function or a region without a body")
        return self.regions[0][0]

    def get_region(self, index: int) -> list[Block]:
        self._read_regions.add(index)
        return self.regions[index]

    @cached_property
    def _properties(self) -> dict[str, str]:
        """The printed properties. The bindings expose only those that are attributes."""
        # Printing an attached op would number every value of its function.
        text = self.mlir.clone().operation.get_asm(
            print_generic_op_form=True,
            assume_verified=True,
            skip_regions=True,
            large_elements_limit=0,
            large_resource_limit=0,
        )
        return _parse_properties(text)

    def mark_read(self, name: str) -> None:
        """Record that the attribute `name` is accounted for without `get_attribute`."""
        self._attributes.setdefault(name, _NOT_DECODED)

    def find_unread(self) -> Iterator[str]:
        """Yield the names of the attributes, properties and regions that nothing has read."""
        names = {*self.mlir.attributes, *self._properties}
        yield from sorted(names - self._attributes.keys())
        for index, region in enumerate(self.regions):
            if region and index not in self._read_regions:
                yield f"region {index}"

    def get_attribute(self, name: str, default: Any = None) -> Any:
        """Return the attribute or property `name` as Python data, and record it as read.

        A dialect attribute is returned as MLIR prints it.
        """
        if self._attributes.get(name, _NOT_DECODED) is _NOT_DECODED:
            attributes = self.mlir.attributes
            self._attributes[name] = (
                _read_attribute(attributes[name])
                if name in attributes
                else self._properties.get(name)
            )
        return default if self._attributes[name] is None else self._attributes[name]

    def split_operands(self, operands: tuple[Any, ...]) -> list[list[Any]]:
        """Split `operands` into the groups that `operandSegmentSizes` gives."""
        rest = iter(operands)
        return [
            [next(rest) for _ in range(size)] for size in self.get_attribute("operandSegmentSizes")
        ]

    def walk(self) -> Iterator[Op]:
        yield self
        for block in itertools.chain(*self.regions):
            for op in block.ops:
                yield from op.walk()


class ParsedModule:
    def __init__(self, text: str | bytes, source: str = "") -> None:
        self.source = source
        self._mlir = parsing.parse_module(text, source)
        self._names: dict[Any, ValueId] = {}
        self.symbols: dict[str, Op] = {}
        """By path, as a reference prints: `@executable::@export`. A nameless module adds a `::`."""
        self.initializers: list[Op] = []
        self._declare_symbols(self._mlir, "")
        self._names.clear()

    def format_location(self, op: Op) -> str:
        return f"{parsing.format_position(op.mlir, self.source)}: {op.name}".lstrip(": ")

    def get_function(self, entry: str) -> Op:
        reference = str(ir.FlatSymbolRefAttr.get(entry, self._mlir.context))
        if reference not in self.symbols:
            raise UnsupportedError(f"the module has no function {reference}")
        return self.symbols[reference]

    def _declare_symbols(self, container: parsing.Operation, path: str) -> None:
        for each in parsing.get_children(container):
            name = each.attributes["sym_name"].value if "sym_name" in each.attributes else ""
            reference = f"{path}{ir.FlatSymbolRefAttr.get(name, each.context)}" if name else ""
            if each.name == "flow.executable":
                self._declare_symbols(each, f"{reference}::")
            elif each.name == "builtin.module":
                self._declare_symbols(each, f"{reference or path}::")
            elif each.name == "util.initializer":
                self.initializers.append(self._read_op(each))
            elif name:
                self.symbols[reference] = self._read_op(each)

    def _get_value_id(self, value: parsing.Value) -> ValueId:
        return self._names.setdefault(value, len(self._names))

    def _read_op(self, mlir: parsing.Operation) -> Op:
        operands = [self._get_value_id(each) for each in mlir.operands]
        regions = [self._read_region(list(region.blocks)) for region in mlir.regions]
        blocks = [*itertools.chain(*regions)]
        inner = set().union(*(op.reads for block in blocks for op in block.ops))
        reads = inner.difference(*(block.names for block in blocks)).union(operands)
        results = [self._get_value_id(each) for each in mlir.results]
        types = [read_type(each.type) for each in mlir.results]
        return Op(mlir.name, operands, results, types, regions, reads, mlir)

    def _read_region(self, mlir_blocks: list[Any]) -> list[Block]:
        blocks = [
            Block(
                [self._get_value_id(each) for each in block.arguments],
                [read_type(each.type) for each in block.arguments],
                [self._read_op(each.operation) for each in block],
            )
            for block in mlir_blocks
        ]
        for block in (each for each in blocks if each.ops):
            targets = block.ops[-1].mlir.successors
            block.successors = [blocks[mlir_blocks.index(each)] for each in targets]
        if len(blocks) == 1:
            _compute_liveness(blocks[0])
        return blocks


def _compute_liveness(block: Block) -> None:
    own, needed, live = block.names, set[ValueId](), []
    for op in reversed(block.ops):
        if op.results and op.name.startswith(_PURE) and needed.isdisjoint(op.results):
            continue
        op.last_reads = (op.reads & own) - needed
        needed |= op.reads
        live.append(op)
    block.ops = live[::-1]


def _parse_properties(text: str) -> dict[str, str]:
    """Return the entries of the `<{...}>` of an op in generic form. A unit property is "unit"."""
    if not (opening := _PROPERTIES_START.search(text)):
        return {}
    properties, start, depth = {}, opening.end(), 0
    for token in _TOKEN.finditer(text, start):
        if not depth and token[0] in (",", "}"):
            name, _, value = text[start : token.start()].partition("=")
            properties[name.strip()], start = value.strip() or "unit", token.end()
            if token[0] == "}":
                break
        depth += (token[0] in ("(", "[", "{", "<")) - (token[0] in (")", "]", "}", ">"))
    return properties


def read_type(mlir: Any) -> ValueType:
    if not isinstance(mlir, ir.RankedTensorType):
        return ValueType(str(mlir), None)
    return ValueType(
        str(mlir.element_type), tuple(size if size >= 0 else None for size in mlir.shape)
    )


def _read_attribute(attribute: Any) -> Any:
    if isinstance(attribute, ir.ArrayAttr):
        return [_read_attribute(each.maybe_downcast()) for each in attribute]
    if isinstance(attribute, ir.DenseI32ArrayAttr | ir.DenseI64ArrayAttr):
        return list(attribute)
    if isinstance(attribute, ir.AffineMapAttr):
        return read_map(attribute)
    if isinstance(attribute, ir.TypeAttr):
        return read_type(attribute.value)
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.StringAttr):
        return attribute.value
    return str(attribute)
