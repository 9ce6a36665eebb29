description: >-
  The shapes of IREE's convolution and attention test generators, on the targets that IREE runs
  them on. The largest are meant for hardware.
matrix:
  # tests/e2e/convolution
  - targets: cpu
    types: [f32->f32, f16->f16, i8->i32]
    accumulate: true
    convolutions:
      - nchw_fchw n=1 h=1 w=1 c=1 f=1 r=1 s=1
      - nchw_fchw n=1 h=16 w=16 c=1 f=1 r=2 s=2
      - nchw_fchw n=2 h=32 w=32 c=2 f=2 r=3 s=3
      - nchw_fchw n=2 h=32 w=32 c=32 f=64 r=3 s=3
      - nchw_fchw n=2 h=128 w=128 c=4 f=8 r=3 s=3
      - nchw_fchw n=2 h=128 w=128 c=3 f=12 r=3 s=3
  - targets: cpu
    types: i8->i32
    accumulate: [true, false]
    convolutions: &edge_cases
      - nchw_fchw n=2 h=9 w=17 c=6 f=24 r=3 s=3
      - nchw_fchw n=2 h=9 w=17 c=6 f=24 r=3 s=3 stride=2
  # Its Winograd variants are left out, since that transform does not round like a sum of products.
  - targets: cpu
    types: i8->i32
    accumulate: true
    convolutions: *edge_cases
    flags:
      conv_dt:
        - --iree-opt-experimental-early-data-tiling
        - --iree-global-opt-use-im2col-for-convs=false
        - --iree-dispatch-creation-experimental-set-data-tiling-ops=convolution

  # tests/e2e/attention, whose k1, k2 and n are d, n and dv here.
  - &attention
    targets: [cpu, gfx942, gfx1100]
    types: f16->f16
    attention:
      - b=2 m=256 n=32 d=64 dv=16
      - b=2 m=512 n=64 d=128 dv=32
      - b=2 m=1024 n=128 d=128 dv=64
      - b=2 m=1 n=128 d=128
      - b=2 m=1 n=2048 d=128
      - b=2 m=1 n=16384 d=128
  - {<<: *attention, attention: [b=2 m=128 n=128 d=128, b=2 m=2048 n=2048 d=128], masks: causal}
  - targets: sm_80
    types: f16->f32
    attention: b=4 h=1 m=1 n=128 d=128 page=32 pool=8
    masks: additive
    dynamic: n
