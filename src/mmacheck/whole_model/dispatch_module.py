"""Build a module with one public function for each dispatch of the IR after `flow`.

Each function takes the dispatch's tensors and returns its results. It repeats the host's scalar
arithmetic, so that the compiler infers the same ranges and divisibility as in the whole program.
Dispatches that differ only in that arithmetic share a function, which selects one's results.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from iree.compiler import ir

from mmacheck.frontend.signatures import type_to_buffer
from mmacheck.model import Buffer
from mmacheck.reference.interpreter.errors import UnsupportedError
from mmacheck.reference.interpreter.operations import Op, ParsedModule, ValueId

DISPATCH_OP = "flow.dispatch"

_SCALAR_OPS = ("arith.", "affine.", "util.assume.int", "util.align")
_AFFINITY = "stream.affinity"
_SELECTOR = "%selector"  # It becomes the last argument.


@dataclass(frozen=True)
class DispatchSite:
    """A `flow.dispatch` op, and the function that runs it alone."""

    name: str
    """The name of the export."""
    operands: tuple[ValueId, ...]
    """The host values to pass to the function: tensors, and the roots of the scalar arithmetic."""
    argument_types: tuple[Any, ...]
    result_types: tuple[Any, ...]
    body: str
    """The function's ops, in which its arguments are `%arg0`, `%arg1` and so on."""
    executable: Any

    @property
    def arguments(self) -> list[Buffer]:
        return [type_to_buffer(f"arg{n}", each) for n, each in enumerate(self.argument_types)]

    @property
    def results(self) -> list[Buffer]:
        return [type_to_buffer(f"result{n}", each) for n, each in enumerate(self.result_types)]

    def emit_function(self, name: str, constants: Mapping[int, str] = {}) -> str:
        """Return the function. `constants` replaces scalar arguments, by index, with literals."""
        types = dict(enumerate(self.argument_types))
        parameters = ", ".join(
            f"%arg{n}: {each}" for n, each in types.items() if n not in constants
        )
        # The barrier keeps the value dynamic, as it is in the whole program.
        definitions = "".join(
            f"  %literal{n} = arith.constant {literal} : {types[n]}\n"
            f"  %arg{n} = util.optimization_barrier %literal{n} : {types[n]}\n"
            for n, literal in constants.items()
        )
        results = ", ".join(map(str, self.result_types))
        return f"func.func @{name}({parameters}) -> ({results}) {{\n{definitions}{self.body}}}\n"

    def emit_executable(self) -> str:
        text = self.executable.get_asm(use_local_scope=True, assume_verified=True)
        return f"{text}\n"


class DispatchCall(NamedTuple):
    """How to run one dispatch through a function that it may share with others."""

    entry: str
    site: DispatchSite
    selector: int | None
    """The value of the function's last argument, which follows `site.operands`, if it has one."""


class DispatchModule:
    """The dispatch sites of `flow`, and the text of the module that can run each of them."""

    def __init__(self, flow: ParsedModule) -> None:
        symbols = [*flow.initializers, *flow.symbols.values()]
        operations = [op for symbol in symbols for op in symbol.walk()]
        definitions = {value: op for op in operations for value in op.results}
        self.sites = {
            op: _SiteBuilder(definitions).build_site([op], flow)
            for op in operations
            if op.name == DISPATCH_OP
        }
        groups = defaultdict(list)
        for op, site in self.sites.items():
            groups[_get_sharing_key(op, site)].append(op)
        self.calls: dict[Op, DispatchCall] = {}
        functions: dict[str, tuple[str, DispatchSite]] = {}  # Equal ones are emitted once.
        for ops in groups.values():
            site = _SiteBuilder(definitions).build_site(ops, flow)
            entry, _ = functions.setdefault(
                site.emit_function(""), (f"call_{len(functions)}", site)
            )
            has_selector = len(site.argument_types) > len(site.operands)
            for index, op in enumerate(ops):
                pairs = zip(ops[0].operands, op.operands, op.mlir.operands, strict=True)
                tensors = {first: own for first, own, value in pairs if _is_tensor(value.type)}
                own_site = replace(site, operands=tuple(tensors.get(v, v) for v in site.operands))
                self.calls[op] = DispatchCall(entry, own_site, index if has_selector else None)
        executables = {site.executable: site for site in self.sites.values()}
        self.text = "".join(site.emit_executable() for site in executables.values()) + "".join(
            site.emit_function(entry) for entry, site in functions.values()
        )


def _get_sharing_key(op: Op, site: DispatchSite) -> Hashable:
    """Return a key that is equal for dispatches of which one function can run either.

    That function computes the scalars of all of them, so they need the same roots and conditions.
    """
    arguments = zip(site.operands, site.argument_types, strict=True)
    return (
        op.mlir.block,
        frozenset(value for value, type_ in arguments if not _is_tensor(type_)),
        _format_attributes(op),
        tuple(each.type for each in (*op.mlir.operands, *op.mlir.results)),
        tuple(map(op.operands.index, op.operands)),
    )


class _SiteBuilder:
    def __init__(self, definitions: Mapping[ValueId, Op]) -> None:
        self._definitions = definitions
        self._names: dict[ValueId, str] = {}
        self._argument_types: dict[ValueId, Any] = {}
        self._lines: list[str] = []
        self._counter = itertools.count()

    def build_site(self, ops: Sequence[Op], flow: ParsedModule) -> DispatchSite:
        """Return the site of the first of `ops`, which must have equal sharing keys."""
        op = ops[0]
        has_selector = self._select_scalars(ops)
        self._emit_operation(op)
        selector_types = [ir.IndexType.get(op.mlir.context)] * has_selector
        types = [each.type for each in op.mlir.results]
        sizes = iter(op.split_operands(tuple(op.operands))[3])
        results = [
            self._emit_decoding(self._names[value], type_, sizes)
            for value, type_ in zip(op.results, types, strict=True)
        ]
        result_types = tuple(map(_remove_encoding, types))
        self._lines.append(f"return {', '.join(results)} : {', '.join(map(str, result_types))}")
        (reference, *_) = op.mlir.attributes["entry_points"]
        if str(reference) not in flow.symbols:  # As in a dumped dispatch, which has no tensor IR.
            raise UnsupportedError(f"{reference} is not the export of a flow.executable")
        export = flow.symbols[str(reference)].mlir
        return DispatchSite(
            name=ir.SymbolRefAttr(reference).value[-1],
            operands=tuple(self._argument_types),
            argument_types=(*self._argument_types.values(), *selector_types),
            result_types=result_types,
            body="".join(f"  {line}\n" for line in self._lines).replace(
                _SELECTOR, f"%arg{len(self._argument_types)}"
            ),
            executable=export.parent,
        )

    def _select_scalars(self, ops: Sequence[Op]) -> bool:
        """Rename the first op's scalars to selections among those of `ops`, where they differ.

        Return whether any do.
        """
        selected = {}
        columns = zip(*(op.operands for op in ops), strict=True)
        types = (each.type for each in ops[0].mlir.operands)
        for values, type_ in dict(zip(columns, types, strict=True)).items():
            if _is_tensor(type_) or len(set(values)) == 1:
                continue
            name = self._emit_value(values[0], type_)
            for index, value in enumerate(values[1:], 1):
                other, default = self._emit_value(value, type_), name
                literal, condition, name = (self._make_name() for _ in range(3))
                self._lines += [
                    f"{literal} = arith.constant {index} : index",
                    f"{condition} = arith.cmpi eq, {_SELECTOR}, {literal} : index",
                    f"{name} = arith.select {condition}, {other}, {default} : {type_}",
                ]
            selected[values[0]] = name
        for value, operand in zip(ops[0].operands, ops[0].mlir.operands, strict=True):
            if (
                value not in selected
            ):  # It may be computed from a value that is about to be renamed.
                self._emit_value(value, operand.type)
        self._names |= selected
        return bool(selected)

    def _emit_operation(self, op: Op) -> None:
        """Emit `op` in generic form, after the scalar ops that it depends on."""
        types = [each.type for each in op.mlir.operands]
        operands = ", ".join(map(self._emit_value, op.operands, types))
        self._names |= {value: self._make_name() for value in op.results}
        results = ", ".join(self._names[value] for value in op.results)
        entries = _format_attributes(op)
        signature = (
            f"({', '.join(map(str, types))}) -> "
            f"({', '.join(str(each.type) for each in op.mlir.results)})"
        )
        self._lines.append(f'{results} = "{op.name}"({operands}) {{{entries}}} : {signature}')

    def _emit_value(self, value: ValueId, type_: Any) -> str:
        """Return the name of `value`, which is computed here or else becomes an argument."""
        if value in self._names:
            return self._names[value]
        source = self._definitions.get(value)
        if source and _is_scalar_op(source):
            self._emit_operation(source)
            return self._names[value]
        name = f"%arg{len(self._argument_types)}"
        plain = self._argument_types[value] = _remove_encoding(type_)
        if plain != type_:
            name, argument = self._make_name(), name
            self._lines.append(
                f"{name} = iree_encoding.set_encoding {argument} : {plain} -> {type_}"
            )
        self._names[value] = name
        return name

    def _emit_decoding(self, name: str, type_: Any, sizes: Iterator[ValueId]) -> str:
        """Return the name of the result `name` in row-major layout. Consumes its `sizes`."""
        dynamic = [self._names[next(sizes)] for size in type_.shape if size < 0]
        if (plain := _remove_encoding(type_)) == type_:
            return name
        decoded, suffix = self._make_name(), f"{{{', '.join(dynamic)}}}" if dynamic else ""
        self._lines.append(
            f"{decoded} = iree_encoding.unset_encoding {name} : {type_} -> {plain}{suffix}"
        )
        return decoded

    def _make_name(self) -> str:
        return f"%v{next(self._counter)}"


def _format_attributes(op: Op) -> str:
    attributes = op.mlir.attributes
    return ", ".join(f"{key} = {attributes[key]}" for key in attributes if key != _AFFINITY)


def _is_tensor(type_: Any) -> bool:
    return isinstance(type_, ir.ShapedType)


def _is_scalar_op(op: Op) -> bool:
    has_tensors = any(_is_tensor(each.type) for each in (*op.mlir.operands, *op.mlir.results))
    return op.name.startswith(_SCALAR_OPS) and not has_tensors


def _remove_encoding(type_: Any) -> Any:
    if not isinstance(type_, ir.RankedTensorType) or type_.encoding is None:
        return type_
    location = ir.Location.unknown(type_.context)
    return ir.RankedTensorType.get(type_.shape, type_.element_type, loc=location)
