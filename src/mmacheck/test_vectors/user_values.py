"""Parse the values of `--input` and `--expected-output`, in `iree-run-module`'s syntax."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmacheck.model import ELEMENT_TYPES, Buffer, UsageError
from mmacheck.numerics.formats import Array, decode_buffer
from mmacheck.test_vectors.user_inputs import convert_values, read_npy

_SEPARATORS = re.compile(r"[\s,\[\]]+")
_BARE_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_MAX_QUOTED_LENGTH = 80


def format_buffer_type(buffer: Buffer) -> str:
    """Return the type of `buffer` in `--input` syntax, such as `2x?xf32`."""
    sizes = ("?" if size is None else str(size) for size in buffer.shape)
    return "x".join([*sizes, buffer.element])


def strip_signedness(element: str) -> str:
    return element[1:] if element.startswith(("ui", "si")) else element


def read_user_values(texts: Sequence[str], buffers: Sequence[Buffer]) -> dict[int, Array]:
    """Return the array of each of `texts` that has values, by index."""
    parsed = (
        parse_user_value(text, buffer)[1] for text, buffer in zip(texts, buffers, strict=False)
    )
    return {index: values for index, values in enumerate(parsed) if values is not None}


def parse_user_value(text: str, buffer: Buffer) -> tuple[tuple[int, ...], Array | None]:
    """Return the shape that `text` gives `buffer`, and its values unless it is only a type."""
    text = text.removeprefix("&")  # `iree-run-module`'s mark of storage for a result.
    if text.startswith("@"):
        values = read_npy(Path(text[1:]), buffer)
        return values.shape, values
    if _BARE_NUMBER.fullmatch(text):
        text = f"{buffer.element}={text}"
    type_text, has_values, literal = text.partition("=")
    quoted = f"the input {text[:_MAX_QUOTED_LENGTH]}"
    tokens = "".join(type_text.lower().split()).split("x")
    rank = next((n for n, each in enumerate(tokens) if not each.isdecimal() or len(each) > 18), 0)
    shape, element = tuple(map(int, tokens[:rank])), "x".join(tokens[rank:])
    sizes = zip(buffer.shape, shape, strict=False)
    fits = len(shape) == len(buffer.shape) and all(own in (None, size) for own, size in sizes)
    if not fits or strip_signedness(element) != strip_signedness(buffer.element.lower()):
        raise UsageError(f"{quoted} does not fit {buffer.name}, a {format_buffer_type(buffer)}")
    if not has_values:
        return shape, None
    if buffer.element not in ELEMENT_TYPES:
        raise UsageError(f"{quoted} has values of type {buffer.element}, which is not supported")
    if literal.startswith("@"):
        return shape, _read_file(Path(literal[1:]), replace(buffer, shape=shape), shape)
    return shape, _parse_literal(literal, buffer, shape, quoted)


def _read_file(path: Path, buffer: Buffer, shape: tuple[int, ...]) -> Array:
    if path.suffix.lower() == ".npy":
        return read_npy(path, buffer)
    data = np.fromfile(path, np.uint8)
    if data.size != buffer.nbytes:
        raise UsageError(
            f"{path} has {data.size:,} bytes, "
            f"but {format_buffer_type(buffer)} has {buffer.nbytes:,}"
        )
    return decode_buffer(data, buffer, shape)


def _parse_literal(literal: str, buffer: Buffer, shape: tuple[int, ...], quoted: str) -> Array:
    """Return `literal`, which is one number for all elements or one for each. Empty means 0."""
    element = ELEMENT_TYPES[buffer.element]
    tokens = [each for each in _SEPARATORS.split(literal) if each] or ["0"]
    if len(tokens) not in (1, math.prod(shape)):
        raise UsageError(f"{quoted} has {len(tokens)} values; give 1 or {math.prod(shape)}")
    try:
        numbers = np.array([float(each) if element.is_float else int(each) for each in tokens])
    except ValueError as error:
        raise UsageError(f"{quoted} has a value that is not of type {element}: {error}") from None
    values = convert_values(numbers, element, f"in {quoted},")
    return np.full(shape, values[0]) if len(tokens) == 1 else values.reshape(shape)
