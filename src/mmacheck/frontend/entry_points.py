"""Find the entry points in a user's file: MLIR text, bytecode, dumps, Markdown or ONNX."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

from mmacheck.frontend.abi import ASYNC_SUFFIX
from mmacheck.frontend.dispatch import executables
from mmacheck.frontend.onnx_import import import_onnx
from mmacheck.frontend.protocol import ONNX_ENTRY, FileSummary, SourceFile, UnparsableError
from mmacheck.frontend.targets import EmbeddedTarget, get_module_target, get_variant_target
from mmacheck.mlir.editing import get_functions, is_public, print_module, print_standalone
from mmacheck.mlir.parsing import (
    Module,
    ParseError,
    format_position,
    get_children,
    parse_module,
    walk_operations,
)
from mmacheck.model import UsageError
from mmacheck.model.errors import build_unknown_name_error

_BYTECODE_MAGIC = b"ML\xefR"
_SPLIT_MARKER = "// -----"
# lit's marker, or the header that --mlir-print-ir-after writes before each dump.
_SPLIT_LINE = re.compile(r"\s*// -----(// IR Dump .*)?\s*")
_FENCED_BLOCK = re.compile(r"^ *```+ *(\w*)[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class EntryPoint:
    """A public function, or an export of a dumped dispatch."""

    text: str
    """The module that contains it, with the line numbers of the file."""
    symbol: str
    embedded_target: EmbeddedTarget | None
    is_dispatch: bool


def summarize_file(source: SourceFile) -> FileSummary:
    entries = _index_entry_points(source)
    targets = {
        entry.embedded_target.target if entry.embedded_target else None
        for entry in entries.values()
    }
    if len(targets) > 1:
        raise UsageError(f"{source.name} mixes code for several targets; use one file for each")
    is_dump = any(entry.is_dispatch for entry in entries.values())
    return FileSummary(tuple(entries), targets.pop(), is_dump)


def find_entry_point(source: SourceFile, function: str) -> EntryPoint:
    if source.onnx_path:
        return EntryPoint(import_onnx(source.onnx_path, source.name), ONNX_ENTRY, None, False)
    entries = _index_entry_points(source)
    if function not in entries:
        raise UsageError(
            f"{source.name}: {build_unknown_name_error('function', function, entries)}"
        )
    return entries[function]


@lru_cache(1)
def _index_entry_points(source: SourceFile) -> dict[str, EntryPoint]:
    """Return the entry points of `source` by name. Repeated names become NAME-2, NAME-3, ..."""
    entries: dict[str, EntryPoint] = {}
    try:
        for text, module in _parse_modules(source):
            for entry in _list_entry_points(text, module, source):
                name, count = entry.symbol, 1
                while name in entries:
                    name = f"{entry.symbol}-{(count := count + 1)}"
                entries[name] = entry
    except ParseError as error:
        raise UnparsableError(str(error)) from None
    if not entries:
        raise UsageError(
            f"{source.name} has no public function and no hal.executable; "
            "remove `private` from the function to check"
        )
    return entries


def _list_entry_points(text: str, module: Module, source: SourceFile) -> Iterator[EntryPoint]:
    public = {name: each for name, each in get_functions(module).items() if is_public(each)}
    if all(map(executables.is_benchmark, public.values())):
        for export in executables.list_exports(module):
            target = get_variant_target(export.variant)
            yield EntryPoint(text, export.name, target, is_dispatch=True)
        public = {}
    # IREE does not export a nested module's functions, and fails on a module that has some.
    nested_entries: list[EntryPoint] = []
    for nested in [each for each in get_children(module) if each.name == "builtin.module"]:
        inner = parse_module(print_standalone(nested), source.name, source.opt_command)
        if entries := list(_list_entry_points(print_module(inner), inner, source)):
            nested_entries += entries
            nested.erase()
    if nested_entries and public:
        text = print_module(module)
    for name, function in public.items():
        if any(each.name == executables.SUBSPAN_OP for each in walk_operations(function)):
            raise UsageError(
                f"{format_position(function, source.name)}: @{name} is a dispatch without its "
                "hal.executable; pass the whole file that --iree-hal-dump-executable-files-to wrote"
            )
        # The synchronous wrapper calls the asynchronous function, so one case covers both.
        if not (name.endswith(ASYNC_SUFFIX) and name.removesuffix(ASYNC_SUFFIX) in public):
            yield EntryPoint(text, name, get_module_target(module), is_dispatch=False)
    yield from nested_entries


def _parse_modules(source: SourceFile) -> list[tuple[str, Module]]:
    """Return the text and the parsed module of each part of `source`."""
    parse = partial(parse_module, name=source.name, opt_command=source.opt_command)
    if source.content.startswith(_BYTECODE_MAGIC):
        module = parse(source.content)
        return [(print_module(module), module)]
    try:
        text = _extract_fenced_blocks(source.content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{source.name}:{line}: this is not UTF-8; save it as UTF-8") from None
    parts = _split_input_file(text)
    try:
        return [(part, parse(part)) for part in parts]
    except ParseError as error:
        if len(parts) == 1:
            raise
        try:  # The marker may only be a separator between functions that call each other.
            return [(text, parse(text))]
        except ParseError:
            raise error from None


def _extract_fenced_blocks(text: str) -> str:
    """Return the MLIR code blocks of Markdown `text` as parts, on their original lines.

    Unlabelled blocks count only if no block is labelled `mlir`. Other text is returned unchanged.
    """
    blocks = list(_FENCED_BLOCK.finditer(text)) if "```" in text else []
    language = "mlir" if any(block[1].lower() == "mlir" for block in blocks) else ""
    extracted = ""
    for block in (each for each in blocks if each[1].lower() == language):
        padding = "\n" * (text.count("\n", 0, block.start()) - extracted.count("\n"))
        extracted += f"{padding}{_SPLIT_MARKER}\n{block[2]}"
    return extracted or text


def _split_input_file(text: str) -> list[str]:
    """Split `text` at its markers. Leading blank lines preserve each part's line numbers."""
    if _SPLIT_MARKER not in text:
        return [text]
    lines = text.split("\n")
    marker_lines = [number for number, line in enumerate(lines) if _SPLIT_LINE.fullmatch(line)]
    bounds = zip([0, *marker_lines], [*marker_lines, len(lines)], strict=True)
    return ["\n" * start + "\n".join(lines[start:end]) for start, end in bounds]
