"""The sizes of convolutions, attention and grouped matmuls, written as `name=value` pairs."""

import math
import re
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, fields
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, Self

from mmacheck.model.errors import UsageError, lookup_name

_VALUE = r"\d{1,9}(?:x\d{1,9})*"


@dataclass(frozen=True, kw_only=True)
class Operation:
    """Each field of a subclass is a parameter. An optional size is 0 if it is absent."""

    example: ClassVar[str]
    per_axis_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters that are tuples: one value for all spatial axes, or one for each."""

    @classmethod
    def parse(cls, text: str) -> Self:
        normalized = re.sub(r"\s*=\s*", "=", text.lower().replace("\N{MULTIPLICATION SIGN}", "x"))
        words = re.sub(r"(?<=\d)\s*x\s*(?=\d)", "x", normalized).replace(",", " ").split()
        try:
            return cls(**cls._parse_words(words))
        except UsageError as error:
            raise UsageError(f"in {text!r}, {error}; an example is {cls.example!r}") from None

    @classmethod
    def _parse_words(cls, words: list[str]) -> dict[str, Any]:
        names, values = {each.name: each.name for each in fields(cls)}, dict[str, Any]()
        for word in words:
            if "=" not in word and "layout" in names and "layout" not in values:
                values["layout"] = word
                continue
            if not re.fullmatch(rf"\w+={_VALUE}", word) or word.startswith("layout="):
                raise UsageError(f"{word!r} is not name=number")
            key, _, value = word.partition("=")
            name, numbers = lookup_name("parameter", key, names), tuple(map(int, value.split("x")))
            if name in values:
                raise UsageError(f"{name} is given twice")
            if min(numbers) < 1 and name != "padding":
                raise UsageError(f"{name} must be at least 1, got {value}")
            if len(numbers) > 1 and name not in cls.per_axis_parameters:
                raise UsageError(f"{name} takes one number, got {value}")
            values[name] = numbers if name in cls.per_axis_parameters else numbers[0]
        for each in fields(cls):
            if each.default is MISSING and each.name not in values:
                raise UsageError(f"{each.name} is missing")
        return values

    @classmethod
    def from_label(cls, label: str) -> Self:
        layout, _, sizes = label.rpartition(".")
        pairs = re.sub(rf"_?([a-z][a-z_]*)({_VALUE})", r" \1=\2", sizes)
        return cls.parse(layout + pairs)

    @property
    def label(self) -> str:
        """The operation as it appears in an id."""
        words = [word.partition("=") for word in str(self).split()]
        return "".join(
            f"{'_' * (len(name) > 1 and index > 0)}{name}{value}" if value else f"{name}."
            for index, (name, _, value) in enumerate(words)
        ).replace("._", ".")

    def format_parameter(self, name: str) -> str:
        value = getattr(self, name)
        return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)

    def __str__(self) -> str:
        given = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return " ".join(
            f"{name}={self.format_parameter(name)}".removeprefix("layout=") for name in given
        )


class Gradient(StrEnum):
    """The operand of a convolution whose gradient is computed, if any."""

    NONE = "none"
    INPUT = "input"
    FILTER = "filter"


@dataclass(frozen=True)
class SpatialAxis:
    """One spatial axis of a convolution, with its dimension letter in each tensor."""

    input_dim: str
    filter_dim: str
    output_dim: str
    input_size: int
    filter_size: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        """The distance in input elements from the first filter tap to the last."""
        return self.dilation * (self.filter_size - 1)

    @property
    def output_size(self) -> int:
        return (self.input_size + 2 * self.padding - self.reach - 1) // self.stride + 1

    @property
    def reads_input(self) -> bool:
        """Whether any filter tap at any output position falls on the input and not on padding."""
        return any(map(self.tap_reads_input, range(self.filter_size)))

    def tap_reads_input(self, tap: int) -> bool:
        start = tap * self.dilation - self.padding
        position = max(0, -(start // self.stride))  # The first that is past the low padding.
        return position < self.output_size and start + position * self.stride < self.input_size


# The letters of depth, height and width in the input, the filter and the output.
_SPATIAL_DIMS = ("dto", "hrp", "wsq")


@dataclass(frozen=True, kw_only=True)
class Convolution(Operation):
    """A convolution of 1 to 3 spatial axes. `c` and `f` count the channels of all groups."""

    example = "nhwc_fhwc n=2 h=9 w=11 c=16 f=32 r=3 s=3 stride=2 padding=1"
    per_axis_parameters = ("stride", "padding", "dilation")

    layout: str
    """The axes of the input, the filter and, if it differs from the input's order, the output."""
    n: int
    d: int = 0
    h: int = 0
    w: int
    c: int
    f: int
    t: int = 0
    r: int = 0
    s: int
    stride: tuple[int, ...] = (1,)
    padding: tuple[int, ...] = (0,)
    dilation: tuple[int, ...] = (1,)
    groups: int = 1

    def __post_init__(self) -> None:
        self._check_layout()
        for name in self.per_axis_parameters:
            values = getattr(self, name)
            if len(values) not in (1, self.rank):
                raise UsageError(f"{name} has {len(values)} values for {self.rank} spatial axes")
            if len(set(values)) == 1:
                object.__setattr__(self, name, values[:1])
        if self.c % self.groups or self.f % self.groups:
            raise UsageError(f"groups={self.groups} must divide c={self.c} and f={self.f}")
        for axis in self.axes:
            if axis.output_size < 1:
                raise UsageError(
                    f"the dilated filter spans {axis.reach + 1} elements along {axis.input_dim}, "
                    f"but the padded input has {axis.input_size + 2 * axis.padding}"
                )

    def _check_layout(self) -> None:
        parts = self.layout.split("_")
        spatial = "dhw"[-max(len(parts[0]) - 2, 1) :]
        expected = [sorted(channels + spatial) for channels in ("nc", "fc", "nf")]
        if len(parts) not in (2, 3) or list(map(sorted, parts)) != expected[: len(parts)]:
            raise UsageError(
                f"{self.layout!r} is not a layout INPUT_FILTER[_OUTPUT], which are permutations of "
                "nc, fc and nf together with w, hw or dhw"
            )
        if parts[2:] == [parts[0].replace("c", "f")]:
            object.__setattr__(self, "layout", "_".join(parts[:2]))
        for dims in _SPATIAL_DIMS:
            for name in dims[:2]:
                if bool(getattr(self, name)) != (dims[0] in spatial):
                    problem = "is missing" if dims[0] in spatial else "is not in the layout"
                    raise UsageError(f"{name} {problem}")

    @property
    def rank(self) -> int:
        return len(self.layout.partition("_")[0]) - 2

    @cached_property
    def axes(self) -> list[SpatialAxis]:
        def get_value(values: tuple[int, ...], index: int) -> int:
            return values[index % len(values)]

        return [
            SpatialAxis(
                dims[0],
                dims[1],
                dims[2],
                getattr(self, dims[0]),
                getattr(self, dims[1]),
                *(get_value(each, index) for each in (self.stride, self.padding, self.dilation)),
            )
            for index, dims in enumerate(_SPATIAL_DIMS[-self.rank :])
        ]

    @cached_property
    def tensor_dims(self) -> tuple[str, str, str]:
        """The dimensions of the input, filter and output. A group dimension `g` precedes c or f."""
        parts = self.layout.split("_")
        output = parts[2] if parts[2:] else parts[0].replace("c", "f")
        group = "g" if self.groups > 1 else ""
        return (
            parts[0].replace("c", f"{group}c"),
            parts[1].replace("f", f"{group}f").translate(str.maketrans("dhw", "trs")),
            output.replace("f", f"{group}f").translate(str.maketrans("dhw", "opq")),
        )

    @cached_property
    def dim_sizes(self) -> dict[str, int]:
        """The size of each of `tensor_dims`, in which c and f are those of one group."""
        groups = self.groups
        sizes = {"n": self.n, "g": groups, "c": self.c // groups, "f": self.f // groups}
        for axis in self.axes:
            sizes[axis.input_dim], sizes[axis.filter_dim] = axis.input_size, axis.filter_size
            sizes[axis.output_dim] = axis.output_size
        return sizes

    def generate_simpler_layouts(self) -> Iterator[dict[str, Any]]:
        """Yield the changes that give a standard layout, or remove the outermost spatial axis."""
        spatial = "dhw"[-self.rank :]
        yield {"layout": "_".join(self.layout.split("_")[:2])}
        yield {"layout": f"n{spatial}c_f{spatial}c"}
        if self.rank > 1:
            input_dim, filter_dim, _ = tuple(_SPATIAL_DIMS[-self.rank])
            values = {
                name: getattr(self, name)[1 - self.rank :] for name in self.per_axis_parameters
            }
            yield {
                "layout": self.layout.replace(input_dim, ""),
                input_dim: 0,
                filter_dim: 0,
                **values,
            }


class Mask(StrEnum):
    NONE = "none"
    CAUSAL = "causal"
    """Query i attends to the keys up to i + max(n - m, 0). The function computes the mask."""
    BOOLEAN = "boolean"
    ADDITIVE = "additive"


@dataclass(frozen=True, kw_only=True)
class Attention(Operation):
    """Scaled dot-product attention of `m` queries to `n` keys, with `d` features per head."""

    example = "b=2 h=2 m=48 n=80 d=64"

    b: int
    h: int = 0
    """The number of query heads. If it is absent, the tensors have no head dimension."""
    m: int
    n: int
    d: int
    dv: int = 0
    """The features of a value, if they differ from `d`."""
    kv_heads: int = 0
    """The number of key and value heads, if groups of query heads share them."""
    page: int = 0
    """If set, keys and values are gathered from a pool of pages, each with this many keys."""
    pool: int = 0
    """The number of pages in the pool."""

    def __post_init__(self) -> None:
        if self.kv_heads and (not self.h or self.h % self.kv_heads):
            raise UsageError(f"h={self.h} must be a positive multiple of kv_heads={self.kv_heads}")
        if bool(self.page) != bool(self.pool):
            raise UsageError("page and pool must be given together")
        if self.page and self.n % self.page:
            raise UsageError(f"page={self.page} must divide n={self.n}")
        for name, implied in (("dv", self.d), ("kv_heads", self.h)):
            if getattr(self, name) == implied:
                object.__setattr__(self, name, 0)

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.d)


@dataclass(frozen=True, kw_only=True)
class GroupedMatmul(Operation):
    """`groups` matmuls of m x n x k. With IREE's op, `m` is the mean of unequal row counts."""

    example = "groups=4 m=40 n=32 k=64"

    groups: int
    m: int
    n: int
    k: int
