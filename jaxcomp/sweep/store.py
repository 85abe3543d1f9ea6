"""A sweep's folder: its layout, and writes that either happen whole or not at all."""

import errno
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxcomp.errors import SweepError, UsageError
from jaxcomp.sweep.plan import Plan, Span, union

FORMAT = 1
KINDS = ("results", "curves", "weights", "checkpoints", "claims", "locks", "seeds", "provenance", "tmp")
_ENDINGS = {"results": r"\.parquet", "curves": r"\.parquet", "checkpoints": r"@\d+", "tmp": ".*"}
_SIZES = "sizes.json"
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Folder:
    """The files of one sweep. A span of runs is done once its table stands in `results`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest = self.path / "sweep.json"

    def plan(self) -> Plan:
        try:
            stored = json.loads(self.manifest.read_text("utf-8"))
            version = stored.pop("format")
            if version <= FORMAT:
                return Plan(**stored)
        except (FileNotFoundError, NotADirectoryError):
            inner = sorted(path.parent for path in self.path.glob("*/sweep.json"))
            fix = (
                f"one of the sweeps in it, such as {inner[0]}"
                if inner
                else "the folder that was passed to --out"
            )
            raise UsageError(f"{self.path} holds no sweep of its own. Give {fix}.") from None
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise UsageError(f"Cannot read {self.manifest} ({error}). Restore it from a copy.") from None
        raise UsageError(
            f"{self.path} has format version {version}, and this jaxcomp reads up to version {FORMAT}. "
            "Upgrade jaxcomp to open it."
        )

    def is_new(self) -> bool:
        """Whether there is no sweep here yet. Refuses a folder in which one could not safely start."""
        existing = next(
            path for path in (self.path.absolute(), *self.path.absolute().parents) if os.path.lexists(path)
        )
        if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            why = "is not writable" if existing.is_dir() else "is not a folder"
            raise UsageError(f"Cannot write to {self.path}: {existing} {why}. Choose another folder.")
        # Looked at before the manifest, which another shard may write in between.
        used = [kind for kind in KINDS[:4] if any((self.path / kind).glob("*"))]
        if self.manifest.exists():
            return False
        if used:
            raise UsageError(
                f"{self.path} has a '{used[0]}' folder but no sweep.json. Choose another folder."
            )
        return True

    def make(self) -> None:
        try:
            for kind in KINDS:
                (self.path / kind).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another folder."
            ) from None

    def write_plan(self, plan: Plan) -> None:
        self.write_text(self.manifest, json.dumps({"format": FORMAT, **asdict(plan)}, indent=2))

    def request(self, seeds: range) -> None:
        # One file for each range, so that concurrent commands need not agree on anything.
        self.write_text(self.path / "seeds" / f"{seeds.start}-{seeds.stop}", "")

    def requested(self, plan: Plan) -> list[Span]:
        ranges = (range(*map(int, path.name.split("-"))) for path in self.path.glob("seeds/[0-9]*-*[0-9]"))
        return union(span for seeds in ranges for span in plan.spans(seeds))

    def record(self, provenance: Mapping[str, Any]) -> str:
        """Keep a note of what computes the next tables, and return the name by which they cite it."""
        text = json.dumps(provenance, indent=2)
        name = hashlib.sha256(text.encode()).hexdigest()[:12]
        if not (path := self.path / "provenance" / f"{name}.json").exists():
            self.write_text(path, text)
        return name

    def entries(self, kind: str, within: Span | None = None) -> list[tuple[Span, Path]]:
        """The files of one kind, or only those that overlap a span."""
        folder = self.path / kind
        names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 (thousands of names, often)
        # Only exact names count, so that a stray copy of a table cannot give its runs twice.
        exact = re.compile(r"g\d+-\d+-\d+" + _ENDINGS.get(kind, ""))
        found = sorted((span, name) for name in names if exact.fullmatch(name) and (span := Span.parse(name)))
        return [(span, folder / name) for span, name in found if within is None or span.overlaps(within)]

    def spans(self, kind: str) -> list[Span]:
        return [span for span, _ in self.entries(kind)]

    def table(self, kind: str, span: Span) -> Path:
        return self.path / kind / f"{span.name}.parquet"

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary name, and rename it to `path` on success."""
        temporary = self._temporary(path)
        try:
            yield temporary
            if temporary.is_dir():
                sizes = {
                    str(p.relative_to(temporary)): p.stat().st_size
                    for p in temporary.rglob("*")
                    if p.is_file()
                }
                (temporary / _SIZES).write_text(json.dumps(sizes))
            else:
                with temporary.open("rb") as file:
                    os.fsync(file.fileno())
            temporary.replace(path)
        except Exception as error:
            for leftover in temporary.parent.glob(f"{temporary.name}*"):
                _delete(leftover)
            # Orbax and Arrow wrap the system's error in their own, and only its text survives.
            if cause := next((os.strerror(code) for code in _FULL if os.strerror(code) in str(error)), None):
                raise SweepError(
                    f"Cannot write {path}: {cause}. Free some space, then run the same command to resume."
                ) from error
            raise

    def write_text(self, path: Path, text: str) -> None:
        with self.writing(path) as temporary:
            temporary.write_text(text, "utf-8")

    def write_table(self, kind: str, span: Span, frame: pd.DataFrame, provenance: str) -> None:
        table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata(
            {"provenance": provenance}
        )
        with self.writing(self.table(kind, span)) as temporary:
            pq.write_table(table, temporary, write_page_checksum=True)

    def remove(self, path: Path) -> None:
        """Delete by way of a rename, so that no reader ever finds half a checkpoint."""
        with suppress(FileNotFoundError):
            _delete(path.replace(self._temporary(path)))

    def set_aside(self, path: Path) -> None:
        """Move a damaged file out of the sweep, keeping it for its owner to look at."""
        (self.path / "damaged").mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            path.replace(self.path / "damaged" / f"{path.parent.name}-{self._temporary(path).name}")

    def _temporary(self, path: Path) -> Path:
        # It begins with the span's name, so whoever next claims those runs can clear it away.
        return self.path / "tmp" / f"{path.name[:60]}.{uuid.uuid4().hex[:8]}"


def read_table(path: Path) -> pa.Table | None:
    """The table, or None if it is damaged or gone."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read(use_threads=False)
    except PermissionError as error:
        raise UsageError(f"Cannot read {path}: permission denied. Ask its owner for access.") from error
    except (OSError, pa.ArrowException):
        return None


def is_whole(path: Path) -> bool:
    """Whether a table reads, or an Orbax folder still has every file at its written size."""
    if path.suffix == ".parquet":
        return read_table(path) is not None
    try:
        sizes = json.loads((path / _SIZES).read_text())
        return all((path / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
