description: The schedules of IREE's own batch matmul tests, whose intrinsics have several blocks.
schedules:
  - intrinsics: &blocks
      - MFMA_F32_16x16x4x4B_F16
      - MFMA_F32_32x32x4x2B_F16
      - MFMA_F32_4x4x4x16B_F16
      - MFMA_F32_16x16x4x4B_BF16
      - MFMA_F32_32x32x4x2B_BF16
      - MFMA_F32_4x4x4x16B_BF16
      - MFMA_I32_16x16x4x4B_I8
      - MFMA_I32_32x32x4x2B_I8
      - MFMA_I32_4x4x4x16B_I8
    tiles: [1x1x1, 2x2x1]
  - intrinsics: *blocks
    subgroups: [2x2]
