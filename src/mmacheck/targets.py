"""The table of AMD chips: their architectures, resource limits and product names."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, eq=False)
class Architecture:
    """The ISA properties that a family of chips shares."""

    name: str
    generation: int
    """9 is CDNA, 11 is RDNA3, 12 is RDNA4 and later."""
    matrix_unit: Literal["mfma", "wmma_rdna3", "wmma_rdna4", "wmma_gfx1250"]
    lds_bytes: int = 64 << 10
    """The maximum LDS allocation of one workgroup."""
    vgpr_granule: int = 4
    """The unit in which a kernel descriptor counts VGPRs, for wave64."""
    shares_register_file: bool = False
    """Whether that count includes the AGPRs, which follow the VGPRs."""
    packed_work_item_ids: bool = True
    """Whether x, y and z share v0, ten bits each. Otherwise they are in v0, v1 and v2."""
    scratch_by_buffer: bool = False
    """Whether scratch is addressed through a buffer descriptor and a per-wave SGPR offset."""
    fnuz: bool = False
    """Whether `fp8` and `bf8` are the FNUZ formats. Otherwise they are OCP's."""
    wide_addresses: bool = False
    """Whether buffers have a 57-bit base and a 45-bit size, and offsets do not wrap at 32 bits."""
    sram_ecc: bool = False
    """Whether it supports SRAM ECC, with which a d16 load zeroes the other half of its register."""
    checks_scalar_offset: bool = True
    """Whether a buffer's range check includes the scalar offset."""
    stalls_when_full: bool = False
    """Whether a memory instruction that would overflow its wait counter is known to stall."""
    cache_line_bytes: int = 128
    """The line size of the first-level vector cache."""
    has_direct_loads: bool = False
    """Whether IREE copies matmul operands to LDS by DMA."""
    sparse_unrolls: tuple[int, ...] = ()
    """The numbers of sparse MFMA instructions from which IREE builds a VDMFMA intrinsic."""


CDNA1 = Architecture(
    "CDNA1",
    9,
    "mfma",
    packed_work_item_ids=False,
    scratch_by_buffer=True,
    sram_ecc=True,
    checks_scalar_offset=False,
    cache_line_bytes=64,
)
CDNA2 = replace(
    CDNA1, name="CDNA2", vgpr_granule=8, shares_register_file=True, packed_work_item_ids=True
)
CDNA3 = replace(
    CDNA2,
    name="CDNA3",
    scratch_by_buffer=False,
    fnuz=True,
    stalls_when_full=True,
    cache_line_bytes=128,
    sparse_unrolls=(2,),
)
CDNA4 = replace(
    CDNA3,
    name="CDNA4",
    lds_bytes=160 << 10,
    fnuz=False,
    checks_scalar_offset=True,
    has_direct_loads=True,
    sparse_unrolls=(1, 2),
)
RDNA3 = Architecture("RDNA3", 11, "wmma_rdna3")
RDNA4 = Architecture("RDNA4", 12, "wmma_rdna4", stalls_when_full=True)
GFX1250 = Architecture(
    "gfx1250",
    12,
    "wmma_gfx1250",
    lds_bytes=320 << 10,
    vgpr_granule=8,
    wide_addresses=True,
    sram_ecc=True,
)


@dataclass(frozen=True)
class Capacity:
    """The resources that the waves on four SIMDs share. Registers are per SIMD, for wave64."""

    max_waves: int
    """Per SIMD."""
    vgprs: int
    vgpr_granule: int
    lds_bytes: int = 128 << 10
    barriers: int = 32
    sgprs: int | None = None
    """None if each wave has its own SGPRs."""


@dataclass(frozen=True)
class Chip:
    """An LLVM processor whose code objects mmacheck can read."""

    name: str
    architecture: Architecture | None
    """None if the simulator does not model the chip."""
    capacity: Capacity
    products: tuple[str, ...] = ()
    """The other names under which IREE accepts it."""
    decoded_as: str = ""
    """The chip whose disassembler to use, if LLVM has removed this one."""

    @property
    def is_cdna(self) -> bool:
        return self.name.startswith("gfx9")


_CDNA1 = Capacity(10, 256, 4, 64 << 10, barriers=16, sgprs=800)
_CDNA2 = replace(_CDNA1, max_waves=8, vgprs=512, vgpr_granule=8)
_RDNA1 = Capacity(20, 512, 4)
_RDNA = Capacity(16, 512, 8)
_LARGE_RDNA = Capacity(16, 768, 12)
_GFX125X = replace(_RDNA, lds_bytes=320 << 10, barriers=16)

# The product names are those of IREE's KnownTargets.cpp.
CHIPS = {
    chip.name: chip
    for chip in (
        Chip("gfx908", CDNA1, _CDNA1, ("mi100", "cdna1")),
        Chip("gfx90a", CDNA2, _CDNA2, ("mi210", "mi250", "mi250x", "cdna2")),
        *(Chip(name, None, _CDNA2, decoded_as="gfx942") for name in ("gfx940", "gfx941")),
        Chip("gfx942", CDNA3, _CDNA2, ("mi300a", "mi300x", "mi308x", "mi325x")),
        Chip("gfx950", CDNA4, replace(_CDNA2, lds_bytes=160 << 10), ("mi350x", "mi355x")),
        *(Chip(f"gfx101{index}", None, _RDNA1) for index in range(4)),
        *(Chip(f"gfx103{index}", None, _RDNA) for index in range(7)),
        Chip("gfx1100", RDNA3, _LARGE_RDNA, ("rx7900xt", "rx7900xtx", "w7800", "w7900")),
        Chip("gfx1101", RDNA3, _LARGE_RDNA, ("rx7700xt", "rx7800xt", "v710", "w7700")),
        Chip("gfx1103", RDNA3, _RDNA, ("phoenix",)),
        Chip("gfx1150", RDNA3, _RDNA, ("strix-point",)),
        Chip("gfx1151", RDNA3, _LARGE_RDNA, ("strix-halo",)),
        *(Chip(name, RDNA3, _RDNA) for name in ("gfx1102", "gfx1152", "gfx1153")),
        *(Chip(f"gfx117{index}", None, _RDNA) for index in range(3)),
        Chip("gfx1200", RDNA4, _LARGE_RDNA, ("rx9060xt",)),
        Chip("gfx1201", RDNA4, _LARGE_RDNA, ("r9700", "rx9070", "rx9070xt")),
        Chip("gfx1250", GFX1250, _GFX125X, ("mi455x", "cdna5")),
        Chip("gfx1251", None, _GFX125X),
    )
}
ARCHITECTURES = {name: chip.architecture for name, chip in CHIPS.items() if chip.architecture}
"""The architecture of each chip that the simulator models."""

REPRESENTATIVE_CHIPS = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
"""One chip of each architecture. The bundled suites name these."""

_CHIPS_BY_NAME = {name: chip for chip in CHIPS.values() for name in (chip.name, *chip.products)}


@dataclass(frozen=True)
class Peaks:
    """The published peak rates of a chip's fastest product."""

    product: str
    compute_units: int
    """Of four SIMDs each, so on RDNA these are workgroup processors."""
    clock_mhz: int
    bandwidth_gbps: int
    """Of device memory, in 10^9 bytes per second."""
    cache_mib: int
    """All cache levels together, rounded up."""
    vector_cycles: int = 1
    """The least cycles between two vector ALU instructions on one SIMD."""
    lds_arrays: int = 1
    """The number of LDS accesses that a compute unit can serve at a time."""


# From ROCm's table of GPU specifications and IREE's KnownTargets.cpp. The clock is the one at
# which the matrix units reach the published f16 rate.
PEAKS = {
    "gfx908": Peaks("MI100", 120, 1502, 1230, 10, vector_cycles=4),
    "gfx90a": Peaks("one MI250X die", 110, 1700, 1640, 10, vector_cycles=4),
    "gfx942": Peaks("MI325X", 304, 2100, 6000, 298, vector_cycles=4),
    "gfx950": Peaks("MI355X", 256, 2400, 8000, 296, vector_cycles=2),
    "gfx1100": Peaks("RX 7900 XTX", 48, 2500, 960, 109, lds_arrays=2),
    "gfx1101": Peaks("RX 7800 XT", 30, 2430, 624, 72, lds_arrays=2),
    "gfx1200": Peaks("RX 9060 XT", 16, 3140, 320, 38, lds_arrays=2),
    "gfx1201": Peaks("RX 9070 XT", 32, 2970, 640, 75, lds_arrays=2),
}


def find_chip(name: str) -> Chip | None:
    """Return the chip with this LLVM or product name, or None if the table has none."""
    return _CHIPS_BY_NAME.get(name)


def find_architecture(name: str) -> Architecture | None:
    """Return the architecture of the chip or product `name`, or None if it is not modelled."""
    chip = find_chip(name)
    return chip.architecture if chip else None


def compute_waves_per_simd(
    chip: str, *, wave_size: int, workgroup_size: int, vgprs: int, sgprs: int, lds_bytes: int
) -> int:
    """Return the occupancy by LLVM's formula. `vgprs` includes AGPRs in a shared register file."""
    capacity, width = CHIPS[chip].capacity, 64 // wave_size
    waves = -(-workgroup_size // wave_size)
    workgroups = min(4 * capacity.max_waves // waves, capacity.lds_bytes // max(lds_bytes, 1))
    if waves > 1:
        workgroups = min(workgroups, capacity.barriers)
    granules = -(-max(vgprs, 1) // (capacity.vgpr_granule * width))
    limits = [-(-workgroups * waves // 4), capacity.vgprs // capacity.vgpr_granule // granules]
    if capacity.sgprs:
        limits.append(capacity.sgprs // max(sgprs, 1))
    return max(min(capacity.max_waves, *limits), 1)
