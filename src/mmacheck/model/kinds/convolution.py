"""Convolutions and their gradients."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from mmacheck.model.axes import Values
from mmacheck.model.case import GeneratedCase
from mmacheck.model.einsum import Einsum
from mmacheck.model.epilogues import Epilogue
from mmacheck.model.operand import Operand
from mmacheck.model.operations import Convolution, Gradient
from mmacheck.model.schedule import Pin, Pipeline, RawSchedule
from mmacheck.model.shape import Accumulate, Form

# By the dimensions of the input, the filter and the output.
NAMED_OPS = {
    ("nwc", "scf", "nqf"): "conv_1d_nwc_wcf",
    ("ncw", "fcs", "nfq"): "conv_1d_ncw_fcw",
    ("nhwc", "rscf", "npqf"): "conv_2d_nhwc_hwcf",
    ("nhwc", "frsc", "npqf"): "conv_2d_nhwc_fhwc",
    ("nchw", "fcrs", "nfpq"): "conv_2d_nchw_fchw",
    ("nhwgc", "gfrsc", "npqgf"): "conv_2d_nhwgc_gfhwc",
    ("ngchw", "gfcrs", "ngfpq"): "conv_2d_ngchw_gfchw",
    ("ndhwc", "trscf", "nopqf"): "conv_3d_ndhwc_dhwcf",
    ("ncdhw", "fctrs", "nfopq"): "conv_3d_ncdhw_fcdhw",
}
# For each gradient: the name of its lhs and rhs, and the index in `tensor_dims` of those and of
# the result.
_TENSORS = {
    Gradient.NONE: (("input", "filter"), (0, 1, 2)),
    Gradient.INPUT: (("output_gradient", "filter"), (2, 1, 0)),
    Gradient.FILTER: (("input", "output_gradient"), (0, 2, 1)),
}


@dataclass(frozen=True)
class ConvolutionCase(GeneratedCase):
    """result = epilogue([acc +] convolution), or the same with a gradient of the convolution."""

    kind = "convolution"
    id_prefixes: ClassVar = {Form.NAMED: "conv", Form.GENERIC: "conv_generic"}
    operation_axes = ("convolution", "gradient")
    dynamic_dims = "n"
    pipelines = (Pipeline.TILE_AND_FUSE,)
    pipeline_options: ClassVar = {"use_igemm_convolution": "true"}
    knobs = frozenset({"prefetch", "col_major"})

    convolution: Convolution
    gradient: Gradient = Gradient.NONE
    accumulate: Accumulate = False
    dynamic: str = ""
    form: Form = Form.GENERIC
    epilogue: Epilogue = Epilogue.NONE
    pin: Pin | None = None
    raw_schedule: RawSchedule | None = None

    @classmethod
    def list_forms(cls, values: Values) -> tuple[Form, ...]:
        is_signed = values["types"].lhs.is_signed and values["types"].rhs.is_signed
        has_op = (
            values["gradient"] is Gradient.NONE and values["convolution"].tensor_dims in NAMED_OPS
        )
        return (Form.NAMED, Form.GENERIC) if has_op and is_signed else (Form.GENERIC,)

    @property
    def dim_sizes(self) -> dict[str, int]:
        return self.convolution.dim_sizes

    @cached_property
    def tensor_dims(self) -> list[str]:
        """The dimensions of the lhs, the rhs and the result."""
        return [self.convolution.tensor_dims[index] for index in _TENSORS[self.gradient][1]]

    @property
    def reduction_dims(self) -> str:
        _, rhs, result = self.tensor_dims
        return "".join(dim for dim in rhs if dim not in result)

    @cached_property
    def einsum(self) -> Einsum:
        """The implicit GEMM, in which `k` is all reduction dimensions collapsed."""
        _, rhs, result = self.tensor_dims
        channel = "c" if self.gradient is Gradient.INPUT else "f"
        k = math.prod(self.dim_sizes[dim] for dim in self.reduction_dims)
        columns = "".join(dim for dim in rhs if dim in result)
        sizes = self.dim_sizes | {"k": k}
        return Einsum.from_sizes(f"{result.replace(channel, '')}k", f"{columns}k", result, sizes)

    @property
    def operands(self) -> list[Operand]:
        names, types = _TENSORS[self.gradient][0], (self.types.lhs, self.types.rhs)
        parts = zip(names, types, self.tensor_dims[:2], strict=True)
        return [Operand.from_sizes(*each, self.dim_sizes) for each in parts]

    def find_operation_violation(self) -> str | None:
        axes = self.convolution.axes
        if self.gradient is Gradient.INPUT and any(axis.padding > axis.reach for axis in axes):
            return "the input gradient needs a padding below the dilated filter's size"
        if not all(axis.reads_input for axis in axes):
            return "the filter only ever covers padding, so the result is zero"
        if self.gradient is Gradient.FILTER and self.epilogue.steps[:1] == ("tril",):
            rows, columns = self.tensor_dims[2][-2], self.tensor_dims[2][-1]
            for axis in (each for each in axes if each.filter_dim == columns):
                taps = range(min(self.dim_sizes[rows], axis.filter_size))
                if not any(map(axis.tap_reads_input, taps)):
                    return "tril keeps only filter taps that cover padding, so the result is zero"
        return super().find_operation_violation()

    def find_pinning_violation(self, pin: Pin) -> str | None:
        lhs, rhs, result = self.tensor_dims
        spatial = "".join(axis.input_dim for axis in self.convolution.axes)
        window = "".join(axis.filter_dim for axis in self.convolution.axes)
        is_channels_last = lhs.replace("g", "") == f"n{spatial}c" and result[-1] == "f"
        has_default_output = self.convolution.layout.count("_") == 1
        if self.gradient is not Gradient.NONE:
            return "the gradient of a convolution takes only a raw schedule"
        if not (is_channels_last and has_default_output and f"{window}c" in rhs):
            return "a pinned convolution needs a channels-last layout, such as nhwc_fhwc"
        if any(self.dim_sizes[dim] == 1 for dim in lhs + rhs + result):
            return "IREE folds a convolution's unit dimensions, and drops its schedule"
        if self.dynamic or pin.schedule.tile.batch:
            return "a pinned convolution needs static sizes and an intrinsic of one block"
        return None
