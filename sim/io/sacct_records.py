"""The grammar of `sacct -P`: bars between fields, and nothing quoted or escaped.

So a job's name may hold bars and line breaks, and only the fields of known form tell where it ends.
The patterns run in Arrow's RE2, which takes linear time on any text.
"""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.notes import count_notes, undecodable
from rackgym.sim.io.tables import REPEATED_HEADERS, Header, Table, column_name

_DATE = r"\d{4}-\d\d-\d\d[T ][\d:.]+(?:Z|[+-][\d:]+)?"
_LENGTH = r"(?:\d+-)?(?:\d+:)?\d+:\d\d(?:\.\d+)?"
_COUNT = r"\d+(?:\.\d+)?[KMGTP]?"
_NO_LIMIT = "UNLIMITED|Partition_Limit|INVALID|"
_FORMS = {
    **dict.fromkeys(("jobid", "jobidraw"), r"\d+(?:[_+.][^|\n]*)?"),
    **dict.fromkeys(("submit", "eligible", "start", "end"), rf"{_DATE}|\d{{9,10}}|Unknown|None"),
    **dict.fromkeys(("nnodes", "allocnodes", "elapsedraw"), _COUNT),
    **dict.fromkeys(("ncpus", "alloccpus", "priority", "consumedenergyraw"), f"{_COUNT}|"),
    **dict.fromkeys(("alloctres", "reqtres"), r"[^|\n=]+=[^|\n]+|"),
    "elapsed": f"{_LENGTH}|INVALID",
    "timelimit": f"{_LENGTH}|{_NO_LIMIT}",
    "timelimitraw": f"{_COUNT}|{_NO_LIMIT}",
    "state": r"[A-Z_]{6,}(?: by \d+)?\+?",
    "exitcode": r"\d+:\d+|",
}
_FREE_TEXT = (
    *("jobname", "comment", "admincomment", "systemcomment", "submitline", "workdir", "extra"),
    *("constraints", "stdin", "stdout", "stderr", "container", "wckey", "licenses"),
    *("reservation", "user", "group", "account"),
)
_HAS_A_TIME = rf"\| *(?:{_DATE}|{_LENGTH}) *(?:\||$)|^(?:{_DATE}|{_LENGTH}) *\|"


def parse_records(path: Path, text: str, header: Header, columns: Sequence[str]) -> Table:
    """Those of the `columns` that the `header` has, for each record below it."""
    names, below = header.names, text.replace("\0", "").split("\n")[header.line :]
    lines = pd.Series(below, range(header.line + 1, header.line + 1 + len(below)), dtype=object)
    is_whole = _matches(lines, f"^{_record(names)}$")
    is_header = _repeated_headers(path, lines[~is_whole], names)
    records, rest = lines[is_whole], lines[~is_whole][~is_header]
    records, rest = _joined(records, rest, rest, names)
    # A name's last line can pass for a record. A damaged record, which has a time, is no name.
    wordy = rest[~_matches(rest, _HAS_A_TIME)]
    following = records[records.index.isin(wordy.index + 1)]
    records, rest = _joined(records, rest, pd.concat([wordy, following]).sort_index(), names)
    if names[-1] in _FREE_TEXT:
        records, rest = _with_last_lines(records, rest)
    rest = rest[~_matches(rest, r"^[\s|]*$")]
    odd = _as_they_stand(rest, names)
    records = pd.concat([records, odd]).sort_index()
    if records.empty:
        raise UserError(f"{path} has no whole record below its header")
    is_plain = np.array([record.count("|") == len(names) - 1 for record in records])
    parts = [_split(records[is_plain], names, columns), _parsed(records[~is_plain], names, columns)]
    cells = pd.concat(parts).sort_index().apply(lambda column: column.str.strip())
    damaged = rest.index.difference(odd.index)
    notes = {
        REPEATED_HEADERS: is_header,
        "{} records have bars or line breaks in their free text.": ~is_plain
        | _matches(records, r"\n"),
        f"Dropped {{}} lines: they are no whole record (first line {damaged.min()}).": len(damaged),
    }
    return Table(path, cells, "|", (*undecodable(text), *count_notes(notes)))


def _record(names: Sequence[str], captured: Sequence[str] = ()) -> str:
    """Free text ends as early as it can. Where fields are `captured`, the name takes the rest."""

    def field(name: str) -> str:
        if name in _FREE_TEXT:
            form = "(?s:.*)" if captured and name == "jobname" else "(?s:.*?)"
        else:
            form = f" *(?i:{_FORMS[name]}) *" if name in _FORMS else r"[^|\n]*" if name else " *"
        return f"(?P<{name}>{form})" if name in captured else form

    return r"\|".join(map(field, names))


def _arrow(texts: Sequence[str] | pd.Series) -> pa.Array:
    return pa.array(texts, pa.large_string())


def _matches(texts: pd.Series, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(_arrow(texts), pattern), dtype=bool)


def _repeated_headers(path: Path, lines: pd.Series, names: Sequence[str]) -> Array:
    """Which lines begin a further export. It must have the same columns."""
    is_header = np.zeros(len(lines), bool)
    for at in np.flatnonzero(_matches(lines, r"(?i)nnodes|allocnodes|alloctres")):
        found = column_name(lines.iloc[at].lstrip("\ufeff")).replace("_", "").split("|")
        is_header[at] = found == names
        if not is_header[at] and len(_FORMS.keys() & set(found)) > 2:
            raise UserError(
                f"{path}, line {lines.index[at]}: an export with other columns begins; "
                "give every export the same -o"
            )
    return is_header


def _runs(lines: pd.Series) -> list[tuple[int, str]]:
    """Each stretch of consecutive lines: its first line's number, and its text."""
    stretches = groupby(enumerate(lines.items()), lambda each: each[1][0] - each[0])
    runs = ([line for _, line in stretch] for _, stretch in stretches)
    return [(run[0][0], "\n".join(text for _, text in run)) for run in runs]


def _joined(
    records: pd.Series, rest: pd.Series, searched: pd.Series, names: Sequence[str]
) -> tuple[pd.Series, pd.Series]:
    """The records and the other lines, once those that span `searched` lines are put together."""
    runs = _runs(searched)
    texts = _arrow([text for _, text in runs])
    marked = pc.replace_substring_regex(texts, f"(?m)^{_record(names)}$", "\0\\0\0").to_pylist()
    found, used = {}, list[int]()
    for (line, _), text in zip(runs, marked, strict=True):
        for place, part in enumerate(text.split("\0")):
            if place % 2:
                found[line] = part
                used += range(line, line + part.count("\n") + 1)
            line += part.count("\n")
    joined = pd.Series(list(found.values()), pd.Index(found, dtype=int), dtype=object)
    records = pd.concat([records[~records.index.isin(used)], joined]).sort_index()
    return records, rest[~rest.index.isin(used)]


def _with_last_lines(records: pd.Series, rest: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Where free text comes last, what follows a record without being one is more of it."""
    ends = {line + text.count("\n") + 1: line for line, text in records.items()}
    longer, used = {}, list[int]()
    for line, text in _runs(rest[~_matches(rest, _HAS_A_TIME)]):
        if line in ends and text.strip():
            longer[ends[line]] = f"{records[ends[line]]}\n{text}"
            used += range(line, line + text.count("\n") + 1)
    records = records.copy()
    records.loc[list(longer)] = list(longer.values())
    return records, rest[~rest.index.isin(used)]


def _as_they_stand(lines: pd.Series, names: Sequence[str]) -> pd.Series:
    """Lines with the right number of fields, whose odd cells later checks can name."""
    bars = len(names) - 1
    trimmed = lines.str.rstrip("| ")
    padded = trimmed.map(lambda line: line + "|" * (bars - line.count("|"))).astype(object)
    is_full = (lines.str.count(r"\|") >= bars) & (trimmed.str.count(r"\|") <= bars)
    return padded[is_full | _matches(padded, f"^{_record(names)}$")]


def _split(records: pd.Series, names: Sequence[str], columns: Sequence[str]) -> pd.DataFrame:
    fields = pc.split_pattern(_arrow(records), "|")
    cells = {name: pc.list_element(fields, names.index(name)) for name in columns if name in names}
    return pa.table(cells).to_pandas().set_axis(records.index)


def _parsed(records: pd.Series, names: Sequence[str], columns: Sequence[str]) -> pd.DataFrame:
    captured = [name for name in columns if name in names]
    fields = pc.extract_regex(_arrow(records), f"^{_record(names, captured)}$")
    return pa.Table.from_struct_array(fields).to_pandas().set_axis(records.index)
