"""The most that mansu reads. Each limit is checked before the memory that it guards is used."""

from mansu_core.errors import InputError

MIB = 2**20
#: Of one file, and of all the files of a data set or folder. Both are unpacked sizes.
MAX_BYTES, MAX_DATA_SET_BYTES = 64 * MIB, 256 * MIB
#: Of a data set's Parquet or Arrow file as it is stored, of which a slice may be small enough to unpack.
MAX_DOWNLOAD = 1024 * MIB
MAX_ROWS = 1_000_000
#: Cells, list entries and fields. Each is a Python object, however few bytes it took in the file.
MAX_VALUES = 10_000_000
MAX_FILES = 100_000
#: Of lists and objects inside each other, in JSON and YAML.
MAX_DEPTH = 64
#: Of a YAML file, with its aliases written out.
MAX_YAML_BYTES = MIB


def check_size(source: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{source} unpacks to more than the limit of {limit // MIB} MiB.")


def check_counts(source: str, rows: int = 0, values: int = 0) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{source} has more than the limit of {MAX_ROWS:,} rows or lines.")
    if values > MAX_VALUES:
        raise InputError(f"{source} has more than the limit of {MAX_VALUES:,} cells or values.")
