"""Scaled dot-product attention."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from mmacheck.model.axes import Values
from mmacheck.model.case import GeneratedCase
from mmacheck.model.einsum import Einsum
from mmacheck.model.epilogues import Epilogue
from mmacheck.model.operand import Operand
from mmacheck.model.operations import Attention, Mask
from mmacheck.model.schedule import Pin, Pipeline, RawSchedule
from mmacheck.model.shape import Form
from mmacheck.model.types import ELEMENT_TYPES


@dataclass(frozen=True)
class AttentionCase(GeneratedCase):
    """result = epilogue(softmax(query x key / sqrt(d) + mask) x value), in the accumulator type.

    The dimensions are batch `b`, key head `h`, query head in a group `g`, query `m`, key `n`,
    feature `d` and value feature `v`. With paging, `n` counts pages, `s` is the key in a page, and
    `z` is the page in the pool.
    """

    kind = "attention"
    id_prefixes: ClassVar = {Form.NAMED: "attention"}
    operation_axes = ("attention", "mask")
    dynamic_dims = "bmn"
    pipelines = (Pipeline.VECTOR_DISTRIBUTE,)
    knobs = frozenset({"col_major"})

    attention: Attention
    mask: Mask = Mask.NONE
    dynamic: str = ""
    divisor: int = 1
    epilogue: Epilogue = Epilogue.NONE
    pin: Pin | None = None
    raw_schedule: RawSchedule | None = None

    @classmethod
    def list_forms(cls, values: Values) -> tuple[Form, ...]:
        return (Form.NAMED,)

    @cached_property
    def dim_sizes(self) -> dict[str, int]:
        shape = self.attention
        sizes = {
            "b": shape.b,
            "h": shape.kv_heads or shape.h,
            "g": shape.kv_heads and shape.h // shape.kv_heads,
            "m": shape.m,
            "n": shape.n // (shape.page or 1),
            "s": shape.page,
            "z": shape.pool,
            "d": shape.d,
            "v": shape.dv or shape.d,
        }
        return {dim: size for dim, size in sizes.items() if size}

    def build_operand(self, name: str, dims: str, element: str = "") -> Operand:
        """Return a tensor with those of `dims` that the case has. `element` defaults to the lhs."""
        present = "".join(dim for dim in dims if dim in self.dim_sizes)
        element_type = ELEMENT_TYPES[element] if element else self.types.lhs
        return Operand.from_sizes(name, element_type, present, self.dim_sizes)

    @cached_property
    def einsum(self) -> Einsum:
        """The second contraction, of the weights and the values."""
        lhs, rhs, result = (self.build_operand("", d).dims for d in ("bhgmns", "bhnsv", "bhgmv"))
        return Einsum.from_sizes(lhs, rhs, result, self.dim_sizes)

    @property
    def volume(self) -> int:
        shape = self.attention
        return shape.b * (shape.h or 1) * shape.m * shape.n * (shape.d + self.dim_sizes["v"])

    @property
    def operands(self) -> list[Operand]:
        outer = "zhs" if self.attention.page else "bhn"
        operands = [
            self.build_operand("query", "bhgmd"),
            self.build_operand("key", f"{outer}d"),
            self.build_operand("value", f"{outer}v"),
        ]
        if self.attention.page:
            operands += (self.build_operand(f"{of}_pages", "bn", "i64") for of in ("key", "value"))
        if self.mask in (Mask.BOOLEAN, Mask.ADDITIVE):
            operands.append(self.build_operand("mask", "bmns", "i1" * (self.mask is Mask.BOOLEAN)))
        return operands

    def find_operation_violation(self) -> str | None:
        types = self.types
        is_supported = types.lhs.name in ("f16", "bf16", "f32") and types.acc.bits <= 32
        if types.lhs != types.rhs or not is_supported:
            return "attention needs operands of one type, which is f16, bf16 or f32"
        return super().find_operation_violation()

    def count_lds_bits(self, pin: Pin) -> int:
        tile = pin.schedule.tile
        queries_and_keys = (tile.m + tile.k) * self.attention.d * self.types.lhs.bits
        return queries_and_keys + super().count_lds_bits(pin)

    def find_pinning_violation(self, pin: Pin) -> str | None:
        schedule, intrinsic = pin.schedule, pin.schedule.intrinsic
        if self.attention.h or 1 in self.dim_sizes.values():
            return "IREE folds attention's heads and unit dimensions, which changes its loops"
        if self.dynamic or self.attention.page:
            return "pinned attention needs static sizes and no pages"
        if intrinsic.blocks > 1 or intrinsic.types.acc.name != "f32" or not pin.uses_lds:
            return "pinned attention needs an f32 intrinsic of one block, and power-of-two counts"
        if self.attention.d % intrinsic.k or schedule.tile.k % intrinsic.n:
            return "the intrinsic does not tile the product of queries and keys"
        return None
