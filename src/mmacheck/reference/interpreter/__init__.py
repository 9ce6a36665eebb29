"""A numpy interpreter of MLIR tensor programs, with error bounds. See docs/interpreter.md.

Import it only in a worker, because it loads the compiler's Python bindings.
"""

from mmacheck.reference.interpreter import (  # noqa: F401 (each registers its ops)
    attention,
    control,
    elementwise,
    flow,
    linalg,
    linalg_ext,
    quantization,
    softmax,
    sorting,
)
from mmacheck.reference.interpreter.sizes import ProgramSizes, choose_sizes

__all__ = ["ProgramSizes", "choose_sizes"]
