"""Measure the whole-model check: planted faults found, CPU time against one compile, and memory.

Run from the repository root:

    python -m benchmarks.models faults [--count 100] [--seed 0] [MODEL...]
    python -m benchmarks.models time MODEL.onnx [--input TYPE...]
    python -m benchmarks.models memory
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from mmacheck.codegen import get_target_flags
from mmacheck.engine import Engine, select
from mmacheck.frontend.onnx_import import import_onnx
from mmacheck.model import Options, Target
from mmacheck.toolchain import find_toolchain
from tests.whole_model import models
from tests.whole_model.faults import CODE_GENERATION, make_build_with_fault

MUTATIONS = {
    r"arith\.addf": "arith.subf",
    r"arith\.mulf": "arith.addf",
    r"arith\.divf": "arith.mulf",
    r"math\.exp\b": "math.exp2",
    r"math\.tanh": "math.atan",
    r"arith\.cmpf ugt": "arith.cmpf ult",
    r"arith\.maximumf": "arith.minimumf",
    r"arith\.constant 0\.000000e\+00 : (f\d+)": r"arith.constant 0.0625 : \1",
    r"arith\.constant 1\.000000e\+00 : (f\d+)": r"arith.constant 1.0625 : \1",
}
EARLY_PHASES = ("input", "preprocessing", "global-optimization", "dispatch-creation")
SMALL_MODELS = {
    "encoder.onnx": {},
    "resnet.onnx": {"widths": (8, 8, 16), "image_size": 32},
    "decoder.mlir": {"layer_count": 2, "width": 32, "head_count": 2, "past_count": 8},
}
EXECUTABLE = re.compile(r"hal\.executable \w+ @(\S+) .*?\n  }\n", re.DOTALL)


def run_measured(command):
    """Return the CPU seconds and the peak resident MiB of `command` and its children."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, _, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def check_model(path, directory, *options):
    """Return the case's record, CPU seconds and peak MiB."""
    command = [sys.executable, "-m", "mmacheck", "run", path, "--target", "cpu", "-j", "1"]
    usage = run_measured([*command, "--no-cache", "--out", directory / "out", *options])
    return json.loads((directory / "out/results.json").read_text())["cases"][0], *usage


def build_compile_command(path, directory):
    source, toolchain = path, find_toolchain()
    if path.suffix == ".onnx":
        (source := directory / "imported.mlir").write_text(import_onnx(path, path.name))
    flags = get_target_flags(Target.parse("cpu"), toolchain.release)
    return [toolchain.compiler, source, *flags, "--mlir-disable-threading"]


@cache
def compile_to_phase(path, directory, phase):
    command = [*build_compile_command(path, directory), f"--compile-to={phase}"]
    return subprocess.check_output(command, text=True)


def choose_fault(path, directory, phase, generator):
    """Return the arguments of `make_build_with_fault` for a random site in the IR after `phase`."""
    text, executable = compile_to_phase(path, directory, phase), ""
    if phase == CODE_GENERATION:
        matches = [m for m in EXECUTABLE.finditer(text) if re.search("|".join(MUTATIONS), m[0])]
        text, executable = generator.choice(matches).group(0, 1)
    pattern = generator.choice([each for each in MUTATIONS if re.search(each, text)])
    index = generator.randrange(len(re.findall(pattern, text)))
    return pattern, index, executable


def measure_faults(paths, directory, count, seed):
    """One engine serves all faults, and the build's compiler script is rewritten for each."""
    generator, tally, build = random.Random(seed), Counter(), directory / "build"
    toolchain = find_toolchain(str(make_build_with_fault(build, CODE_GENERATION, "(?!)", "")))
    cases = {path: select([str(path)], targets=["cpu"]).cases for path in paths}
    with Engine(toolchain, Options(jobs=1, use_cache=False)) as engine:
        for path in paths:
            (result,) = engine.run(cases[path])
            print("without a fault:", result.status, path.name, result.outcome.message, flush=True)
        for number in range(count):
            path = generator.choice(paths)
            phase = CODE_GENERATION if number % 3 else generator.choice(EARLY_PHASES)
            pattern, index, executable = choose_fault(path, directory, phase, generator)
            fault = {"index": index, "executable": executable}
            make_build_with_fault(build, phase, pattern, MUTATIONS[pattern], **fault)
            (result,) = engine.run(cases[path])
            tally[verdict := classify_outcome(result.outcome, phase, executable)] += 1
            message = result.outcome.message[:200]
            print(verdict, path.name, phase, executable, pattern, index, message, flush=True)
    print(dict(tally))


def classify_outcome(outcome, phase, executable):
    """Return "located" if `outcome` names only the faulty `executable`, or else `phase`."""
    if outcome.status != "mismatch":
        return str(outcome.status)
    wrong = [each.name for each in outcome.dispatches if each.status == "mismatch"]
    if executable:
        is_located = wrong and all(name.startswith(f"{executable}_") for name in wrong)
    else:
        is_located = outcome.phase == phase
    return "located" if is_located else "not located"


def measure_time(path, directory, inputs):
    command = [*build_compile_command(path, directory), "-o", directory / "model.vmfb"]
    compile_seconds, _ = run_measured(command)
    case, seconds, _ = check_model(path, directory, *(f"--input={each}" for each in inputs))
    print(f"{case['status']}: {seconds:.1f} s, {seconds / compile_seconds:.1f} times one compile")


def measure_memory(directory):
    """The activations are large and the weights small, so retained tensors would dominate."""
    for layer_count in (12, 120):
        path = models.save_perceptron(directory / "model.onnx", layer_count, width=16, rows=32768)
        case, _, peak = check_model(path, directory)
        print(f"{layer_count} layers: {case['status']}, {peak} MiB in the largest process")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=("faults", "time", "memory"))
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--input", action="append", default=[])
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if options.measurement == "time":
            measure_time(options.models[0], directory, options.input)
        elif options.measurement == "memory":
            measure_memory(directory)
        else:
            paths = options.models or [
                models.save_named_model(directory / name, **sizes)
                for name, sizes in SMALL_MODELS.items()
            ]
            measure_faults(paths, directory, options.count, options.seed)


if __name__ == "__main__":
    main()
