"""XLA's options. A program in which little time is spent is compiled in haste, in a third of the time."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

# jaxlib 0.10.2 hands large sums to YNNPACK, which gets some wrong (jax-ml/jax#39103). Its products are right.
RIGHT_SUMS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
HASTE: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_parallel_codegen_split_count": 1}
if jax.__version_info__ < (0, 11):  # later ones lack the older emitters
    HASTE["xla_cpu_use_fusion_emitters"] = False


class Thorough(functools.partial):
    """A kernel that leaves much of an update to XLA, so that haste would slow it."""


def options(hasty: bool) -> dict[str, Any]:
    """Haste gives way to the user's `XLA_FLAGS`."""
    flags = os.environ.get("XLA_FLAGS", "")
    return RIGHT_SUMS | {name: value for name, value in HASTE.items() if hasty and name not in flags}


def hasty_jit(function: Callable[..., Any], **keywords: Any) -> Any:
    """`jax.jit`, for a short program that no other one calls."""
    return jax.jit(function, compiler_options=options(hasty=True), **keywords)
