"""A Parquet file as a source of row blocks, for `fit_blocks`."""

from collections.abc import Iterator, Sequence
from typing import Any

from ulr_jax.atomic import AnyPath
from ulr_jax.files.errors import blaming
from ulr_jax.files.formats import table_format


def parquet_blocks(
    path: AnyPath, label: str, *, features: Sequence[str] | None = None, weights: str | None = None
) -> Any:
    """A function that yields the file's rows anew, a bounded block at a time.

    Args:
        path: The file.
        label: The column of numeric labels.
        features: The numeric columns to use; by default all the others, an index aside.
        weights: A column of counts.
    """
    from ulr_jax.streaming.blocks import BLOCK_CELLS  # Reading other files does not load JAX.

    with blaming(path):
        table_format(path, "parquet")
        from pyarrow import parquet

        with open(path, "rb") as stream:
            schema = parquet.read_schema(stream)
        roles = [label] if weights is None else [label, weights]
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        others = [name for name in schema.names if name not in roles and name not in index]
        names = others if features is None else list(features)
        if missing := [name for name in (*names, *roles) if name not in schema.names]:
            raise ValueError(f"there is no column {missing[0]!r}")
        if label in names:
            raise ValueError(f"the label {label!r} cannot be a feature too")

    def blocks() -> Iterator[tuple[Any, ...]]:
        with blaming(path), open(path, "rb") as stream:
            file = parquet.ParquetFile(stream, pre_buffer=False, buffer_size=2**16)
            for batch in file.iter_batches(
                max(1, BLOCK_CELLS // len(schema)), columns=names + roles
            ):
                table = batch.to_pandas(ignore_metadata=True)
                yield table[names], *(table[role] for role in roles)

    return blocks
