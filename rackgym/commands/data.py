"""`rackgym data`: list and download the public openb files, or inspect a file."""

from collections.abc import Sequence
from pathlib import Path

from rackgym.commands.flags import parse, pick
from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options
from rackgym.sim.io.inputs import read_toml

USAGE = """usage: rackgym data list [--folder DIR]
       rackgym data download [NAME ...] [--folder DIR] [--source URL]
       rackgym data inspect FILE [--env ENV] [options of cluster-v0 or facility-v0]"""


class DataOptions(Options):
    """List or download the public files of Alibaba's 2023 GPU cluster trace."""

    folder: Path = Path("data")
    """Where the files are kept."""
    source: str | None = None
    """The URL of a mirror. Default: Alibaba's repository on GitHub."""


def run(flags: Sequence[str]) -> None:
    action, *rest = flags or ["list"]
    count = next((index for index, flag in enumerate(rest) if flag.startswith("-")), len(rest))
    names, rest = rest[:count], rest[count:]
    if action in ("-h", "--help"):
        print(USAGE)
    elif action == "inspect":
        from rackgym.commands import inspection  # It loads the simulators.

        inspection.run(names, rest)
    elif action in ("list", "download"):
        given = parse(f"data {action}", rest, {"data": DataOptions})
        _fetch(names, DataOptions.parse(pick(given, DataOptions)), download=action == "download")
    else:
        raise unknown("action", action, ("list", "download", "inspect"))


def _fetch(names: Sequence[str], options: DataOptions, *, download: bool) -> None:
    import pooch

    catalogue = read_toml(Path(__file__).with_name("openb.toml"))
    digests, url = catalogue["sha256"], (options.source or catalogue["url"]).rstrip("/")
    for name in set(names) - digests.keys():
        raise unknown("file", name, digests)
    pooch.get_logger().setLevel("WARNING")
    for name in names or digests:
        path = options.folder / name
        if download and not path.exists():
            try:
                pooch.retrieve(f"{url}/{name}", digests[name], name, options.folder)
            except ValueError:
                raise UserError(
                    f"{url}/{name} has the wrong checksum, so it was not kept"
                ) from None
            except OSError as error:
                raise UserError(f"cannot download {url}/{name}: {error}") from None
        is_sound = path.exists() and pooch.file_hash(str(path)) == digests[name]
        if download and not is_sound:
            raise UserError(f"{path} differs from the published file; move it away first")
        status = "verified" if is_sound else "changed" if path.exists() else "not downloaded"
        print(f"{status:<16}{path}")
