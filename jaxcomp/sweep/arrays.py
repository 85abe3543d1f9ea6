"""Pytrees as flat, named NumPy arrays, and those as Orbax checkpoints that any machine can open."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore

from jaxcomp.errors import UsageError
from jaxcomp.sweep.store import Folder, is_whole

Arrays = dict[str, np.ndarray]


def _name(path: Any) -> str:
    return "state" + "".join(f".{jax.tree_util.keystr((key,), simple=True)}" for key in path).replace(
        "/", "_"
    )


def flatten(tree: Any) -> Arrays:
    """The leaves by name. Orbax refuses empty arrays, and `unflatten` needs only their shape."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def unflatten(arrays: Mapping[str, np.ndarray], like: Any, runs: int) -> Any:
    """The tree of `runs` runs, where `like` gives the shapes of one."""

    def leaf(path: Any, one: jax.ShapeDtypeStruct) -> np.ndarray:
        shape = (runs, *one.shape)
        found = arrays.get(_name(path)) if one.size else np.zeros(shape, one.dtype)
        if found is None or (found.shape, found.dtype) != (shape, one.dtype):
            raise UsageError(
                f"The saved '{_name(path)}' does not fit the learner as its code now stands. "
                "Go back to the code that started this sweep, or choose another folder."
            )
        return found

    return jax.tree.map_with_path(leaf, like)


class _OwnArrays(ocp.type_handlers.NumpyHandler):
    """Writes from any process. Orbax's handler takes arrays for replicas, and writes only from process 0."""

    async def serialize(
        self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        for value, info in zip(values, infos, strict=True):
            await info.await_path_creation()
            spec = {
                "driver": "zarr",
                "kvstore": {"driver": "file", "path": f"{info.parent_dir / info.name}/"},
                "metadata": {"compressor": {"id": "zstd"}, "chunks": value.shape},
                "store_data_equal_to_fill_value": True,
            }
            store = await tensorstore.open(spec, create=True, dtype=value.dtype, shape=value.shape)
            await store.write(value)
        return []


@cache
def _checkpointer() -> ocp.Checkpointer:
    # Orbax warns that plain NumPy arrays in plain Zarr need none of its sharding machinery.
    harmless = ("Skipping merge of OCDBT", "No jax.Array in TypeHandlerRegistry")
    logging.getLogger("absl").addFilter(lambda record: not any(text in str(record.msg) for text in harmless))
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handlers = ocp.type_handlers.create_type_handler_registry((np.ndarray, _OwnArrays()))
    handler = ocp.PyTreeCheckpointHandler(
        use_ocdbt=False, multiprocessing_options=alone, type_handler_registry=handlers
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def save(folder: Folder, path: Path, arrays: Arrays) -> None:
    with folder.writing(path) as temporary:
        _checkpointer().save(temporary.absolute(), arrays)


def read(path: Path) -> Arrays | None:
    """The arrays, or None if the checkpoint is damaged."""
    try:
        return _checkpointer().restore(path.absolute()) if is_whole(path) else None
    except MemoryError:
        raise
    except Exception:  # Orbax reports bad bytes as a bare Exception
        return None
