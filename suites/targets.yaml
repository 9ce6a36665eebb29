description: The targets beside AMD's. CUDA and Vulkan cases run only where there is such a GPU.
matrix:
  - targets:
      - cpu:x86-64-v2 # SSE4
      - cpu:x86-64-v3 # AVX2
      - cpu:znver4 # AVX-512, with its bf16 and i8 dot products
      - cpu:+avx+avx2+fma+f16c # features without a model
      - vmvx
      - sm_80
      - vulkan:rdna3
      - vulkan:ampere
    shapes:
      - 64x32x48 # aligned
      - 13x7x29 # a remainder in every dimension
    types: [f32->f32, i8->i32]
  - targets: sm_80
    shapes: 2x2x3 tiles # several workgroups each way, and an odd number of K steps
    accumulate: [false, true]
    schedules: every

known_failures:
  - &nv_wmma
    match: {intrinsic: NV_WMMA_*, pipeline: TileAndFuse}
    status: compile_error
    message: "'tensor.expand_shape' op expected dimension"
    reason: IREE offers these on CUDA, but has a register layout only for NV_MMA_SYNC.
  - <<: *nv_wmma
    match: {intrinsic: NV_WMMA_*, pipeline: VectorDistribute}
    status: compile_crash
    message: SIGFPE
