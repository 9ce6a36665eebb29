"""Program: what the compiler is given and the runtime calls, whatever a case's source is."""

import math
import re
from dataclasses import dataclass

_MUTABLE_GLOBAL = re.compile(r"""\.global(?:"\(\) <?\{.*\bis_|(?: \w+)? )mutable\b""")


@dataclass(frozen=True)
class Buffer:
    """An argument or a result, as it crosses the function's boundary."""

    name: str
    element: str
    """MLIR's name: `f16`, `i1`, `i4`, `complex<f32>`, `index`."""
    bits: int
    """What an element takes in memory. Those below 8 are packed, the first in the low bits."""
    shape: tuple[int | None, ...]
    """None for a size of a result that only running tells."""
    is_scalar: bool = False
    """Passed by value, and not as a tensor."""

    @property
    def nbytes(self) -> int:
        return -(-math.prod(1 if size is None else size for size in self.shape) * self.bits // 8)


@dataclass(frozen=True)
class Program:
    text: str
    entry: str
    arguments: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    flags: tuple[str, ...] = ()
    """What the compiler needs to take the text at its word."""
    pinned: str = ""
    """The `#iree_codegen.compilation_info<...>` that code generation must use, if any."""
    is_standalone: bool = False
    """A whole module, which cannot be compiled together with other programs."""
    source: str = ""
    """The user's file, for messages."""
    reference_ir: str = ""
    """What the interpreter reads, where that is not `text`: it is in tensors and linalg."""
    reference_bytecode: bytes = b""
    """For a file with large weights, `reference_ir` in full. That then has elided constants."""
    memory: int = 0
    """About the most bytes that running and checking it hold at once."""
    unsupported: str = ""
    """Why it cannot be called, if it cannot. It is compiled all the same, since that may fail."""
    transients: tuple[int, int] | None = None
    """The position and the bytes of one more argument: storage for intermediate tensors."""
    cpu_features: tuple[str, ...] = ()
    """The architecture and features of the CPU that a file names as its target."""
    parameters: tuple[tuple[str, str], ...] = ()
    """The scope and the absolute path of each parameter archive that the module reads."""
    written_arguments: tuple[int, ...] = ()
    """The indices of the arguments that the function writes. The last entries of `results`
    describe their contents after the call."""
    output_storage: tuple[tuple[int, int], ...] = ()
    """For each written argument with `iree.abi.output`, its index and that of its result."""
    reference_name: str = ""
    """How `reference_ir` was obtained, for the result."""
    is_model: bool = False
    """Whether it is checked dispatch by dispatch on one input, and not on test vectors."""
    has_onnx_ops: bool = False
    has_fixed_sizes: bool = False
    """Whether `text` runs only at the shapes of `arguments`, even if `reference_ir` is dynamic."""

    @property
    def is_stateful(self) -> bool:
        """Whether it declares a mutable global, so that a call may depend on earlier ones."""
        return any(_MUTABLE_GLOBAL.search(text) for text in (self.reference_ir, self.text))
