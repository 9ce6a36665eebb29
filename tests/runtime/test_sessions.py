"""Every kind of argument and result, through the bindings and through `iree-run-module`."""

import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

from mmacheck.model import Backend, Buffer, Program
from mmacheck.releases import PUBLISHED
from mmacheck.runtime.jobs import DeviceConfig, NativeRuntime
from mmacheck.runtime.session import Call, CallFailed
from mmacheck.runtime.sessions import open_session
from mmacheck.sim.settings import LaunchSettings
from mmacheck.toolchain import find_toolchain, get_installed_linker

# 3.3.0 and earlier misread an f64 that follows an f32.
SCALARS = {
    "f64": np.float64(1 / 3),
    "i8": np.int8(-3),
    "i32": np.int32(-(2**31)),
    "i64": np.int64(-(2**63) + 1),
    "index": np.int64(2**31 - 1),
    "f32": np.float32(1e-40),
}
TYPES = ", ".join(SCALARS)
MODULE = f"""
module @named {{
  util.global private @weight = #stream.parameter.named<"model"::"weight"> : tensor<4xf32>
  func.func @scalars({", ".join(f"%{name}: {name}" for name in SCALARS)}) -> ({TYPES}) {{
    return {", ".join(f"%{name}" for name in SCALARS)} : {TYPES}
  }}
  func.func @"add.weight$1"(%x: tensor<4xf32>) -> tensor<4xf32> {{
    %weight = util.global.load @weight : tensor<4xf32>
    %sum = arith.addf %x, %weight : tensor<4xf32>
    return %sum : tensor<4xf32>
  }}
  func.func @swap(%x: tensor<?x2xf32>, %y: tensor<f32>) -> (tensor<f32>, tensor<?x2xf32>) {{
    return %y, %x : tensor<f32>, tensor<?x2xf32>
  }}
  func.func @negate(%x: tensor<4xf32>, %out: tensor<4xf32> {{iree.abi.output = 0 : index}})
      -> tensor<4xf32> {{
    %y = arith.negf %x : tensor<4xf32>
    return %y : tensor<4xf32>
  }}
}}"""
FLAGS = [
    "--iree-hal-target-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-vm-target-extension-f64",
]
VECTOR = Buffer("x", "f32", 32, (4,))
VALUES = np.float32([1, 2, 3, 4])


@pytest.fixture(
    scope="module",
    params=[
        "bindings",
        "iree-run-module",
        *(pytest.param(release.name, marks=pytest.mark.slow) for release in PUBLISHED[::4]),
    ],
)
def run_calls(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("a directory")
    toolchain = find_toolchain(request.param if request.param[0].isdigit() else None)
    command = [toolchain.compiler, "-", *FLAGS, "-o", directory / "module.vmfb"]
    subprocess.run(command, input=MODULE, text=True, check=True)
    save_file({"weight": 10 * VALUES}, directory / "weights.safetensors")
    parameters = (("model", str(directory / "weights.safetensors")),)
    run_module = toolchain.select_runtime(Backend.CPU).run_module
    native = NativeRuntime(run_module, toolchain.compiler, directory)
    runtime = None if request.param == "bindings" else native
    config = DeviceConfig(Backend.CPU, "local-sync", get_installed_linker(), runtime=runtime)

    def run(entry, results, *calls, **fields):
        """Each of `calls` is a list of (buffer, array) pairs."""
        batch = [
            Call(
                Program("", entry, [b for b, _ in pairs], results, parameters=parameters, **fields),
                [np.atleast_1d(array).reshape(-1).view(np.uint8) for _, array in pairs],
            )
            for pairs in calls
        ]
        options = LaunchSettings("", lambda *_: True)
        return open_session(config).run_calls(directory / "module.vmfb", batch, options)

    return run


def get_outputs(result):
    return [(data.view(np.float32).tolist(), shape) for data, shape in result.outputs]


def test_scalars_keep_their_bits(run_calls):
    pairs = [(Buffer("", name, 8 * x.nbytes, (), is_scalar=True), x) for name, x in SCALARS.items()]
    (result,) = run_calls("scalars", [buffer for buffer, _ in pairs], pairs)
    assert [data.tobytes() for data, _ in result.outputs] == [x.tobytes() for _, x in pairs]


def test_parameters_are_loaded(run_calls):
    (result,) = run_calls("add.weight$1", [VECTOR], [(VECTOR, VALUES)])
    assert get_outputs(result) == [([11, 22, 33, 44], (4,))]
    assert result.modified_arguments == {}


def test_each_call_of_a_batch_has_its_own_shapes(run_calls):
    scalar = Buffer("y", "f32", 32, ())
    calls = [
        [(Buffer("x", "f32", 32, (rows, 2)), VALUES[: 2 * rows]), (scalar, np.float32(rows))]
        for rows in (2, 1)
    ]
    results = run_calls("swap", [scalar, Buffer("x", "f32", 32, (None, 2))], *calls)
    assert list(map(get_outputs, results)) == [
        [([2], ()), ([1, 2, 3, 4], (2, 2))],
        [([1], ()), ([1, 2], (1, 2))],
    ]


def test_a_written_argument_is_a_result_or_else_is_reported(run_calls):
    call = [(VECTOR, VALUES), (VECTOR, np.float32([-1, -2, 0, 0]))]
    (declared,) = run_calls("negate", [VECTOR] * 2, call, written_arguments=(1,))
    assert get_outputs(declared) == [([-1, -2, -3, -4], (4,))] * 2
    assert declared.modified_arguments == {}
    (undeclared,) = run_calls("negate", [VECTOR], call)
    assert undeclared.modified_arguments == {1: 10}


def test_a_missing_function_fails_the_call(run_calls):
    with pytest.raises(CallFailed, match=r"absent|name not found"):
        run_calls("absent", [VECTOR], [(VECTOR, VALUES)])
