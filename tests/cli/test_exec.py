"""`mmacheck exec`, with IREE's unmodified tools and bindings as the command."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mmacheck.model import Backend
from mmacheck.toolchain import find_toolchain
from tests.faults.harness import assert_no_survivor, start_command
from tests.runtime.processes import is_running, list_children, wait_until
from tests.sim.compiled import mutate_kernel
from tests.support import run_mmacheck

# The constant is uploaded by an initializer, and the padding takes a fill and a copy.
PROGRAM = """
func.func @main(%x: tensor<1x2xf32>) -> tensor<2x2xf32> {
  %table = arith.constant dense<[[1.0, -2.0], [0.5, 3.0]]> : tensor<2x2xf32>
  %w = util.optimization_barrier %table : tensor<2x2xf32>
  %one = arith.constant 1.0 : f32
  %c0 = arith.constant 0 : index
  %ones = flow.tensor.splat %one : tensor<2x2xf32>
  %padded = flow.tensor.update %x, %ones[%c0, %c0] : tensor<1x2xf32> -> %ones as tensor<2x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %y = linalg.matmul ins(%padded, %w : tensor<2x2xf32>, tensor<2x2xf32>)
      outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}"""
EXPECTED = "2x2xf32=[4 8][1.5 1]"
SCRIPT = """
import sys, numpy as np, iree.runtime as rt
module = rt.load_vm_flatbuffer_file(sys.argv[1], driver="hip")
print(module.main(np.float32([[2, 4]])).to_host().tolist())
"""


def compile_program(path, *flags, text=PROGRAM):
    target = "--iree-hal-target-device=hip", "--iree-rocm-target=gfx942"
    command = [find_toolchain().compiler, "-", *target, *flags, "-o", path]
    subprocess.run(command, input=text, text=True, check=True)
    return path


@pytest.fixture(scope="module")
def vmfb(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("module") / "module.vmfb")


def get_command(vmfb, *flags, tool="run_module"):
    path = getattr(find_toolchain().select_runtime(Backend.ROCM), tool)
    return [
        path,
        "--device=hip",
        f"--module={vmfb}",
        "--function=main",
        "--input=1x2xf32=2 4",
        *flags,
    ]


def is_python(pid):
    return Path(f"/proc/{pid}/exe").samefile(sys.executable)


def run_exec(*command, target="gfx942"):
    return run_mmacheck("exec", "--target", target, "--", *command)


def write_mutant(vmfb, directory, pattern, replacement):
    path = directory / "mutant.vmfb"
    path.write_bytes(mutate_kernel(vmfb.read_bytes(), lambda s: re.sub(pattern, replacement, s)))
    return path


def test_run_module_prints_its_result(vmfb):
    done = run_exec(*get_command(vmfb), target="MI300X")
    assert (done.returncode, done.stderr) == (0, "")
    assert EXPECTED in done.stdout


def test_hip_graphs_run_a_kernel(tmp_path):
    # IREE cannot record a graph on a buffer whose allocation is pending, so this allocates none.
    text = """
    func.func @main(%x: tensor<1x2xf32>, %out: !hal.buffer {iree.abi.output = 0 : index})
        -> tensor<1x2xf32> {
      %y = arith.mulf %x, %x : tensor<1x2xf32>
      return %y : tensor<1x2xf32>
    }"""
    flag = "--iree-hal-indirect-command-buffers=false"
    vmfb = compile_program(tmp_path / "direct.vmfb", flag, text=text)
    done = run_exec(*get_command(vmfb, "--input=&1x2xf32", "--hip_use_streams=false"))
    assert (done.returncode, done.stderr) == (0, "")
    assert "1x2xf32=[4 16]" in done.stdout


def test_benchmark_module_runs(vmfb):
    done = run_exec(*get_command(vmfb, "--benchmark_min_time=3x", tool="benchmark_module"))
    assert done.returncode == 0, done.stderr
    assert "BM_main" in done.stdout


def test_concurrent_python_scripts_each_get_a_device(vmfb):
    done = run_exec("sh", "-c", '"$@" & "$@"; wait', "sh", sys.executable, "-c", SCRIPT, vmfb)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("[[4.0, 8.0], [1.5, 1.0]]") == 2


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -TERM $$", 143), (":", 0)])
def test_the_exit_status_is_the_commands(script, status):
    done = run_exec("sh", "-c", script)
    assert done.returncode == status
    assert "launched no kernel" in done.stderr


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"s_waitcnt vmcnt.*\n", "s_nop 0\n", "mmacheck: hazard: missing wait"),
        ("s_endpgm", ".long 0xffffffff", "mmacheck: unsupported: not simulated"),
    ],
)
def test_a_finding_fails_a_command_that_exits_0(vmfb, tmp_path, pattern, replacement, message):
    command = get_command(write_mutant(vmfb, tmp_path, pattern, replacement))
    done = run_exec("sh", "-c", '"$@"; exit 0', "sh", *command)
    assert done.returncode == 1
    assert message in done.stderr


def test_code_for_another_chip_is_rejected(vmfb):
    done = run_exec(*get_command(vmfb), target="gfx1100")
    assert done.returncode == 1
    assert "code for gfx942 on gfx1100" in done.stderr
    assert "2x2xf32=" not in done.stdout


@pytest.mark.parametrize(
    ("target", "command", "message"),
    [("gfx1030", "true", "choose from gfx908"), ("gfx942", "./absent", "./absent: No such file")],
)
def test_a_bad_request_is_a_usage_error(target, command, message):
    done = run_exec(command, target=target)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize("victim", ["client", "simulator", "exec"])
def test_killing_one_process_ends_the_others(vmfb, tmp_path, victim):
    endless = write_mutant(vmfb, tmp_path, "s_endpgm", "s_branch -1")
    arguments = "exec", "--target=gfx942", "--", *get_command(endless)
    with start_command(*arguments, cwd=tmp_path, env={"TMPDIR": str(tmp_path)}) as process:
        assert process.stdout.readline() == "EXEC @main\n"
        client, simulator = sorted(list_children(process.pid), key=is_python)
        os.kill({"client": client, "simulator": simulator}.get(victim, process.pid), signal.SIGKILL)
        assert process.wait(60) == {"client": 137, "simulator": 1, "exec": -9}[victim]
        wait_until(lambda: not is_running(client) and not is_running(simulator))
    assert_no_survivor(tmp_path)
