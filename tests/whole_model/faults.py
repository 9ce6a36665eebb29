"""Builds whose compiler edits its own IR after a phase, as a faulty pass would."""

import sys

from mmacheck.toolchain import find_toolchain

CODE_GENERATION = "executable-sources"
"""The phase after which a fault affects only the code of one dispatch, as after any later."""

_SCRIPT = r"""
import os, re, subprocess, sys, tempfile
from pathlib import Path

PHASES = [
    "input", "abi", "preprocessing", "global-optimization", "dispatch-creation", "flow", "stream",
    "executable-sources", "executable-targets", "end",
]
arguments = sys.argv[1:]
source = next((each for each in arguments if re.fullmatch(r"[^-].*\.mlir", each)), None)
last = next((each.partition("=")[2] for each in arguments if "--compile-to=" in each), "end")
if source is None or last not in PHASES[PHASES.index(PHASE) :]:
    os.execv(REAL, [REAL, *arguments])
is_whole_program = "flow.executable" not in Path(source).read_text()
if WHOLE_PROGRAM_ONLY and not is_whole_program:
    os.execv(REAL, [REAL, *arguments])

with tempfile.TemporaryDirectory() as directory:
    edited = Path(directory, Path(source).name)
    options = [each for each in arguments if each.startswith("--iree") and "-dump-" not in each]
    subprocess.run([REAL, source, *options, f"--compile-to={PHASE}", "-o", edited], check=True)
    text = edited.read_text()
    start = text.find(f"@{EXECUTABLE} ") if EXECUTABLE else 0
    matches = list(re.compile(PATTERN).finditer(text, start)) if start >= 0 else []
    if matches:
        match = matches[INDEX]
        edited.write_text(text[: match.start()] + match.expand(REPLACEMENT) + text[match.end() :])
    arguments[arguments.index(source)] = str(edited)
    if last == PHASE:
        arguments = [edited, *(each for each in arguments if each.startswith("--mlir-print-op"))]
        command = [Path(REAL).with_name("iree-opt"), *arguments, "-o", sys.argv[-1]]
    else:
        command = [REAL, *arguments, f"--compile-from={PHASE}"]
    sys.exit(subprocess.run(command).returncode)
"""


def make_build_with_fault(
    directory, phase, pattern, replacement, *, index=0, executable="", whole_program_only=False
):
    """Create a build in `directory` that replaces match `index` of `pattern` after `phase`.

    With `executable`, matches are counted from its definition. A fault before code generation,
    or one with `whole_program_only`, does not affect a module of separate dispatches.
    """
    settings = {
        "REAL": str(find_toolchain().compiler),
        "PHASE": phase,
        "PATTERN": pattern,
        "REPLACEMENT": replacement,
        "INDEX": index,
        "EXECUTABLE": executable,
        "WHOLE_PROGRAM_ONLY": whole_program_only or not phase.startswith("executable-"),
    }
    lines = "".join(f"{name} = {value!r}\n" for name, value in settings.items())
    script = directory / "tools" / "iree-compile"
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(f"#!{sys.executable} -IS\n{lines}{_SCRIPT}")
    script.chmod(0o755)
    return directory
