description: Cases that have shown a bug in IREE. docs/iree-bugs.md explains those that still do.
matrix:
  # Bugs that have been fixed.

  # im2col indexed the input of a filter gradient wrongly: with groups and a stride (#23786), and
  # with several reduction dimensions (#23706).
  - targets: gfx942
    types: bf16->f32
    gradients: filter
    convolutions:
      - &strided_groups nhwc_fhwc n=2 h=12 w=8 c=48 f=48 r=3 s=3 stride=2 padding=1 groups=3
      - &flat_filter ncdhw_fcdhw n=2 d=2 h=6 w=8 c=48 f=48 t=1 r=3 s=3 padding=0x1x1 groups=3
  # RDNA3 with an f16 accumulator: a crash (iree-org/iree#17807), then wrong values (#23806).
  - targets: gfx1100
    shapes: 12x64x64x64
    types: f16->f16
    layouts: nt
    forms: generic
  # With no K loop, WMMAs that shared one zeroed C read stale upper halves (LLVM D158059).
  - targets: gfx1100
    shapes: 1x1x1 tiles
    schedules:
      - [WMMAR3_F16_16x16x16_F16, 1, 1, 2, 2, 1]
  # The accumulator of this intrinsic had a 2-D vector type, which crashed lowering (#16549).
  - targets: gfx942
    shapes: 512x512x128
    schedules:
      - [MFMA_F32_32x32x8_F16, 1, 1, 1, 2, 2]
      - [MFMA_F32_32x32x8_F16, 2, 2, 1, 1, 1]
      - [MFMA_F32_32x32x8_F16, 1, 4, 2, 1, 2]
      - [MFMA_F32_32x32x8_F16, 4, 2, 1, 2, 4]
  # Every wave stored C, whose load was in flight across two barriers (#21873).
  - {targets: gfx1201, shapes: 2x3x456, types: f16->f32, accumulate: true, dynamic: mnk}
  # A column-major WMMA gave the transposed result (#23911).
  - targets: gfx1201
    shapes: 1x1x1 tiles
    schedules: [WMMAR4_F32_16x16x16_F16, 1, 1, 1, 1, 1]
    pipelines: TileAndFuse
    col_major: true
  # Data tiling lost the offsets of linalg.index (#23142).
  - targets: cpu
    shapes: 32x32x24
    types: f32->f32
    epilogues: tril
    flags:
      opt_dt: [--iree-opt-data-tiling=true]
  # A result with two N dimensions was padded wrongly (#19703).
  - {targets: gfx942, shapes: "mk,khn->mhn m=512 h=6 n=6 k=256", types: f32->f32, epilogues: pad}
  # Fusing a widening producer lost its transpose (#18901).
  - {targets: cpu, shapes: 4x4x4, types: i32*i16->i32, producers: extend+transpose}
  # Data tiling failed on a matvec (#21180).
  - targets: cpu
    shapes: mk,k->m m=5 k=6
    types: i8->i32
    flags:
      dt_only: [--iree-dispatch-creation-data-tiling, --iree-opt-data-tiling=false]
  # Scalable vectors for SME crashed the compiler (#24660).
  - targets: cpu:aarch64+sme+sme2
    shapes: 64x64x64
    types: f32->f32
    flags:
      scalable: [--iree-llvmcpu-enable-scalable-vectorization=true]
  # O3 dropped a pinned schedule in silence.
  - targets: gfx942
    shapes: 256x256x128
    schedules: [MFMA_F32_32x32x8_F16, 2, 2, 1, 1, 1]
    pipelines: VectorDistribute
    flags:
      o3: [--iree-opt-level=O3]

  # Current bugs: wrong values.

  # Unsigned operands go to a signed instruction.
  - {targets: gfx942, shapes: 1x1x2, types: ui8->i32}
  - {targets: [gfx942, gfx1201], shapes: 16x16x16, types: ui8->i32, producers: slice}
  # 8-bit MX operands meet the wrong scales.
  - {targets: gfx950, shapes: 2x2x64, types: "mx:f8E4M3FN->f32"}
  # The rhs of gfx950's longer sparse instructions is laid out as on gfx942.
  - targets: gfx950
    shapes: 8x16x64
    schedules: [VDMFMA_F32_8x16x64x1_F16, 1, 1, 1, 1, 1]
    pipelines: TileAndFuse
  # Each thread's own accumulator is at one LDS address: in one wave, and across waves.
  - {targets: gfx942, shapes: 2x17x1, types: f32->f32, accumulate: true, dynamic: k, epilogues: relu}
  - {targets: gfx942, shapes: 7x73x1, types: i8->i16, accumulate: true, epilogues: truncate}
  # The workgroup's tile is in each thread's private memory.
  - {targets: gfx90a, shapes: 2x33x1, types: f64->f64, accumulate: true, epilogues: tril}
  - {targets: gfx1100, shapes: 33x127x48, types: bf16->bf16, accumulate: true, epilogues: tril+bias}
  # Reordered workgroups take whole tiles at a ragged edge.
  - &ragged_reorder
    targets: gfx942
    shapes: 17x17x16
    schedules: [MFMA_F32_16x16x16_F16, 1, 1, 1, 1, 1]
    pipelines: TileAndFuse
    reorder: transpose
    padded: true
  - <<: *ragged_reorder
    targets: gfx908
    shapes: 17x33x8
    layouts: nt
    dynamic: n
    schedules: [MFMA_F32_16x16x16_F16, 1, 1, 1, 2, 1]
  # col_major swaps a multi-block intrinsic's blocks with its rows.
  - targets: gfx942
    shapes: 1x1x1 tiles
    schedules: {intrinsics: [MFMA_F32_16x16x4x4B_F16, MFMA_F32_32x32x4x2B_F16]}
    col_major: true
  # Direct loads into rows that are padded against bank conflicts.
  - targets: gfx950
    shapes: 16x16x32
    types: f16->f32
    layouts: nt
    schedules: &padded_rows
      compilation_info: >-
        #iree_codegen.compilation_info<
        lowering_config = #iree_gpu.lowering_config<{
        mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x32_F16>, promote_operands = [0, 1],
        promotion_types = [#iree_gpu.use_global_load_dma, #iree_gpu.use_global_load_dma],
        workgroup = [16, 16, 0], subgroup = [1, 1, 0], reduction = [0, 0, 1]}>,
        translation_info = #iree_codegen.translation_info<pipeline = #iree_gpu.pipeline<TileAndFuse>
        workgroup_size = [64, 1, 1] subgroup_size = 64>>
  # A copy that was to be a direct load is shared out among the threads of each subgroup.
  - targets: gfx950
    shapes: 4x4x12x8
    schedules: [MFMA_F64_4x4x4x4B_F64, 1, 3, 1, 1, 2]
    pipelines: TileAndFuse
    loads: direct
  - targets: gfx950
    shapes: 32x96x64
    schedules: [MFMA_F32_32x32x64_F8E5M2, 1, 3, 1, 1, 1]
    pipelines: TileAndFuse
    loads: direct
  # Subgroups that share out K never add up their sums.
  - targets: gfx950
    shapes: 16x16x64
    types: f16->f32
    layouts: nt
    schedules: &subgroups_along_k
      compilation_info: >-
        #iree_codegen.compilation_info<
        lowering_config = #iree_gpu.lowering_config<{
        mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x32_F16>, promote_operands = [0, 1],
        workgroup = [16, 16, 0], subgroup_basis = [[1, 1, 2], [0, 1, 2]], reduction = [0, 0, 64]}>,
        translation_info = #iree_codegen.translation_info<
        pipeline = #iree_gpu.pipeline<VectorDistribute>
        workgroup_size = [128, 1, 1] subgroup_size = 64>>
  # A named contraction over a dynamic K keeps its partial sums in each thread's private memory.
  - {targets: gfx942, shapes: "bmk,bk->bm b=1 m=1 k=1", types: f32->f32, dynamic: k}
  # Of three subgroups that share out a sum, only the first counts.
  - {targets: gfx1100, shapes: "kj,jk-> k=16 j=6", types: f32->f32}
  # A multi-block intrinsic's result is not transposed when the batch is not outermost.
  - targets: gfx950
    shapes: bmk,bkn->mbn b=4 m=16 n=16 k=2
    schedules: [MFMA_F32_16x16x1x4B_F32, 1, 1, 1, 1, 1]
    pipelines: TileAndFuse
  # Lanes that store the two halves of a byte put back each other's stale half.
  - {targets: gfx1250, shapes: 1x2x1, types: f32->f32, epilogues: cast_i4}
  # On the CPU, a cast to f4 gives zero for values from 0.75 to 1.
  - {targets: cpu, shapes: 1x64x1, types: f32->f32, epilogues: cast_f4E2M1FN}
  # On the CPU, a cast to fp8 gives zero where a subnormal rounds up to a normal.
  - {targets: cpu, shapes: 32x32x16, types: f32->f32, epilogues: cast_f8E4M3FN}
  # On AMD chips a cast to f4 loses the sign of small values, and rounds ties away from zero.
  - targets: gfx90a
    shapes: 16x16x16
    epilogues: cast_f4E2M1FN
    schedules: [MFMA_F32_16x16x16_F16, 1, 1, 1, 1, 1]
    pipelines: TileAndFuse
    col_major: true
  # Threads add to a result that others are still zeroing.
  - {targets: gfx90a, shapes: 8x192x256, types: f32->f32, layouts: tt, forms: generic, dynamic: k, producers: dequantize}
  # Every thread copies a sum out of LDS, without waiting for the one that writes it.
  - {targets: gfx90a, shapes: 2x1x1, types: f32->f32, forms: generic, accumulate: true, dynamic: nk, epilogues: transpose}
  # VMVX compares a truncated integer without extending its sign.
  - {targets: vmvx, shapes: 1x2x1, types: i8->i32, epilogues: truncate+relu}
  # Each workgroup of VMVX writes the whole result, from an accumulator of its own.
  - {targets: vmvx, shapes: 1x65x1, types: f32->f32, accumulate: true, epilogues: pad}
  # Direct loads read a strided operand as if it were contiguous.
  - targets: gfx950
    types: bf16->f32
    convolutions: &strided_operand ncw_fcw n=1 w=16 c=2 f=32 s=1 stride=2
    gradients: filter
  # im2col reads a dilated window as if it were contiguous. A filter gradient's stride is a dilation.
  - targets: gfx942
    types: f32->f32
    convolutions: &dilated_window nchw_fchw n=1 h=6 w=29 c=1 f=16 r=2 s=8 dilation=2
  - targets: gfx942
    types: f32->f32
    convolutions: &strided_window ncw_fcw n=1 w=24 c=16 f=16 s=3 stride=3
    gradients: filter
  # im2col swaps two reduced input dimensions.
  - targets: gfx942
    types: f32->f32
    convolutions: &swapped_channels hwnc_fhwc_fnhw n=16 h=4 w=49 c=16 f=16 r=3 s=1 stride=1x3
    gradients: filter
  - targets: gfx90a
    types: bf16->f32
    convolutions: &one_column nhwc_fhwc n=2 h=25 w=3 c=32 f=48 r=5 s=3 groups=8
  # An axis with one output position and unread input is folded wrongly.
  - targets: gfx1201
    types: f32->f32
    convolutions: &constant_index nhwc_fhwc n=3 h=9 w=2 c=16 f=24 r=2 s=1 stride=1x2
    dynamic: n
  - targets: gfx942
    types: f32->f32
    convolutions: &long_loop nhwc_fhwc n=1 h=6 w=6 c=16 f=8 r=5 s=2 stride=2
    gradients: filter
    dynamic: n
  # The gathered values of paged attention get a buffer whose size overflows.
  - targets: gfx942
    types: f16->f32
    attention: &huge_buffer b=2 m=2 n=32 d=64 page=8 pool=5
    masks: causal
    dynamic: n
    divisors: 4
  # Data tiling pads the rows of all groups together, and not those of each.
  - targets: cpu
    types: f32->f32
    grouped: &ragged_groups groups=2 m=3 n=8 k=8
    flags:
      opt_dt: [--iree-opt-data-tiling=true]
  # Each thread's copy of a broadcast accumulator is at one LDS address.
  - targets: gfx1201
    types: f16->f16
    convolutions: &shared_bias ncw_fcw n=3 w=24 c=64 f=32 s=3 stride=3
    gradients: filter
    accumulate: bias
  # LLVM lets a global and an LDS load fill the two halves of one register at once.
  - {targets: gfx1100, shapes: 18x10x16, types: f16->f16, layouts: nt, accumulate: bias, dynamic: n}
  # LLVM omits the wait for a load that has 63 later ones in flight.
  - targets: gfx1100
    types: bf16->f32
    convolutions: &full_counter cnhw_fchw n=2 h=3 w=10 c=16 f=64 r=1 s=3 stride=1x2 dilation=1x2
    gradients: input
    accumulate: true

  # Current bugs: pinned schedules.

  # Folding a dimension of 1 drops the schedule.
  - targets: gfx942
    shapes: 1x32x32x8
    forms: generic
    schedules: [MFMA_F32_32x32x8_F16, 1, 1, 1, 1, 1]
  - targets: gfx90a
    shapes: gmk,kn->gmn g=2 m=16 n=16 k=16
    schedules: [MFMA_F32_16x16x16_F16, 1, 1, 1, 1, 1]
    pipelines: TileAndFuse
    flags:
      o3: [--iree-opt-level=O3]
  # So does a known divisor. Folding a dimension of 1 drops a split of K too.
  - targets: gfx942
    shapes: 32x32x16
    dynamic: m
    divisors: 32
    schedules: [MFMA_F32_16x16x16_F16, 1, 1, 1, 1, 1]
    pipelines: TileAndFuse
    padded: true
  - {targets: gfx942, shapes: 1x1x4, types: f32->f32, forms: generic, split_k: 2}
  # WMMA in wave64.
  - targets: gfx1201
    shapes: 16x16x32
    schedules: [WMMAR4_F32_16x16x16_F8E5M2, 1, 1, 1, 1, 2]
    pipelines: TileAndFuse
    subgroup_sizes: 64
    swizzles: 64x8
  - targets: [gfx1100, gfx1201]
    shapes: 1x1x1 tiles
    schedules: [WMMAR*_F32_16x16x16_F16, 1, 1, 1, 1, 1]
    subgroup_sizes: 64
  # Virtual intrinsics.
  - targets: gfx942
    shapes: 32x32x16
    schedules: [VMFMA_F32_32x32x16_F16, 1, 1, 1, 1, 1]
  - targets: gfx942
    shapes: 512x512x256
    accumulate: true
    schedules:
      - intrinsics: [VMFMA_F32_32x32x16_F16, VMFMA_F32_16x16x32_F8E4M3FNUZ]
        subgroups: 2x2
        tiles: 2x2x2
  - targets: gfx942
    shapes: 8x16x64
    schedules: [VDMFMA_F32_8x16x64x2_F16, 1, 1, 1, 1, 1]
  - targets: gfx942
    shapes: 8x16x64
    schedules: [VDMFMA_F32_8x16x64x2_F16, 1, 1, 1, 1, 1]
    pipelines: TileAndFuse
    col_major: true
  # Scaled intrinsics.
  - targets: gfx950
    shapes: 16x16x128
    layouts: nt
    schedules:
      - intrinsics: [MFMA_SCALE_F32_16x16x128_B32_F4E2M1FN, MFMA_SCALE_F32_16x16x128_B32_F8E5M2FNUZ]
  # Three stages of prefetching.
  - targets: gfx908
    shapes: 2x32x64x4
    schedules: [MFMA_F32_32x32x1x2B_F32, 1, 2, 1, 1, 1]
    pipelines: TileAndFuse
    prefetch: 3
  # Padding a multi-block intrinsic's batch.
  - targets: gfx942
    shapes: 1x1x33x1
    schedules: [MFMA_F32_32x32x4x2B_BF16, 1, 1, 1, 1, 1]
    pipelines: TileAndFuse
    padded: true
  # Padding an MX matmul that starts from a bias, with a dynamic M.
  - targets: gfx950
    shapes: 15x16x128
    accumulate: bias
    dynamic: m
    schedules: [MFMA_SCALE_F32_16x16x128_B32_F4E2M1FN, 1, 1, 1, 1, 1]
    pipelines: TileAndFuse
    padded: true
  # A padded result that is also returned passes through LDS whole.
  - targets: gfx942
    shapes: 255x118x16
    epilogues: gelu+keep+row_scale
    schedules: [MFMA_F32_32x32x8_F16, 2, 2, 4, 2, 1]
    pipelines: TileAndFuse
    padded: true
  # 4-bit weights in VectorDistribute.
  - targets: gfx908
    shapes: 16x16x32
    producers: dequantize_i4
    schedules: [MFMA_F32_16x16x16_F16, 1, 1, 1, 1, 1]
    pipelines: VectorDistribute
  # An intrinsic that CUDA offers but cannot lay out.
  - {targets: sm_80, shapes: 16x16x16, schedules: [NV_WMMA_F32_16x16x16_F16, 1, 1, 1, 1, 1]}

  # Current bugs: the compiler's own schedules.

  # A few rows, for which it picks a sparse instruction.
  - {targets: gfx950, shapes: 8x256x512, types: f16->f32, layouts: nt}
  - {targets: [gfx908, gfx950], shapes: 1x1x128, types: f16->f32}
  # An f16 accumulator on chips whose MFMA has none.
  - {targets: [gfx90a, gfx942, gfx950], shapes: [16x16x16, 256x256x256], types: f16->f16}
  # Accumulating into a ragged or dynamic result. The first case takes most of a minute to compile.
  - {targets: gfx942, shapes: 123x211x77, types: f16->f32, accumulate: true}
  - {targets: gfx942, shapes: 1x33x1, types: f32->f32, accumulate: true}
  - {targets: gfx950, shapes: 1x16x16x4, types: f32->f32, accumulate: true, dynamic: b}
  # Dynamic sizes.
  - {targets: gfx942, shapes: 1x1x1, types: i8->i8, dynamic: k}
  - {targets: gfx90a, shapes: 2x1x7, types: f16->f32, dynamic: n}
  # Narrow and mixed types.
  - {targets: gfx950, shapes: 1x1x2, types: f8E5M2*f8E4M3FN->f32}
  - {targets: cpu, shapes: 1x1x1, types: f8E5M2->f16}
  - {targets: gfx1201, shapes: 1x1x32, types: "mx:f8E4M3FN->f32"}
  - {targets: gfx1201, shapes: 5x7x32, types: i4->i32, layouts: nt}
  - {targets: "cpu:x86-64-v4", shapes: 48x1x2, types: i4->i32, layouts: tt, forms: generic}
  - {targets: gfx908, shapes: 2x2x2, types: i4->i32, dynamic: n}
  - {targets: gfx950, shapes: 2x2x32, types: "mx:f4E2M1FN->f32", layouts: tn, dynamic: m}
  # Data tiling, with types that have no intrinsic, and of a generic with one row.
  - targets: gfx1201
    shapes: 1x2x1
    types: f32->f32
    flags: &data_tiling
      dt: [--iree-dispatch-creation-data-tiling]
  - {targets: gfx1201, shapes: 1x2x2, types: f16->f32, forms: generic, flags: *data_tiling}
  - targets: gfx1250
    shapes: 1x2x2
    types: f32->f32
    forms: generic
    epilogues: tril
    flags: *data_tiling
  # A split of K, with data tiling or with a known divisor.
  - {targets: gfx942, shapes: 1x1x4, types: f32->f32, split_k: 2, flags: *data_tiling}
  - {targets: cpu, shapes: 1x16x4, types: f32->f32, split_k: 2, dynamic: n, divisors: 16}
  - {targets: cpu, shapes: 16x16x16, types: f32->f32, forms: generic, split_k: 2, dynamic: mn}
  # Data tiling zeroes its padding half a byte to a lane.
  - {targets: gfx950, shapes: 16x16x128, types: "mx:f4E2M1FN->f32", flags: *data_tiling}

  # Current bugs: einsums and fusions.

  # Contractions that are not matmuls.
  - {targets: gfx942, shapes: "mk,k->m m=1 k=64", types: f32->f32}
  - {targets: gfx1100, shapes: "abmk,abkn->amnb a=1 m=16 n=15 b=2 k=16", types: bf16->f32}
  - {targets: gfx950, shapes: "km,knh->mhn m=2 h=2 n=1 k=1", types: f16->f32, forms: named}
  - {targets: gfx942, shapes: "k,kn->n n=1 k=2", types: f32->f32, flags: *data_tiling}
  - targets: gfx1201
    shapes: &dynamic_sum bmkj,kbjn->bmn b=1 m=1 n=1 k=48 j=1
    types: f8E4M3FN->f32
    forms: named
    accumulate: bias
    dynamic: mj
  # An accumulator, and a result that goes into a larger tensor.
  - {targets: gfx908, shapes: 1x2x1, types: f32->f32, accumulate: true, epilogues: pad}
  # A transpose that is folded into an unsigned batch matmul.
  - {targets: cpu, shapes: 2x1x2x2, types: ui8->i32, layouts: nt, producers: transpose}
  # Producers and a dynamic size.
  - {targets: gfx942, shapes: 1x1x1, types: i8->i32, forms: generic, dynamic: k, producers: zero_points}
  - {targets: vmvx, shapes: 1x1x1, types: i8->i32, forms: generic, dynamic: k, producers: extend}
  - {targets: vmvx, shapes: 1x1x1x1, types: i8->i16, dynamic: bnk, producers: zero_points}
  # Producers and data tiling.
  - {targets: cpu, shapes: 2x1x1, types: f32->f32, layouts: nt, producers: scale, flags: *data_tiling}
  - {targets: gfx950, shapes: 2x1x1, types: f32->f32, producers: scale, flags: *data_tiling}
  - {targets: cpu, shapes: 2x1x1, types: f32->f32, dynamic: k, producers: slice, flags: *data_tiling}
  - targets: cpu
    shapes: 1x1x1
    types: f32->f32
    layouts: tn
    dynamic: mk
    producers: slice
    flags:
      opt_dt: [--iree-opt-data-tiling=true]
  - targets: gfx90a
    shapes: 64x64x8
    types: i8->i32
    layouts: tn
    dynamic: nk
    producers: slice
    flags: *data_tiling
  # Epilogues that the CPU and VMVX cannot lower.
  - {targets: cpu, shapes: 1x1x1, types: f64->f64, epilogues: [gelu, gelu_tanh]}
  - {targets: cpu, shapes: 1x1x1, types: f16->f16, epilogues: cast_f8E5M2}
  - {targets: vmvx, shapes: 1x1x1, types: [i8->i16, i8->i32], epilogues: cast_f64}
  - {targets: vmvx, shapes: 1x1x1, types: f64->f64, epilogues: cast_i16}
  - {targets: vmvx, shapes: 1x1x1, types: f32->f32, epilogues: cast_ui8}
  # 4-bit elements.
  - targets: cpu
    shapes: 1x1x32
    types: f32->f32
    layouts: nt
    dynamic: k
    producers: dequantize_i4
    flags:
      opt_dt: [--iree-opt-data-tiling=true]
  - {targets: cpu, shapes: 1x18x1, types: f32->f32, epilogues: cast_i4, flags: *data_tiling}
  - {targets: vmvx, shapes: 1x66x1, types: f32->f32, epilogues: cast_i4}
  - {targets: gfx1201, shapes: 2x2x32, types: "mx:f4E2M1FN->f32", epilogues: slice}
  - {targets: vmvx, shapes: 3x3x32, types: "mx:f4E2M1FN->f32", layouts: nt, epilogues: slice}

  # Convolutions, attention and grouped matmuls.
  - targets: gfx942
    types: f32->f32
    convolutions:
      - &split_window nwc_wfc n=2 w=17 c=4 f=16 s=2
      - &mixed_layouts nchw_hwcf n=2 h=6 w=18 c=16 f=16 r=3 s=3
      - &unread_rows nhwc_fhwc n=1 h=8 w=2 c=1 f=2 r=3 s=1 stride=3x1
  - targets: gfx90a
    types: f32->f32
    convolutions: &one_output nhwc_fhwc n=1 h=2 w=1 c=1 f=1 r=3 s=1 stride=2 padding=1x0
  - targets: gfx942
    types: f16->f32
    convolutions: &dilated_groups ncw_fcw n=2 w=20 c=8 f=12 s=3 dilation=2 groups=2
    gradients: filter
  - targets: gfx942
    types: f32->f32
    convolutions: &ragged_result nwc_fwc n=2 w=8 c=16 f=16 s=3
    accumulate: true
  - targets: gfx1201
    types: i8->i32
    convolutions: &ragged_tile nchw_fchw n=1 h=33 w=2 c=64 f=2 r=3 s=1
    gradients: input
    accumulate: true
  - targets: gfx1100
    types: f32->f32
    convolutions: &cropped_padding nwc_fwc n=1 w=1 c=1 f=1 s=2 stride=2 padding=1
    dynamic: n
  - &dynamic_gradient
    targets: gfx942
    types: f32->f32
    convolutions: &wrong_slice nwc_fwc n=1 w=6 c=16 f=8 s=5 stride=2
    gradients: filter
    dynamic: n
  - <<: *dynamic_gradient
    targets: gfx950
    convolutions: &undistributed nhwc_fhwc n=1 h=2 w=3 c=1 f=1 r=1 s=3 stride=2x1
  - <<: *dynamic_gradient
    targets: gfx908
    convolutions: &unpacked ndhwc_fdhwc n=1 d=2 h=4 w=3 c=1 f=1 t=3 r=4 s=1 stride=1x1x3 padding=2x0x0
  - <<: *dynamic_gradient
    targets: vmvx
    convolutions: &vmvx_gradient nchw_fchw n=1 h=6 w=2 c=12 f=16 r=2 s=3 stride=2 padding=0x1 groups=2
  - {targets: gfx942, types: f32->f32, attention: &one_key b=1 h=4 m=3 n=1 d=1 kv_heads=2}
  - {targets: gfx908, types: f32->f32, attention: &one_query b=1 m=1 n=3 d=1}
  - {targets: gfx1201, attention: &ragged_head b=1 m=1 n=1 d=20, types: f16->f32, masks: causal, dynamic: n}
  - targets: gfx950
    types: bf16->f32
    attention: &paged b=2 m=1 n=32 d=8 page=16 pool=5
    masks: causal
    dynamic: bn
    divisors: 2
  - {targets: gfx942, types: f32->f32, grouped: &one_group groups=1 m=2 n=1 k=128}
  - {targets: cpu, types: f32->f32, grouped: groups=4 m=40 n=32 k=64, forms: named, dynamic: m}

# `match` has the cases above that must fail. `extent` has all that the bug may strike, for `fuzz`.
known_failures:
  - match: {target: gfx1100, shape: 12x64x64x64}
    extent: &rdna3_halves {target: gfx11*, types: [f16->f16, bf16->bf16], schedule: auto}
    status: compile_crash
    message: Cannot select
    iree: <20240828.999
    reason: https://github.com/iree-org/iree/issues/17807
  - match: *rdna3_halves
    status: mismatch
    message: with wmma instructions
    fingerprint: some_nan/all
    iree: ">=20240828.999, <3.12"
    reason: https://github.com/iree-org/iree/pull/23806
  - match: {shape: 2x3x456}
    status: hazard
    message: global race
    iree: "==3.7.0"
    reason: https://github.com/iree-org/iree/issues/21873
  - match: {intrinsic: WMMA*, col_major: true}
    status: mismatch
    message: with wmma instructions
    fingerprint: result_is_transposed/all
    iree: <3.12
    reason: https://github.com/iree-org/iree/pull/23911
  - match: {shape: "mk,khn->mhn m=512 h=6 n=6 k=256"}
    status: mismatch
    iree: "==3.1.0"
    message: unexplained, with no matrix instructions
    fingerprint: garbled/rows
    reason: https://github.com/iree-org/iree/issues/19703
  - match: {types: i32*i16->i32}
    status: mismatch
    iree: <20241104.1068
    message: unexplained, with no matrix instructions
    fingerprint: garbled/all
    reason: https://github.com/iree-org/iree/issues/18901
  - match: {flags: dt_only}
    status: compile_error
    iree: "==3.6.0"
    message: "'memref.copy' op write affecting operations on global resources"
    reason: https://github.com/iree-org/iree/issues/21180
  - match: {flags: scalable}
    status: compile_crash
    iree: ">=3.8, <3.12"
    message: vscale
    reason: https://github.com/iree-org/iree/issues/24660
  - match: {target: cpu, epilogue: tril, flags: [opt_dt, dt]}
    status: mismatch
    message: without its tril
    iree: ">=3.9, <3.11"
    reason: https://github.com/iree-org/iree/issues/23142
  - match: {flags: o3, pipeline: VectorDistribute}
    status: wrong_isa
    message: the schedule was dropped
    iree: <3.11
    reason: O3 drops a pinned schedule.

  - &unsigned
    match: {types: ui8->i32, producer: none}
    extent: {backend: rocm, id: ["*-*ui8*_i32-*", "*cast_ui8*project*"]}
    status: mismatch
    message: read as signed
    iree: ">=3.7"
    reason: Unsigned operands go to a signed matrix instruction.
  - &unsigned_fused # The interpreter offers no explanations.
    <<: *unsigned
    match: {types: ui8->i32, producer: slice, target: gfx942}
    message: unexplained, with mfma instructions
    fingerprint: garbled/all
  - <<: *unsigned_fused
    match: {types: ui8->i32, producer: slice, target: gfx1201}
    message: unexplained, with wmma instructions
  - match: {target: gfx950, types: ["mx:f8E4M3FN->f32", "mx:f8E5M2->f32"]}
    status: mismatch
    message: mfma_scale instructions
    fingerprint: garbled/all
    reason: IREE lays out 8-bit operands of a scaled MFMA as 4-bit ones, under the wrong scales.
  - match: {intrinsic: VDMFMA_*x1_*}
    status: mismatch
    message: smfmac instructions
    fingerprint: garbled/all
    reason: IREE lays out the rhs of gfx950's longer sparse MFMAs as on gfx942.
  - &shared_accumulator
    match: {shape: [7x73x1, 2x17x1]}
    extent: &fused_accumulator
      {backend: rocm, schedule: auto, accumulate: true, epilogue: &any_epilogue "[!n]*"}
    status: [mismatch, hazard]
    message: LDS race
    iree: ">=3.11"
    reason: With an epilogue, the threads share an accumulator that should be their own.
  - <<: *shared_accumulator # Hardware shows no race.
    match: {shape: 2x17x1}
    extent: {<<: *fused_accumulator, epilogue: [bias, relu, truncate, tril]}
    status: mismatch
    message: unexplained, with no matrix instructions
    fingerprint: garbled
  - &private_tile
    match: {shape: 2x33x1}
    extent: *fused_accumulator
    status: mismatch
    message: equals the result without any product
    iree: ">=3.11"
    reason: With an epilogue, the workgroup's tile is in each thread's private memory.
  - <<: *private_tile # The interpreter offers no explanations.
    match: {shape: 33x127x48}
    extent: {<<: *fused_accumulator, epilogue: "*tril*"}
    message: unexplained, with
    fingerprint: garbled
  - &whole_tiles
    match: {reorder: transpose, shape: 17x17x16}
    extent: {reorder: transpose, padded: true}
    status: [mismatch, hazard]
    message: global race
    reason: Reordered workgroups take whole tiles at a ragged edge.
  - <<: *whole_tiles
    match: {reorder: transpose, shape: 17x33x8}
    message: out of bounds
  - &swapped_blocks
    match: {intrinsic: MFMA_*B_*, col_major: true, pipeline: TileAndFuse}
    extent: {intrinsic: MFMA_*B_*, col_major: true}
    status: mismatch
    message: with mfma instructions
    fingerprint: huge/all
    reason: col_major swaps a multi-block intrinsic's blocks with its rows.
  - <<: *swapped_blocks
    status: compile_error
    message: "'tensor.expand_shape' op expected dimension"
  - match: {schedule: *padded_rows}
    status: mismatch
    message: unexplained, with mfma instructions
    fingerprint: some_nan/all
    reason: Direct loads fill rows end to end, though they are padded against bank conflicts.
  - &half_made
    match: {loads: direct, shape: 4x4x12x8}
    extent: {loads: direct, id: ["*-3x?-*", "*-?x3-*"]} # three subgroups along M or N
    status: mismatch
    message: LDS race
    reason: A copy that did not become a direct load is only partly made.
  - <<: *half_made
    match: {loads: direct, shape: 32x96x64}
    message: unexplained, with mfma instructions
    fingerprint: nan/all
  - match: {schedule: *subgroups_along_k}
    status: mismatch
    message: equals the product without k
    reason: Subgroups that share out K never add up their sums.
  - match: {shape: "bmk,bk->bm b=1 m=1 k=1"}
    extent: {backend: rocm, schedule: auto, form: named, shape: &einsum "*->*", dynamic: "*[kj]*"}
    status: [mismatch, hazard]
    message: global race
    iree: ">=3.12"
    reason: A named contraction over a dynamic K keeps its partial sums in private memory.
  - match: {shape: "kj,jk-> k=16 j=6"}
    extent: {backend: rocm, schedule: auto, shape: ["*j=[36]*"]}
    status: mismatch
    message: unexplained, with no matrix instructions
    fingerprint: garbled/all
    iree: ">=3.9"
    reason: Of three subgroups that share out a sum, only the first counts.
  - match: {shape: "bmk,bkn->mbn b=4 m=16 n=16 k=2"}
    extent: {intrinsic: MFMA_*B_*, shape: "*->*m*b*=*", pipeline: [TileAndFuse, VectorDistribute]}
    status: mismatch
    message: unexplained, with mfma instructions
    fingerprint: permuted/all
    iree: ">=3.12"
    reason: A multi-block intrinsic's result is not transposed when the batch is not outermost.
  - match: {target: gfx1250, epilogue: cast_i4}
    extent: {backend: rocm, epilogue: &to_four_bits ["*cast_*i4", "*cast_f4E2M1FN"]}
    status: [mismatch, hazard]
    message: global race
    iree: ">=3.11"
    reason: Lanes that store the two halves of a byte put back each other's stale half.
  - match: {target: gfx90a, epilogue: cast_f4E2M1FN}
    extent: {backend: rocm, epilogue: "*cast_f4E2M1FN"}
    status: mismatch
    message: unexplained
    fingerprint: slight/some
    iree: ">=3.7"
    reason: On AMD chips a cast to f4 loses the sign of small values, and rounds ties away from zero.
  - match: {target: gfx90a, producer: dequantize}
    extent: {backend: rocm, schedule: auto, form: generic, dynamic: "*[kj]*"}
    status: hazard
    message: with no barrier between
    iree: ">=3.11"
    reason: Over a dynamic K, threads add to a result that others are still zeroing.
  - match: {target: cpu, epilogue: cast_f4E2M1FN}
    extent: {backend: [cpu, vmvx], epilogue: "*cast_f4E2M1FN"}
    status: mismatch
    message: all zero
    iree: ">=3.7"
    reason: On the CPU, a cast to f4 gives zero for values from 0.75 to 1.
  - &lost_carry
    match: {target: cpu, epilogue: cast_f8E4M3FN}
    extent: {backend: [cpu, vmvx], id: ["*cast_f8*", "*-f8*truncate*"]}
    status: mismatch
    message: all zero
    iree: ">=3.11"
    reason: On the CPU, a cast to fp8 gives zero where a subnormal rounds up to a normal.
  - <<: *lost_carry # Later steps spread the zero.
    extent: {backend: [cpu, vmvx], epilogue: "*cast_f8*+*"}
    message: unexplained, with no matrix instructions
    fingerprint: zero/some
  - match: {epilogue: transpose}
    extent: {backend: rocm, schedule: auto, accumulate: true, epilogue: "*transpose*"}
    status: [mismatch, hazard]
    message: global race
    iree: ">=3.12"
    reason: Every thread copies a sum out of LDS, without waiting for the one that writes it.
  - match: {target: vmvx, epilogue: truncate+relu}
    extent: {target: vmvx, types: "*->i*", epilogue: ["*relu*", "*row_max*"]}
    status: mismatch
    message: unexplained, with no matrix instructions
    fingerprint: garbled/some
    reason: VMVX compares a truncated integer without extending its sign.
  - match: {target: vmvx, epilogue: pad}
    extent: {target: vmvx, accumulate: true, epilogue: &windowed ["*pad*", "*slice*", "*insert*"]}
    status: mismatch
    message: unexplained, with no matrix instructions
    fingerprint: garbled/rows
    iree: ">=3.11"
    reason: Each workgroup of VMVX writes the whole result, from an accumulator of its own.

  - match: {shape: 1x32x32x8}
    extent: {shape: ["1x*x*x*", "*x1", "*=1", "*=1[!0-9]*"], pipeline: [TileAndFuse, VectorDistribute]}
    status: wrong_isa
    message: the schedule was dropped
    reason: Folding a dimension of 1 drops the schedule.
  - match: {intrinsic: MFMA_*B_*, col_major: true, pipeline: VectorDistribute}
    extent: {intrinsic: [MFMA_*B_*, VDMFMA_*], col_major: true}
    status: compile_error
    message: tile size analysis did not determine a valid tile size
    reason: VectorDistribute finds no tile for the column-major result of these intrinsics.
  - match: {intrinsic: VDMFMA_*, col_major: true, pipeline: TileAndFuse}
    status: compile_error
    message: failed to lower to concrete inner tiled operations
    reason: A VDMFMA takes col_major, but cannot be lowered with it.
  - match: {prefetch: 3, pipeline: TileAndFuse}
    status: compile_crash
    message: SIGSEGV in PadDynamicAllocPass
    reason: The compiler crashes on some kernels that it has prefetched in three stages.
  - match: {shape: "gmk,kn->gmn g=2 m=16 n=16 k=16"}
    extent: {shape: *einsum, id: ["*with_o3*", "*from_*transpose*"]}
    status: wrong_isa
    message: the schedule was dropped
    reason: O3 folds adjacent dimensions of a named contraction, and drops the schedule.
  - match: {subgroup_size: 64, swizzle: 64x8}
    extent: {subgroup_size: 64, intrinsic: WMMA*}
    status: compile_error
    message: hint operand
    reason: WMMA is lowered with wave32 operands whatever the subgroup size.
  - match: {subgroup_size: 64, swizzle: 64x8}
    extent: {subgroup_size: 64, intrinsic: WMMA*}
    status: compile_error
    message: bytes of shared memory; exceeded the limit
    reason: WMMA is lowered with wave32 operands whatever the subgroup size.
  - match: {subgroup_size: 64, intrinsic: WMMA*, swizzle: none}
    extent: {subgroup_size: 64, intrinsic: WMMA*}
    status: compile_crash
    message: "Cannot select: intrinsic %llvm.amdgcn.wmma"
    reason: WMMA is lowered with wave32 operands whatever the subgroup size.
  - match: {intrinsic: VMFMA_*, pipeline: TileAndFuse}
    status: compile_error
    message: failed to populate offsets
    reason: TileAndFuse cannot distribute the accumulator of these virtual intrinsics.
  - match: {intrinsic: VDMFMA_*, pipeline: VectorDistribute}
    status: compile_error
    message: is incompatible with expected MMA tile type
    reason: VectorDistribute gives each lane twice the lhs that a VDMFMA takes.
  - match: {intrinsic: MFMA_SCALE_*, pipeline: VectorDistribute}
    status: compile_error
    message: Unable to set intrinsic layouts
    reason: VectorDistribute lays out only unscaled contractions.
  - match: {intrinsic: &unscalable [MFMA_SCALE_*FNUZ, MFMA_SCALE_*F8E8M0FNU], pipeline: TileAndFuse}
    extent: {intrinsic: *unscalable}
    status: compile_error
    message: "'amdgpu.scaled_mfma' op operand #0 must be"
    reason: IREE offers these operand types on gfx950, whose instruction does not take them.
  - match: {shape: 1x1x33x1}
    extent: {intrinsic: MFMA_*B_*, padded: true}
    status: compile_error
    message: "LLVM Translation failed for operation: builtin.unrealized_conversion_cast"
    reason: A cast is left over when a multi-block intrinsic is padded.
  - match: {shape: 15x16x128}
    extent: {intrinsic: MFMA_SCALE_*, padded: true, accumulate: bias}
    status: compile_error
    message: "'iree_linalg_ext.map_load' op write affecting operations on shared resources"
    iree: ">=3.12"
    reason: The load of a padded MX matmul's bias is not distributed to threads.
  - match: {shape: 255x118x16}
    extent: {padded: true, epilogue: "*+keep+*"}
    status: compile_error
    message: bytes of shared memory; exceeded the limit
    reason: A padded tile with two fused results is kept in shared memory whole.
  - match: {producer: dequantize_i4, pipeline: VectorDistribute}
    extent: {producer: "*dequantize_*i4*", pipeline: VectorDistribute}
    status: compile_error
    message: failed to legalize operation 'memref.reinterpret_cast'
    iree: ">=3.12"
    reason: VectorDistribute cannot emulate its reads of 4-bit weights.
  - &nv_wmma
    match: {intrinsic: NV_WMMA_*, pipeline: TileAndFuse}
    status: compile_error
    message: "'tensor.expand_shape' op expected dimension"
    reason: IREE offers these on CUDA, but has a register layout only for NV_MMA_SYNC.
  - <<: *nv_wmma
    match: {intrinsic: NV_WMMA_*, pipeline: VectorDistribute}
    status: compile_crash
    message: SIGFPE

  - match: {target: gfx950, shape: [8x256x512, 1x1x128]}
    extent: {target: gfx950, schedule: auto, types: [f16->*, bf16->*]}
    status: compile_crash
    message: SIGFPE in LLVMGPUSelectLoweringStrategyPass
    iree: ">=3.13"
    reason: Choosing an LDS swizzle for a VDMFMA divides by zero.
  - match: {target: gfx908, shape: 1x1x128}
    extent: {target: [gfx908, gfx90a], schedule: auto}
    status: compile_error
    message: only supported on gfx942+
    iree: ">=3.12"
    reason: A VDMFMA is chosen on a chip with no sparse instructions.
  - match: {target: [gfx90a, gfx942, gfx950], types: f16->f16}
    extent: {backend: rocm, schedule: auto, types: ["*->f16", bf16->bf16]}
    status: compile_error
    message: "'func.func' op failed to distribute"
    iree: ">=3.11"
    reason: An intrinsic with a wider accumulator is chosen, and cannot be distributed.
  - match: {shape: 1x33x1}
    extent: {backend: rocm, schedule: auto, accumulate: true}
    status: compile_error
    message: "'linalg.fill' op write affecting operations on shared resources"
    iree: ">=3.10"
    reason: The fill that pads a ragged accumulator is not distributed.
  - match: {dynamic: b}
    extent: {backend: rocm, accumulate: [true, bias], dynamic: &dynamic ["[!n]*", n, "n[!o]*"]}
    status: compile_error
    message: failed to bufferize op
    iree: ">=3.10"
    reason: Accumulating with a dynamic size fails to bufferize.
  - match: {types: i8->i8}
    extent: {backend: rocm, types: i8->i8, dynamic: "*k"}
    status: compile_crash
    message: Do not know how to promote this operator
    iree: ">=3.5"
    reason: The back end crashes on an i8 sum over a dynamic K.
  - match: {shape: 2x1x7}
    extent: {backend: rocm, schedule: auto, types: "*->f32", dynamic: *dynamic}
    status: compile_crash
    message: f32 = Constant<
    iree: ">=3.10"
    reason: The back end cannot select an integer constant of type f32.
  - match: {types: f8E5M2*f8E4M3FN->f32}
    extent: {backend: rocm, types: "*[*]*"}
    status: compile_error
    message: lhs and rhs have same element type
    iree: ">=3.11"
    reason: Mixed operands reach vector.contract unextended where no intrinsic takes them.
  - match: {backend: cpu, types: f8*->f16}
    extent: {backend: cpu, id: "*f8*"}
    status: compile_error
    message: failed to legalize operation 'arith.extf'
    iree: ">=3.9"
    reason: The CPU back end extends f8 only to f32.
  - match: {target: gfx1201, types: "mx:f8E4M3FN->f32"}
    extent: {backend: rocm, schedule: auto, types: "mx:f8*"}
    status: compile_error
    message: builtin.unrealized_conversion_cast
    iree: ">=3.11"
    reason: 8-bit MX operands are not lowered on GPUs without a scaled instruction.
  - match: {target: gfx1201, types: i4->i32}
    extent: {target: gfx12*, types: "*i4->*"}
    status: compile_crash
    message: SIGSEGV in Branch relaxation pass
    iree: ">=3.12"
    reason: The back end crashes on this i4 kernel.
  - match: {target: "cpu:x86-64-v4", types: i4->i32}
    extent: {backend: [cpu, rocm], id: &four_bits ["*i4[-_+]*", "*f4E2M1FN*"]}
    status: compile_error
    message: failed to legalize operation 'vector.maskedload'
    iree: ">=3.12"
    reason: Some masked loads of 4-bit elements are not emulated.
  - match: {types: i4->i32, dynamic: n}
    extent: {backend: rocm, id: *four_bits}
    status: compile_error
    message: failed to legalize operation 'vector.store'
    iree: ">=3.6"
    reason: Storing one 4-bit element is not emulated.
  - match: {types: "mx:f4E2M1FN->f32", dynamic: m}
    extent: {id: *four_bits, dynamic: *dynamic}
    status: compile_error
    message: unable to pack to bytes
    reason: A 4-bit operand whose last dimension is dynamic cannot be packed.
  - match: {flags: dt, shape: 1x2x1}
    extent: {backend: rocm, flags: dt}
    status: compile_error
    message: failed to legalize operation 'linalg.
    iree: ">=3.12"
    reason: Data tiling leaves its encodings on a matmul whose types have no intrinsic.
  - match: {flags: dt, shape: [1x2x2, "k,kn->n n=1 k=2"], epilogue: none}
    extent: &folded
      flags: [dt, opt_dt]
      id: ["*-1x*", "*x1x*", "*x1-*", "*-*.*.*_*", "*m1n*", "*n1k*", "conv*"]
    status: compile_error
    message: to equal the number of reassociation maps
    iree: ">=3.11"
    reason: Data tiling fails on a contraction with no M or N, or with one of 1 that was folded.
  - match: {flags: dt, epilogue: tril}
    extent: *folded
    status: compile_crash
    message: SIGSEGV in MaterializeDeviceEncodingPass
    reason: Data tiling crashes on an epilogue after a generic whose M of 1 was folded.
  - match: {flags: dt, types: "mx:f4E2M1FN->f32"}
    extent: {backend: rocm, flags: dt, id: *four_bits}
    status: hazard
    message: global race
    iree: ">=3.11"
    reason: Lanes that zero the two halves of a byte of padding put back each other's stale half.

  - match: {shape: "mk,k->m m=1 k=64"}
    extent: {backend: rocm, schedule: auto, form: named, shape: *einsum}
    status: compile_crash
    message: SIGSEGV in LLVMGPUSelectLoweringStrategyPass
    iree: ">=3.7"
    reason: Choosing a schedule for a named matvec of one row crashes.
  - match: {shape: "abmk,abkn->amnb a=1 m=16 n=15 b=2 k=16"}
    extent: {backend: rocm, schedule: auto, id: ["*-*.*.*_*", "conv*transpose*"]}
    status: compile_error
    message: "LLVM Translation failed for operation: builtin.unrealized_conversion_cast"
    iree: ">=3.8"
    reason: A cast is left over when the result's batch is innermost.
  - match: {shape: "km,knh->mhn m=2 h=2 n=1 k=1"}
    extent: {target: gfx950, schedule: auto, shape: *einsum}
    status: compile_error
    message: all swizzle hints must resolve
    iree: ">=3.12"
    reason: The compiler chooses swizzled direct loads for an operand that it cannot swizzle.
  - match: {target: gfx908, epilogue: pad}
    extent: {accumulate: [true, bias]}
    status: compile_error
    message: op write affecting operations on global resources
    iree: ">=3.11"
    reason: The copy of an accumulator is not distributed to workgroups.
  - match: {producer: transpose}
    extent: {form: named, types: "ui*", id: "*transpose*"}
    status: compile_error
    message: does not match with the total size (0) specified in attribute 'operandSegmentSizes'
    iree: ">=3.13"
    reason: Folding a transpose into an unsigned batch matmul builds a malformed op.
  - match: {target: gfx942, producer: zero_points}
    extent: {backend: rocm, schedule: auto, producer: &widening ["*extend*", "*zero_points*"], dynamic: *dynamic}
    status: compile_error
    message: "'func.func' op failed to distribute"
    iree: ">=3.12"
    reason: A producer that is fused into a sum over a dynamic K cannot be distributed.
  - match: {target: vmvx, producer: extend}
    extent: {target: vmvx, dynamic: *dynamic}
    status: runtime_error
    message: libc allocator failed the request
    iree: ">=3.5"
    reason: VMVX allocates a fused producer's result for the largest dynamic size, 2^53.
  - match: {target: vmvx, producer: zero_points}
    extent: {target: vmvx, dynamic: *dynamic}
    status: compile_error
    message: "'memref.alloca' op incorrect number of dynamic sizes"
    iree: ">=3.11"
    reason: VMVX builds a malformed allocation for a fused producer with several dynamic sizes.
  - match: {target: cpu, producer: scale}
    extent: {flags: [dt, opt_dt], producer: &any_producer "[!n]*"}
    status: compile_error
    message: tiling factors must be less than or equal to the input rank
    iree: ">=3.12"
    reason: Data tiling packs a producer whose dimensions of 1 were folded.
  - match: {target: gfx950, producer: scale}
    extent: {backend: rocm, flags: dt}
    status: compile_error
    message: "'iree_linalg_ext.map_store' op write affecting operations on global resources"
    iree: ">=3.11"
    reason: The store that encodes a producer of one element is not distributed.
  - &sliced
    match: {target: cpu, producer: slice, dynamic: k}
    extent: {flags: [dt, opt_dt], producer: "slice*", dynamic: *dynamic}
    status: compile_error
    message: exceeded stack allocation limit
    iree: ">=3.12"
    reason: Data tiling of a dynamic slice allocates for the largest size.
  - <<: *sliced
    match: {target: cpu, producer: slice, dynamic: mk}
    message: operations with large vector sizes
    iree: ">=3.9"
  - <<: *sliced
    match: {target: gfx90a, producer: slice}
    message: bytes of shared memory; exceeded the limit
    iree: ">=3.11"
  - match: {types: f64->f64, epilogue: gelu}
    extent: {backend: cpu, id: "*f64*gelu*"}
    status: compile_error
    message: failed to legalize operation 'math.erf'
    reason: The CPU back end has no erf for f64.
  - match: {types: f64->f64, epilogue: gelu_tanh}
    extent: {backend: cpu, id: "*f64*gelu_tanh*"}
    status: compile_error
    message: "undefined symbol: "
    reason: The CPU back end calls f64's tanh, which its own library lacks.
  - match: {epilogue: cast_f8E5M2}
    extent: {backend: cpu, id: ["*f8*", "*cast_f4*"]}
    status: compile_error
    message: failed to legalize operation 'arith.truncf'
    iree: ">=3.9"
    reason: The CPU back end truncates only f32 to f8.
  - &vmvx_doubles
    match: {target: vmvx, types: i8->i16, epilogue: cast_f64}
    extent: {target: vmvx, id: "*f64*"}
    status: compile_error
    message: "'vm.cast.si32.f32' op result #0 must be 32-bit float"
    iree: ">=3.1"
    reason: VMVX lacks some casts to and from f64.
  - <<: *vmvx_doubles
    match: {target: vmvx, types: i8->i32, epilogue: cast_f64}
    message: "itofp' that was explicitly marked illegal"
  - <<: *vmvx_doubles
    match: {target: vmvx, types: f64->f64}
    message: failed to legalize operation 'arith.truncf'
  - match: {target: vmvx, epilogue: cast_ui8}
    extent: {target: vmvx, epilogue: "*cast_*i*"}
    status: compile_error
    message: failed to legalize operation 'arith.fpto
    reason: VMVX lacks some casts from floats to narrow integers.
  - match: {target: cpu, producer: dequantize_i4}
    extent: {flags: [dt, opt_dt], id: ["*i4[-_+]*", "*f4E2M1FN*", "*dequantize*", "grouped*"], dynamic: *dynamic}
    status: compile_error
    message: no basis element may be statically non-positive
    iree: ">=3.12"
    reason: Data tiling of 4-bit weights with a dynamic K overflows an index.
  - match: {target: cpu, epilogue: cast_i4}
    extent: {epilogue: *to_four_bits}
    status: compile_error
    message: failed to legalize operation 'vector.maskedstore'
    iree: ">=3.12"
    reason: Some masked stores of 4-bit elements are not emulated.
  - match: {target: vmvx, epilogue: cast_i4}
    extent: {target: vmvx, id: *four_bits}
    status: compile_error
    message: failed to legalize operation 'memref.subview'
    iree: ">=3.11"
    reason: VMVX cannot take a tile of 4-bit elements.
  - match: {target: gfx1201, epilogue: slice}
    extent: &sliced_four_bits {id: *four_bits, epilogue: "*slice*"}
    status: compile_error
    message: non-full load of unsupported element type
    iree: ">=3.6"
    reason: A slice is moved onto a 4-bit operand, which cannot be loaded in part.
  - match: {target: vmvx, epilogue: slice}
    extent: *sliced_four_bits
    status: compile_error
    message: inferred input/output operand
    iree: ">=3.6"
    reason: A slice of a 4-bit operand is lost, and the shapes no longer agree.
  - match: {convolution: *strided_groups}
    status: mismatch
    message: unexplained, with mfma instructions
    fingerprint: garbled/batches
    iree: ">=3.10, <3.12"
    reason: https://github.com/iree-org/iree/issues/23786
  - match: {convolution: *flat_filter}
    status: mismatch
    message: unexplained, with mfma instructions
    fingerprint: garbled/all
    iree: "==3.10.0"
    reason: https://github.com/iree-org/iree/issues/23706
  - match: {convolution: [*split_window, *mixed_layouts]}
    extent:
      backend: rocm
      id:
        - conv*wfc*
        - conv*wcf*-grad_input-*
        - conv*wf[._]*groups*-grad_input-*
        - conv*w_*wc[f._]*
        - conv*wf_*f*w*.n*-grad_input-*
        - conv*-n*w*_*_*w*n*.n*-grad_filter-*
    status: mismatch
    message: unexplained, with
    fingerprint: garbled/all
    iree: ">=3.12"
    reason: im2col swaps the filter window and the channel where they are not one GEMM dimension.
  - match: {convolution: *unread_rows}
    extent: &gpu_convolutions {backend: rocm, kind: convolution}
    status: compile_error
    message: padding must be non-negative
    iree: ">=3.14"
    reason: A stride that leaves input rows unread gives a negative padding.
  - match: {convolution: *one_output}
    extent: {kind: convolution}
    status: compile_error
    message: inferred input/output operand
    iree: ">=3.7"
    reason: A strided axis with one output position is folded without dropping its unread input.
  - match: {convolution: *dilated_groups}
    extent: *gpu_convolutions
    status: compile_crash
    message: Lower buffer fat pointer operations
    iree: ">=3.12"
    reason: LLVM crashes on the buffer accesses of a grouped, dilated filter gradient.
  - match: {convolution: *ragged_result}
    extent: {<<: *gpu_convolutions, accumulate: [true, bias]}
    status: compile_error
    message: write affecting operations on
    iree: ">=3.8"
    reason: A write of an accumulating convolution is left outside the distributed loops.
  - match: {attention: *one_key}
    extent: {backend: rocm, attention: "*n=1?d=*"}
    status: compile_crash
    message: LLVMGPUSelectLoweringStrategyPass
    iree: ">=3.7"
    reason: Choosing a schedule crashes on attention to one key.
  - match: {grouped: *one_group}
    extent: {backend: rocm, grouped: "groups=1 *"}
    status: compile_error
    message: "'func.func' op failed to distribute"
    iree: ">=3.11"
    reason: A matrix-vector product of gathered operands with one group cannot be distributed.
  - match: {kind: grouped, form: named}
    extent: {kind: grouped, form: named}
    status: compile_error
    message: large vector sizes
    reason: group_matmul with a dynamic row count gets vectors above the size limit.
  - match: {convolution: *strided_operand}
    extent: {target: gfx950, convolution: "* s=1 stride=*"}
    status: mismatch
    message: unexplained, with mfma instructions
    fingerprint: garbled/all
    iree: ">=3.12"
    reason: Direct loads read a strided operand as if it were contiguous.
  - match: {convolution: [*dilated_window, *strided_window]}
    extent: {backend: rocm, id: ["conv*w_*.n1*stride*-grad_filter-*", "conv*wn_*.n1*stride*-grad_filter-*", "conv*c1f*dilation*"]}
    status: mismatch
    message: unexplained, with
    fingerprint: garbled/all
    iree: ">=3.11"
    reason: im2col reads a dilated window as if it were contiguous.
  - match: {convolution: *swapped_channels}
    extent:
      backend: rocm
      id: ["conv*wn*_*.*[trs]1[!0-9]*grad_filter*", "conv*.*[dhw]1[!0-9]*grad_input*"]
    status: mismatch
    message: unexplained, with
    fingerprint: garbled/all
    iree: ">=3.4"
    reason: im2col swaps two reduced input dimensions that the operands order differently.
  - match: {convolution: *one_column}
    status: mismatch
    message: unexplained, with
    fingerprint: garbled/all
    iree: ">=3.7"
    reason: im2col swaps the reduced dimensions of a grouped convolution with an output width of 1.
  - match: {convolution: *constant_index}
    extent: &strided_convolutions {backend: rocm, convolution: "*stride=*"}
    status: [mismatch, hazard]
    message: which another lane writes with another value
    iree: ">=3.12"
    reason: A convolution with a constant index keeps its partial sums in private memory.
  - match: {convolution: *long_loop}
    extent: &strided_dynamic_gradients {convolution: "*stride=*", gradient: filter, dynamic: n}
    status: [mismatch, hazard]
    message: global race
    iree: ">=3.7"
    reason: A loop takes its bound from unread input, and writes past the result.
  - match: {convolution: *long_loop}
    extent: {<<: *strided_dynamic_gradients, backend: cpu}
    status: runtime_error
    message: died of SIG
    iree: ">=3.7"
    reason: A loop takes its bound from unread input, and writes past the result.
  - match: {attention: *huge_buffer}
    extent: {backend: rocm, attention: "*page=*", id: "*-div*"}
    status: mismatch
    message: unexplained, with no matrix instructions
    fingerprint: zero/all
    iree: ">=3.12"
    reason: The gathered values of paged attention get a buffer whose size overflows.
  - match: {grouped: *ragged_groups}
    extent: {backend: cpu, kind: grouped, flags: [dt, opt_dt]}
    status: mismatch
    message: unexplained, with no matrix instructions
    fingerprint: garbled/batches
    iree: ">=3.12"
    reason: Data tiling pads the rows of all groups together, and not those of each.
  - match: {convolution: *shared_bias}
    extent: {<<: *gpu_convolutions, accumulate: [true, bias]}
    status: hazard
    message: LDS race
    iree: ">=3.11"
    reason: Each thread's copy of a convolution's accumulator is at one LDS address.
  - match: {shape: 18x10x16}
    extent: {target: gfx11*, accumulate: [true, bias]}
    status: hazard
    message: whose other half the load
    iree: ">=3.12"
    reason: LLVM lets a global and an LDS load fill the two halves of one register at once.
  - match: {convolution: *vmvx_gradient}
    extent: {<<: *strided_dynamic_gradients, target: vmvx}
    status: compile_error
    message: expected only ParallelCombiningOpInterface ops
    iree: ">=3.11"
    reason: On VMVX, a filter gradient with one output position and a dynamic batch gets invalid IR.
  - match: {convolution: *full_counter}
    extent: {backend: rocm}
    status: hazard
    message: unless a full counter stalls
    iree: ">=3.12"
    reason: LLVM relies on a full wait counter to stall, which this chip is not documented to do.
  - match: {convolution: *ragged_tile}
    extent: {<<: *gpu_convolutions, accumulate: [true, bias]}
    status: compile_error
    message: "'iree_codegen.inner_tiled' op shape does not match iteration bounds"
    iree: ">=3.9"
    reason: An accumulating convolution with a ragged tile gets an inner_tiled op of inconsistent shapes.
  - match: {convolution: *cropped_padding}
    extent: {kind: convolution, dynamic: n}
    status: compile_error
    message: runs out-of-bounds
    iree: ">=3.4"
    reason: With a dynamic batch, a padded axis with one output position gets a slice out of bounds.
  - match: {convolution: *wrong_slice}
    extent: *strided_dynamic_gradients
    status: compile_error
    message: or a rank-reduced version
    iree: ">=3.4"
    reason: A filter gradient with one output position and unread input gets a slice of the wrong type.
  - match: {convolution: *undistributed}
    extent: *strided_convolutions
    status: compile_error
    message: "'func.func' op failed to distribute"
    iree: ">=3.11"
    reason: A strided axis with one output position and a dynamic batch cannot be distributed.
  - match: {convolution: *unpacked}
    extent: *strided_convolutions
    status: compile_error
    message: failed to pack reduction dimensions for partial reduction
    iree: ">=3.12"
    reason: The reduction of a strided axis with one output position and a dynamic batch cannot be packed.
  - match: {attention: *one_query}
    extent: {backend: rocm, attention: "*m=1 *"}
    status: compile_error
    message: "'func.func' op failed to distribute"
    iree: ">=3.12"
    reason: Attention with one query and an odd number of keys cannot be distributed.
  - match: {attention: *ragged_head}
    extent: {backend: rocm, kind: attention, dynamic: "*n"}
    status: compile_error
    message: "'tensor.empty' op incorrect number of dynamic sizes"
    iree: ">=3.11"
    reason: Attention with a dynamic number of keys and a ragged head size gets a malformed tensor.empty.
  - match: {attention: *paged}
    extent: {backend: rocm, kind: attention, dynamic: "*n", id: "*-div*"}
    status: compile_error
    message: unexpected allocation without upper bound shapes
    iree: ">=3.12"
    reason: Attention over a dynamic number of keys with a known divisor gets an unbounded allocation.
  - match: {split_k: 2, flags: dt}
    extent: {id: "*-split*", flags: [dt, opt_dt]}
    status: compile_error
    message: does not dominate this use
    iree: ">=3.7"
    reason: Data tiling of a split reduction gives invalid IR.
  - match: {split_k: 2, divisor: 16}
    extent: {backend: cpu, id: "*-div*-split*"}
    status: compile_error
    message: expected no unbounded stack allocations
    iree: ">=3.8"
    reason: A split reduction with a known divisor gets an unbounded stack allocation.
  - match: {split_k: 2, dynamic: mn}
    extent: {backend: cpu, id: "*-dyn_*-split*"}
    status: compile_error
    message: stack allocation size overflows 64 bits
    iree: ">=3.12"
    reason: A split reduction with two dynamic sizes gets a stack allocation of their largest values.
  - match: {split_k: 2, dynamic: mn}
    extent: {backend: cpu, id: "*-dyn_*-split*"}
    status: compile_error
    message: exceeded stack allocation limit
    iree: ">=3.12"
    reason: A split reduction with a dynamic size gets a stack allocation of its largest value.
  - match: {shape: *dynamic_sum}
    extent: {backend: rocm, schedule: auto, shape: *einsum, accumulate: bias, dynamic: "*[kj]*"}
    status: compile_error
    message: "'func.func' op failed to distribute"
    iree: ">=3.11"
    reason: A named contraction over a dynamic size that starts from a bias cannot be distributed.
  - match: {split_k: 2, shape: 1x1x4, form: generic}
    extent: {id: ["*-1x*-split*", "*x1x*-split*"]}
    status: wrong_isa
    message: asked for split_k
    iree: ">=3.7"
    reason: Folding a dimension of 1 drops the split of K.
  - match: {divisor: 32}
    extent: {id: "*-div*"}
    status: wrong_isa
    message: the schedule was dropped
    reason: Blocking a dynamic dimension by its known divisor drops the schedule.
