"""Build the fused CUDA kernel for a card."""

import platform
from collections.abc import Mapping
from pathlib import Path

from jaxcomp.errors import KernelUnavailable
from jaxcomp.kernels import build

SOURCE = build.SOURCES / "lookup" / "cuda" / "lstm.cu"
FLAGS = "-std=c++17", "-O3", "--use_fast_math"
# The shared memory that one block may have, by compute capability. Newer cards all have at least 99 KiB.
SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
LIMITS = {"HIDDEN": 128, "SIGMOID": 64, "INPUTS": 48, "OUTPUTS": 16, "LENGTH": 128}


def compiler() -> list[str]:
    return build.find_compiler("NVCC", "nvcc", "/usr/local/cuda/bin/nvcc")


def defines(constants: Mapping[str, float], capability: int) -> list[str]:
    """The kernel's constants for a card, where 90 means compute capability 9.0."""
    if capability < min(SHARED_KIB):
        raise KernelUnavailable("the CUDA kernel needs compute capability 7.0 or more")
    for name, limit in LIMITS.items():
        if constants[name] > limit:
            raise KernelUnavailable(f"the CUDA kernel's {name.lower()} size is at most {limit}")
    return build.defines({**constants, "SHARED_BYTES": 1024 * SHARED_KIB.get(capability, 99)})


def command(constants: Mapping[str, float], capability: int) -> list[str]:
    """nvcc with all the flags that decide the device's code."""
    chosen = defines(constants, capability)
    return [*compiler(), *FLAGS, f"-gencode=arch=compute_{capability},code=sm_{capability}", *chosen]


def library(constants: Mapping[str, float], capability: int) -> Path:
    linked = [*command(constants, capability), "-shared", "-Xcompiler=-fPIC"]
    fingerprint = build.run(*compiler(), "--version"), platform.machine(), platform.libc_ver()
    return build.build(SOURCE, linked, repr(fingerprint))
