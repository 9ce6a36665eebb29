description: Einsums, producers, epilogues and small graphs of matmuls, on the CPU and three kinds of AMD chip.
matrix:
  # Contractions that are not matmuls.
  - targets: &targets [cpu, gfx942, gfx950, gfx1201]
    shapes:
      - mk,k->m m=48 k=64 # matvec
      - k,kn->n n=48 k=64 # vecmat
      - bmk,bk->bm b=3 m=48 k=64
      - k,k-> k=256 # dot
      - bmk,nk->bmn b=2 m=48 n=32 k=64 # weights that a batch shares
      - bmk,hnk->bhmn b=2 h=3 m=48 n=32 k=64 # a projection into heads
      - bhmk,nhk->bmn b=2 h=3 m=48 n=32 k=32 # and out of them
      - bmhk,bnhk->bhmn b=2 h=3 m=32 n=32 k=64 # attention's scores
      - mk,kn->nm m=48 n=32 k=64
    types: f16->f32
  - {targets: *targets, shapes: "bmk,nk->bmn b=2 m=24 n=32 k=64", types: f16->f32, dynamic: [b, m]}

  # Each producer.
  - &halves
    targets: *targets
    shapes: 64x48x128
    types: f16->f32
    layouts: nt
    producers: [extend, transpose, scale, slice, dequantize, dequantize_i4, dequantize_ui4]
  - {<<: *halves, types: i8->i32, layouts: nn, producers: [zero_points, extend+transpose]}
  - {<<: *halves, shapes: "mgk,ngk->mn m=16 n=64 g=4 k=64", layouts: nn, producers: dequantize_ui4}

  # Each epilogue, and the chains that layers have.
  - <<: *halves
    producers: none
    epilogues:
      - bias+gelu+truncate
      - silu
      - residual+relu
      - pad
      - transpose
      - row_max
      - cast_bf16
      - cast_i8
  - {<<: *halves, producers: none, accumulate: bias, epilogues: [none, gelu]}
  - {<<: *halves, producers: none, targets: [cpu, gfx950, gfx1201], types: f8E4M3FN->f32, epilogues: cast_bf16}
  - {<<: *halves, producers: none, targets: gfx942, types: f8E4M3FNUZ->f32, epilogues: cast_bf16}

  # Graphs: matmuls that share an operand, feed each other, or write into a larger tensor.
  - <<: *halves
    producers: none
    epilogues: [gate, sibling, relu+truncate+project, keep+row_max, slice, insert]

  # Pinned schedules.
  - &pinned
    targets: [gfx942, gfx950, gfx1201]
    shapes: bmk,hnk->bhmn b=2 h=3 m=64 n=64 k=64
    schedules:
      - {intrinsics: [MFMA_F32_16x16x16_F16, WMMAR4_F32_16x16x16_F16], subgroups: 2x2, tiles: 1x2x2}
  - {<<: *pinned, shapes: 2x2x2 tiles, layouts: nt, producers: dequantize, epilogues: bias+gelu+truncate}
