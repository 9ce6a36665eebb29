// The exports of iree-e2e-matmul-test, passed on to iree_runner.py. Python cannot provide them
// directly: the runtime's bindings miss the padding between an i32 and a reference, and crash.
!view = !hal.buffer_view

module @matmul_test {
  util.func private @python.generate(i64, i64, i64, i32, i32) -> !view
  util.func private @python.check(i64, i64, i64, i64, !view, !view, !view, !view, i32)

  util.func public @generate_random_matrix(
      %device: !hal.device, %rows: i64, %columns: i64, %type: i32, %seed: i32) -> !view {
    %no_batch = arith.constant 0 : i64
    %matrix = util.call @python.generate(%no_batch, %rows, %columns, %type, %seed)
        : (i64, i64, i64, i32, i32) -> !view
    util.return %matrix : !view
  }

  util.func public @check_matmul_results(
      %device: !hal.device, %m: i64, %k: i64, %n: i64, %transposed: i32,
      %lhs: !view, %rhs: !view, %acc: !view, %result: !view) {
    %no_batch = arith.constant 0 : i64
    util.call @python.check(%no_batch, %m, %k, %n, %lhs, %rhs, %acc, %result, %transposed)
        : (i64, i64, i64, i64, !view, !view, !view, !view, i32) -> ()
    util.return
  }

  util.func public @generate_random_matrix_3d(
      %device: !hal.device, %batch: i64, %rows: i64, %columns: i64, %type: i32, %seed: i32) -> !view {
    %matrix = util.call @python.generate(%batch, %rows, %columns, %type, %seed)
        : (i64, i64, i64, i32, i32) -> !view
    util.return %matrix : !view
  }

  util.func public @check_batch_matmul_results(
      %device: !hal.device, %batch: i64, %m: i64, %k: i64, %n: i64, %transposed: i32,
      %lhs: !view, %rhs: !view, %acc: !view, %result: !view) {
    util.call @python.check(%batch, %m, %k, %n, %lhs, %rhs, %acc, %result, %transposed)
        : (i64, i64, i64, i64, !view, !view, !view, !view, i32) -> ()
    util.return
  }
}
