"""Parquet and Arrow files. A few kilobytes of either can stand for gigabytes, so they are measured as they are read."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from mansu_core.data.reading.limits import MAX_ROWS, check_counts, check_size
from mansu_core.data.reading.tables import Table, as_record
from mansu_core.errors import InputError

BATCH_ROWS = 4096
#: For each column that holds class labels, the name of each number.
Labels = Mapping[str, list[str]]


def read_columnar(data: bytes, source: str, format: str, limit: int, rows: int | None) -> tuple[Table, Labels, int]:
    """The first `rows` or all, the names of their class labels, and their unpacked size, which is at most `limit`."""
    found: list[dict[str, Any]] = []
    size = values = 0
    labels: Labels = {}
    try:
        for batch in _parquet_batches(data, source, limit, rows) if format == "Parquet" else pa.ipc.open_stream(data):
            batch = batch.slice(0, None if rows is None else rows - len(found))
            for leaf in (leaf for column in batch.columns for leaf in _leaves(column)):
                size, values = size + _unpacked_size(leaf), values + len(leaf)
            check_size(source, size, limit)
            check_counts(source, len(found) + len(batch), values)
            labels = labels or _labels(batch.schema)
            # Or 0.1 in single precision would be read as 0.10000000149011612.
            columns = [c.cast(pa.string()) if pa.types.is_float32(c.type) else c for c in batch.columns]
            lists = zip(*(column.to_pylist() for column in columns), strict=True)
            found += [as_record(zip(batch.schema.names, cells, strict=True)) for cells in lists]
            if len(found) == rows:
                break
    except (pa.ArrowException, OSError, ValueError, OverflowError):
        # pyarrow's message can quote a cell.
        raise InputError(f"Cannot read the {format} file {source}: it is damaged, or cut short.") from None
    return Table(source, format, dict(enumerate(found, start=1))), labels, size


def _parquet_batches(data: bytes, source: str, limit: int, rows: int | None) -> Iterator[pa.RecordBatch]:
    """Repeated texts stay dictionary-encoded, so that they can be measured without being unpacked."""
    about = (plain := parquet.ParquetFile(pa.BufferReader(data))).metadata
    check_counts(source, about.num_rows if rows is None else 0)
    size = values = 0
    for number in range(about.num_row_groups if about.num_columns else 0):
        # `group.column` aborts the process if a chunk's metadata is damaged. Reading no rows raises an error instead.
        next(plain.reader.iter_batches(0, [number], use_threads=False), None)
        group = about.row_group(number)
        chunks = [(about.schema.column(n), group.column(n)) for n in range(group.num_columns)]
        # A slice of a flat column is unpacked a page at a time. One row can hold the whole of a column of lists.
        whole = [(column, chunk) for column, chunk in chunks if rows is None or column.max_repetition_level]
        size += sum(max(chunk.total_uncompressed_size, chunk.num_values * column.length) for column, chunk in whole)
        values += sum(chunk.num_values for _, chunk in whole)
        check_size(source, size, limit)
        check_counts(source, values=values)
        batch_rows = min(BATCH_ROWS, rows or MAX_ROWS)
        for column, chunk in chunks:
            if "DELTA_BYTE_ARRAY" in chunk.encodings:
                # Each value may repeat the one before it, and so be as long as all of the chunk's bytes.
                batch_rows = min(batch_rows, max(1, limit // len(chunks) // max(1, chunk.total_uncompressed_size)))
                check_size(
                    source, column.max_repetition_level * chunk.num_values * chunk.total_uncompressed_size, limit
                )
        repeated = [column.path for column, chunk in chunks if any("DICTIONARY" in each for each in chunk.encodings)]
        file = parquet.ParquetFile(pa.BufferReader(data), metadata=about, read_dictionary=repeated)
        yield from file.iter_batches(batch_rows, row_groups=[number], use_threads=False)


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if isinstance(array, pa.ExtensionArray):
        yield from _leaves(array.storage)
    elif isinstance(array, pa.StructArray):
        yield from (leaf for field in array.flatten() for leaf in _leaves(field))
    elif pa.types.is_nested(array.type) and not pa.types.is_union(array.type):
        yield from _leaves(array.values)
    else:
        yield array


def _unpacked_size(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        with suppress(pa.ArrowNotImplementedError):
            return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return int(array.nbytes)


def _labels(schema: pa.Schema) -> Labels:
    """`datasets` stores a ClassLabel as a number, and its names in the file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: list(each["names"]) for name, each in features.items() if "names" in each}
    except (TypeError, LookupError, ValueError, AttributeError, RecursionError):
        return {}
