"""The files that an env's options name, packed for workers that share no disk with us."""

import tempfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rackgym.envs.setup import make_task
from rackgym.sim.core.files import recording_inputs


class Luggage:
    """Unpacked files keep their places relative to each other, so one may refer to another."""

    def __init__(self) -> None:
        self._files: dict[Path, bytes] = {}
        self._places: dict[str, Path] = {}
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    @classmethod
    def pack(cls, env_id: str, option_sets: Iterable[Mapping[str, Any]]) -> "Luggage":
        """Every file that making the env with these options reads."""
        luggage = cls()
        for options in option_sets:
            with recording_inputs() as digests:
                make_task(env_id, options)
            inputs = set(map(Path, digests))
            for path in inputs - luggage._files.keys():
                luggage._files[path] = zlib.compress(path.read_bytes(), level=1)
            known = {*inputs, *(path.parent for path in inputs)}
            texts = [str(value) for value in options.values() if isinstance(value, str | Path)]
            places = {text: Path(text).resolve() for text in texts if text}
            luggage._places |= {text: place for text, place in places.items() if place in known}
        return luggage

    def relocate(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options, naming this machine's copies."""
        moved = {name: self._places.get(str(value)) for name, value in options.items()}
        return dict(options) | {name: str(self._copy(path)) for name, path in moved.items() if path}

    def _copy(self, path: Path) -> Path:
        if self._folder is None:
            self._folder = tempfile.TemporaryDirectory(prefix="rackgym-")
            for original, content in self._files.items():
                self._copy(original).parent.mkdir(parents=True, exist_ok=True)
                self._copy(original).write_bytes(zlib.decompress(content))
        return Path(self._folder.name, *path.parts[1:])
