"""Build a fused CPU kernel for this processor."""

import os
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxcomp.kernels import build

FLAGS = (
    "-std=c++2a",
    "-O2",
    "-shared",
    "-fPIC",
    "-pthread",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-strict-aliasing",
)
NATIVE = "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native"


def library(source: str, constants: Mapping[str, float], target: Sequence[str] = (NATIVE,)) -> Path:
    """A kernel's source compiled with `constants`, for the processor that the flags in `target` describe."""
    compiler = build.find_compiler("CXX", "g++", "clang++", "c++")
    # The predefined macros name the compiler's version and every instruction set that it will use.
    macros = build.run(*compiler, *target, "-dM", "-E", "-x", "c++", os.devnull)
    fingerprint = repr((sorted(macros.splitlines()), platform.libc_ver()))
    command = [*compiler, *FLAGS, *build.own_runtime(compiler), *target, *build.defines(constants)]
    return build.build(build.SOURCES / source, command, fingerprint)
