"""Decoding of constant attributes.

The bindings expose the elements of only some types. For the others the op is printed, which gives
its raw bytes in hex or a short list of literals.
"""

import math

import numpy as np
from iree.compiler import ir

from mmacheck.model import Buffer, ElementType
from mmacheck.numerics.formats import Array, FloatFormat, decode_buffer, get_dtype, wrap_integers
from mmacheck.reference.interpreter import floats
from mmacheck.reference.interpreter.errors import UnsupportedError
from mmacheck.reference.interpreter.operations import Op, ValueType
from mmacheck.reference.interpreter.values import (
    ArgumentDependencies,
    IntervalTensor,
    get_component_type,
    get_wide_dtype,
    is_complex,
)

_PUNCTUATION = str.maketrans("[](),", "     ")
_ALIGNMENT_BYTES = 4  # The alignment field that precedes the data of a resource.
_BUFFER_ELEMENTS = frozenset(("f16", "f32", "f64", "i8", "i16", "i32", "i64"))
_BOOLEAN_LITERALS = {"true": "1", "false": "0"}


def from_array(values: Array, element: ElementType) -> IntervalTensor:
    """Return the tensor of `values`, which must be representable in `element`."""
    wide: Array = values.astype(get_wide_dtype(element), copy=False)
    if not element.is_float:
        return IntervalTensor(
            wrap_integers(wide, element), element, dependencies=ArgumentDependencies()
        )
    tensor = (
        IntervalTensor(wide, element) if is_complex(element) else floats.load_values(wide, element)
    )
    tensor.dependencies = ArgumentDependencies()
    return tensor


def decode_constant(op: Op, attribute: str, value_type: ValueType) -> IntervalTensor:
    op.mark_read(attribute)
    if value_type.shape is None:
        op.constant = op.constant or _decode_scalar(op, attribute, value_type.element)
        tensor: IntervalTensor = op.constant
        return tensor
    # If the result type is dynamic, the attribute's type has the sizes.
    sizes = (
        op.mlir.attributes[attribute].type.shape if None in value_type.shape else value_type.shape
    )
    shape = tuple(size or 0 for size in sizes)
    if op.constant is None:
        op.constant = _decode_elements(op, attribute, value_type.element, math.prod(shape))
    tensor = from_array(op.constant, value_type.element)
    is_splat = tensor.value.size == 1
    return tensor.reshape(()).broadcast(shape) if is_splat else tensor.reshape(shape)


def _decode_scalar(op: Op, attribute: str, element: ElementType) -> IntervalTensor:
    number = op.get_attribute(attribute)
    if isinstance(number, str):
        raise UnsupportedError(f"has a value that the interpreter cannot read: {number[:80]}")
    return from_array(np.array(complex(*number) if is_complex(element) else number), element)


def _decode_elements(op: Op, attribute: str, element: ElementType, count: int) -> Array:
    if element.name in _BUFFER_ELEMENTS and attribute in op.mlir.attributes:
        data = op.mlir.attributes[attribute]
        if isinstance(data, ir.DenseElementsAttr) and not data.is_splat and count:
            return np.asarray(data).reshape(-1).view(get_dtype(element))
    printed = op.mlir.clone().operation.get_asm(print_generic_op_form=True)
    value_type, _, rest = printed.partition(f"{attribute} = ")[2].partition("<")
    if value_type == "dense_resource":
        _, found, blob = rest.partition("dialect_resources")[2].partition('"0x')
        if not found:
            raise UnsupportedError("refers to a resource that the file does not hold")
        return _decode_hex(blob[2 * _ALIGNMENT_BYTES :], element, count)
    if value_type == "#util.byte_pattern":
        pattern = np.full(get_dtype(element).itemsize, int(rest.partition(">")[0]) & 0xFF, np.uint8)
        return decode_buffer(pattern, Buffer("", element.name, 8 * len(pattern), (1,)), (1,))
    if value_type != "dense":
        raise UnsupportedError(f"has a value that the interpreter cannot read: {value_type[:80]}")
    if rest.startswith('"0x'):
        return _decode_hex(rest[3:], element, count)
    words = rest.partition(">")[0].translate(_PUNCTUATION).split()
    if is_complex(element):
        return _decode_literals(words, get_component_type(element)).view(np.complex128)
    return _decode_literals(words, element)


def _decode_hex(digits: str, element: ElementType, count: int) -> Array:
    data = np.frombuffer(bytes.fromhex(digits.partition('"')[0]), np.uint8)
    # Each element occupies whole bytes, except for i1 in older releases.
    for bits in (8 * get_dtype(element).itemsize, element.bits):
        buffer = Buffer("", element.name, bits, (count,))
        if buffer.nbytes == len(data):
            return decode_buffer(data, buffer, (count,))
    raise UnsupportedError(f"has {len(data)} bytes for {count} elements of {element}")


def _decode_literals(words: list[str], element: ElementType) -> Array:
    if not element.is_float:
        codes = [int(_BOOLEAN_LITERALS.get(word, word)) % (1 << 64) for word in words]
        return np.array(codes, np.uint64).view(np.int64)
    dtype = get_dtype(element)

    def parse_float(word: str) -> float:
        if word.startswith("0x"):  # A bit pattern: an infinity, a NaN, or a value with many digits.
            return float(np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype))
        return float(word)

    numbers = np.array([parse_float(word) for word in words])
    return np.where(np.isfinite(numbers), FloatFormat.from_element(element).round(numbers), numbers)
