"""Parquet tables, from one file or from all the files below a folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rackgym.sim.core.errors import UserError
from rackgym.sim.io.inputs import note_input, read_free_text
from rackgym.sim.io.notes import count_notes
from rackgym.sim.io.tables import Table, parse_table

MAX_VALUES = 200_000_000
_SUFFIXES = (".parquet", ".pq")


def is_parquet(path: Path) -> bool:
    """By its name. A folder counts as one table."""
    return path.suffix.lower() in _SUFFIXES or path.is_dir()


@dataclass(frozen=True)
class ParquetFiles:
    """Files that are one table together."""

    path: Path
    schemas: dict[Path, pa.Schema]

    @classmethod
    def open(cls, path: Path) -> "ParquetFiles":
        """Refuses a huge table from its footers, before any of it is unpacked."""
        below = (file for file in path.rglob("[!._]*") if file.suffix.lower() in _SUFFIXES)
        files = sorted(filter(Path.is_file, below)) if path.is_dir() else [path]
        if not files:
            raise UserError(f"{path} is a folder with no .parquet file")
        schemas, num_values = {}, 0
        for file in files:
            with readable(file):
                note_input(file)
                schemas[file], footer = pq.read_schema(file), pq.read_metadata(file)
            groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
            sizes = (
                sum(group.column(column).num_values for group in groups)
                for column in range(footer.num_columns)
            )
            num_values += max(sizes, default=0)
        if num_values > MAX_VALUES:
            raise UserError(f"{path} has more than the limit of {MAX_VALUES:,} samples")
        return cls(path, schemas)

    def __contains__(self, column: str) -> bool:
        return any(column in schema.names for schema in self.schemas.values())

    def column(self, name: str, kind: pa.DataType) -> pa.ChunkedArray:
        """Null in the rows of a file that lacks it."""
        chunks = []
        for file, schema in self.schemas.items():
            with readable(file), pq.ParquetFile(file) as opened:
                if name in schema.names:
                    chunks += opened.read([name])[name].cast(kind, safe=False).chunks
                else:
                    chunks.append(pa.nulls(opened.metadata.num_rows, kind))
        return pa.chunked_array(chunks, kind)

    def table(self, required: Sequence[str], optional: Sequence[str]) -> Table:
        """Columns as text, so that they get the checks of any other table."""
        for file, schema in self.schemas.items():
            if missing := [name for name in required if name not in schema.names]:
                raise UserError(f"{file} has no column {', '.join(missing)}")
        names = filter(self.__contains__, (*required, *optional))
        cells = pa.table(
            {name: self.column(name, pa.large_string()).fill_null("") for name in names}
        )
        if not len(cells):
            raise UserError(f"{self.path} has no rows")
        notes = count_notes({"Read the folder's {} files.": self.path.is_dir() * len(self.schemas)})
        numbered = cells.to_pandas().set_axis(range(1, len(cells) + 1))
        return Table(self.path, numbered, notes=notes, row_noun="row")


def read_any_table(
    path: Path, required: Sequence[str], optional: Sequence[str], ids: Sequence[str] = ()
) -> Table:
    """Columns of a text or Parquet table."""
    if is_parquet(path):
        return ParquetFiles.open(path).table(required, optional)
    return parse_table(path, read_free_text(path), required, optional, ids)


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turns Arrow's errors into one line that names the file."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"cannot read {path}: {str(error).splitlines()[0]}") from None
