"""Check that the sweep's memory stays flat and its time linear, from 5,000 to 50,000 runs."""

import os
import subprocess
import sys
import tempfile
import time

SHORT = ["--set", "atomic_episodes=20", "--set", "mixed_episodes=20"]


def measure(*args: str) -> tuple[float, float]:
    """Seconds and peak GiB of one command."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "jaxcomp", *args], stdout=subprocess.DEVNULL)
    _, code, usage = os.wait4(process.pid, 0)
    assert code == 0, args
    return time.perf_counter() - began, usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        # The first only fills the caches, so that the second's time is not flattered by compiling.
        _, small, large = (
            measure("run", "lookup-search", "--seeds", str(seeds), "--out", f"{root}/{seeds}", *SHORT)
            for seeds in (256, 5000, 50_000)
        )
        figures = [
            ("peak GiB of 50,000 runs", large[1], 2),
            (f"times the memory of 5,000 ({small[1]:.2f} GiB)", large[1] / small[1], 1.3),
            (f"times the time of 5,000 ({small[0]:.0f} s)", large[0] / small[0], 11),
            ("seconds for `results`", measure("results", f"{root}/50000")[0], 5),
            ("seconds for `status`", measure("status", f"{root}/50000")[0], 5),
        ]
    for label, value, limit in figures:
        print(f"{value:6.2f} {label}; the limit is {limit}")
    sys.exit(any(value > limit for _, value, limit in figures))


if __name__ == "__main__":
    main()
