"""Tables whose columns are optional or have other names, so that a typo could pass unseen."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from rackgym.sim.core.errors import UserError
from rackgym.sim.io.tables import Header, Table, parse_rows, possible_headers

_MISSPELT_LIKENESS = 0.8


def parse_columns(
    path: Path, text: str, one_of_each: Sequence[Sequence[str]], optional: Sequence[str] = ()
) -> tuple[Table, list[str]]:
    """The first column that the file has of each group, and its `optional` ones; and all others.

    A heading is refused if it is nearly that of an absent column which would have been read.
    """
    headers = list(possible_headers(text))
    header = max(
        headers,
        key=lambda each: sum(not set(group).isdisjoint(each.names) for group in one_of_each),
        default=Header(1, ",", []),
    )
    known = {name for group in (*one_of_each, optional) for name in group}
    wanted = list(optional)
    for group in one_of_each:
        places = [place for place, name in enumerate(group) if name in header.names]
        if not places:
            _refuse_misspelt(path, headers, group, known)
            raise UserError(f"{path} has no column {' or '.join(group)}")
        wanted += group[: places[0] + 1]
    _refuse_misspelt(path, [header], [name for name in wanted if name not in header.names], known)
    unread = [name for name in header.names if name and name not in wanted]
    return parse_rows(path, text, header, wanted), unread


def _refuse_misspelt(
    path: Path, headers: Iterable[Header], absent: Sequence[str], known: set[str]
) -> None:
    for line, _, names in headers:
        for name in (name for name in names if name not in known):
            for meant in get_close_matches(name, absent, n=1, cutoff=_MISSPELT_LIKENESS):
                raise UserError(
                    f"{path}, line {line}: unknown column {name!r}; did you mean {meant!r}?"
                )
