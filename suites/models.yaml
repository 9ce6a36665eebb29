description: >
  Matmuls of real models, meant for hardware. The shapes are those of iree-kernel-benchmark's GEMM
  problems, rocMLIR's performance configs and IREE's matmul tests.
matrix:
  # Llama 8B prefill, where M is the number of tokens.
  - targets: &chips [gfx942, gfx950, gfx1100, gfx1201]
    shapes:
      - 512x4096x4096 # query and output projections
      - 512x1024x4096 # key and value projections
      - 512x14336x4096 # feed-forward, up
      - 512x4096x14336 # feed-forward, down
    types: f16->f32
    layouts: nt
    dynamic: m
  # Llama decoding, where one side is a handful of tokens.
  - targets: *chips
    shapes:
      - 10240x1x8192 # 70B, fused query, key and value
      - 32000x1x8192 # 70B, logits
      - 8192x8x28672 # 70B, feed-forward, down
      - 2x1280x8192 # 70B, one of eight shards
      - 15360x1x5120 # 13B, fused query, key and value
      - 5120x16x13824 # 13B, feed-forward, down
    types: f16->f32
    layouts: nt
  # SDXL's UNet.
  - targets: *chips
    shapes:
      - 2048x10240x1280 # feed-forward, up
      - 2048x1280x5120 # feed-forward, down
      - 128x1280x2048 # cross-attention on the prompt
      - 8192x640x640 # projections at the higher resolution
      - 64x640x2048 # cross-attention there
    types: f16->f32
    layouts: [nn, nt]
  - targets: *chips
    shapes:
      - 2x1280x320 # time embedding
      - 2x4096x1920x640 # fused query, key and value
      - 128x64x640x640 # many small batches
    types: f16->f32
  # BERT's attention.
  - targets: *chips
    shapes: 1024x384x384x64 # scores
    types: f16->f32
    layouts: nt
  - targets: *chips
    shapes: 768x64x256x256 # scores times values
    types: f16->f32
    layouts: tt
  # Llama in MXFP4.
  - targets: gfx950
    shapes: 10000x1024x16384 # an M that no tile divides
    types: mx:f4E2M1FN->f32
    layouts: nt

  # The same layers as the models have them, with what is fused into each.
  - &fused
    targets: *chips
    shapes: bmk,hnk->bhmn b=1 m=512 h=8 n=128 k=4096 # Llama 8B: keys, split into heads
    types: f16->f32
    epilogues: truncate
  - <<: *fused
    shapes: bhmk,nhk->bmn b=1 m=128 h=32 k=128 n=4096 # its output projection, out of the heads
    epilogues: residual+truncate
  - <<: *fused
    shapes: 128x14336x4096 # its gated feed-forward layer
    layouts: nt
    epilogues: [silu+truncate, gate+truncate]
  - <<: *fused
    shapes: mgk,ngk->mn m=1 n=4096 g=32 k=128 # decoding with 4-bit weights in groups of 128
    producers: dequantize_ui4
  - <<: *fused
    shapes: bmk,nk->bmn b=2 m=1024 n=1280 k=1280 # SDXL: attention's output
    epilogues: bias+residual+truncate
  - <<: *fused
    shapes: 384x3072x768 # BERT: feed-forward, up
    layouts: nt
    epilogues: bias+gelu+truncate
  - {<<: *fused, shapes: 384x768x768, types: i8->i32, producers: zero_points, epilogues: bias} # quantised
  - &eight_bits
    <<: *fused
    targets: [gfx950, gfx1201]
    shapes: 512x4096x4096 # Llama in FP8
    types: f8E4M3FN->f32
    layouts: nt
    epilogues: cast_bf16
  - {<<: *eight_bits, targets: gfx942, types: f8E4M3FNUZ->f32}

known_failures:
  - match: {shape: 512x14336x4096}
    status: runtime_error
    message: HIP refuses a launch
    reason: With a dynamic M, each element gets a workgroup, and the grid is too large for HIP.
