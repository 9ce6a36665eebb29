"""Generate values for constants whose data was elided, as bug reports do with model weights.

The compiler rejects such a file, which is not a compiler bug.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from iree.compiler import ir

from mmacheck.frontend.signatures import type_to_buffer
from mmacheck.mlir.editing import MlirType, get_attribute, print_standalone
from mmacheck.mlir.parsing import Module, walk_operations
from mmacheck.model import ELEMENT_TYPES, UsageError
from mmacheck.numerics.formats import encode_buffer
from mmacheck.test_vectors.user_values import strip_signedness

RESOURCE_PREFIX = "dense_resource<"

_VALUE_ATTRIBUTES = ("value", "values", "initial_value")
_BLOB_DEFINITION = re.compile(r'\n +([\w.$-]+): "0x')
_MAX_FILLED_BYTES = 256 << 20


def fill_elided_constants(module: Module, text: str) -> bool:
    """Replace each resource that has no data with sampled values. Return whether there were any.

    `module` is the parsed `text`.
    """
    defined = set(_list_blob_names(text))
    elided = [
        (operation, name, value.type)
        for operation in walk_operations(module)
        for name in _VALUE_ATTRIBUTES
        if _is_resource(value := get_attribute(operation, name))
        and str(value).removeprefix(RESOURCE_PREFIX).partition(">")[0] not in defined
        and "dialect_resources" not in print_standalone(operation)
    ]
    if (size := sum(type_to_buffer("", type_).nbytes for *_, type_ in elided)) > _MAX_FILLED_BYTES:
        raise UsageError(
            f"{size >> 20:,} MiB of its constants are elided, and at most "
            f"{_MAX_FILLED_BYTES >> 20} MiB are generated; make them arguments"
        )
    generator = np.random.default_rng(0)
    for operation, name, type_ in elided:
        literal = f'dense<"0x{_sample_bytes(type_, generator).hex()}"> : {type_}'
        operation.attributes[name] = ir.Attribute.parse(literal, module.context)
    return bool(elided)


def _list_blob_names(text: str) -> Iterator[str]:
    """Yield the names of the resources that `text` defines, if each starts a line as printed."""
    start = text.find("dialect_resources: {")
    while start >= 0:
        if definition := _BLOB_DEFINITION.match(text, start):
            yield definition[1]
        start = text.find("\n", start + 1)


def _is_resource(value: object) -> bool:
    # The bindings do not downcast a resource. Test the class first, since dense data is slow to
    # print.
    return type(value) is ir.Attribute and str(value).startswith(RESOURCE_PREFIX)


def _sample_bytes(type_: MlirType, generator: np.random.Generator) -> bytes:
    """Return small values that are exact in any type. Rank-1 tensors are positive, since they may
    be variances or divisors."""
    buffer = type_to_buffer("", type_)
    buffer = replace(buffer, element=strip_signedness(buffer.element), bits=max(buffer.bits, 8))
    element = ELEMENT_TYPES[buffer.element]
    choices = [1, 2, 3] if type_.rank < 2 else [-3, -2, -1, 0, 1, 2, 3]
    if not element.is_float:
        choices = [each for each in choices if element.bits > 2 or each in (0, 1)]
    scale = (0.5 if type_.rank < 2 or element.bits <= 8 else 1 / 16) if element.is_float else 1
    values = generator.choice(np.array(choices, np.float32) * scale, type_.shape)
    return encode_buffer(values, buffer).tobytes()
