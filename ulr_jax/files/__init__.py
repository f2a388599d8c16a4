"""Reading and writing data files. A bad file raises a `FileError` that names the place."""

from ulr_jax.files.errors import FileError
from ulr_jax.files.formats import format_of
from ulr_jax.files.matrices import Libsvm, read_libsvm, read_matrix_market
from ulr_jax.files.row_groups import parquet_blocks
from ulr_jax.files.tables import read_table
from ulr_jax.files.writing import write_table

__all__ = [
    "FileError",
    "Libsvm",
    "format_of",
    "parquet_blocks",
    "read_libsvm",
    "read_matrix_market",
    "read_table",
    "write_table",
]
