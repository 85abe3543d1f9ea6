"""A user's own modules beside an experiment file: finding classes in them, and noticing edits."""

import hashlib
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax

from jaxcomp.errors import UsageError, unknown
from jaxcomp.registry import NAMES
from jaxcomp.sweep.progress import say_once


def find(role: str, name: str) -> Any:
    """What a short name from the registry, or "module:Class", stands for."""
    if ":" not in name and name not in NAMES:
        raise UsageError(f"{unknown(role, name, NAMES)} Name one of your own as 'module:Class'.")
    if name in NAMES and jax.config.values["jax_enable_x64"]:
        raise UsageError(f"The {role} '{name}' computes in 32 bits. Turn JAX_ENABLE_X64 off for it.")
    try:
        return pkgutil.resolve_name(NAMES.get(name, name))
    except Exception as error:
        cause = "".join(traceback.format_exception_only(error)).strip().rstrip(".")
        where = " Its module must be installed or lie beside the experiment file."
        raise UsageError(
            f"Cannot load the {role} '{name}': {cause}.{where * isinstance(error, ImportError)}"
        ) from error


class Modules:
    """Those in the folder `source` that an experiment names. `digests` identifies their code as imported."""

    def __init__(self, source: str | None) -> None:
        self.source = source
        self.digests: dict[str, str] = {}
        if source and source not in sys.path:
            sys.path.append(source)  # last, so that a user's files cannot break other imports

    def note(self, name: str) -> None:
        """Take in any text of an experiment, in case it is "module:Class"."""
        module = name.partition(":")[0]
        if not (self.source and ":" in name and (file := Path(self.source) / f"{module}.py").is_file()):
            return
        importlib.invalidate_caches()
        origin = str(getattr(importlib.util.find_spec(module), "origin", file))
        if Path(origin).resolve() != file.resolve():
            raise UsageError(
                f"{file} is hidden by another module named '{module}' ({origin}). "
                "Rename your file, or start a new Python process."
            )
        now = hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
        with suppress(Exception):  # whoever needs the class explains a failed import
            # A module gets a new spec when it is reloaded, so the spec can remember what was imported.
            self.digests[module] = vars(importlib.import_module(module).__spec__).setdefault("digest", now)
        if self.digests.get(module, now) != now:
            say_once(
                f"Warning: {file} has changed, and Python still runs the old code. Reload it or restart."
            )

    def compare(self, stored: Mapping[str, str], folder: Path) -> None:
        """Only a warning, since an edit may well leave the results as they were."""
        for module, digest in self.digests.items():
            if stored.get(module, digest) != digest:
                say_once(f"Warning: {module}.py has changed since the sweep in {folder} began.")
