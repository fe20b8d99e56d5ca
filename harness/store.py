"""Everything that a run computes, addressed by a hash of what it depends on."""

from __future__ import annotations

import hashlib
import json
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from xxhash import xxh3_128

from harness.errors import NOT_YET, SteerboardError

if TYPE_CHECKING:
    from harness.model.model import Weights

FORMAT = 1
FILE = "store.sqlite"


def key_of(*parts: Any) -> str:
    """The address of something that depends on these JSON values alone."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class Store:
    """JSON values in SQLite, and tensors in files beside it. Each is kept as soon as it is put."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.computes = True  # false in a preview, where whatever is missing stays missing
        self.folder, self._database = folder, database
        self._lock = threading.Lock()  # a remote judge's verdicts arrive on another thread

    def get(self, key: str) -> Any:
        """The stored value, or None."""
        with self._lock:
            found = self._database.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return found and json.loads(found[0])

    def put(self, key: str, value: Any) -> None:
        with self._lock:
            self._database.execute("INSERT OR REPLACE INTO entries VALUES (?, ?)", (key, json.dumps(value)))

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        if self.get(key) is None:
            if not self.computes:
                raise SteerboardError(NOT_YET.reason)
            self.put(key, compute())
        return self.get(key)

    def has_weights(self, key: str) -> bool:
        return self._weights_file(key).is_file()

    def put_weights(self, key: str, weights: Weights) -> None:
        from safetensors.torch import save

        file = self._weights_file(key)
        file.parent.mkdir(exist_ok=True)
        tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in weights.items()}
        file.with_suffix(".partial").write_bytes(save(tensors))
        file.with_suffix(".partial").replace(file)

    def get_weights(self, key: str) -> Weights:
        from safetensors.torch import load_file

        return load_file(self._weights_file(key))

    def remember_weights(self, key: str, compute: Callable[[], Weights]) -> Weights:
        if not self.has_weights(key):
            self.put_weights(key, compute())
        return self.get_weights(key)

    def fingerprint(self, path: Path) -> str:
        """A hash of a file's content, or a folder's. A file is read again only once it has been touched."""
        if path.is_dir():
            names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
            shown = [name for name in names if not any(part.startswith(".") for part in name.parts)]
            return key_of([(name.as_posix(), self.fingerprint(path / name)) for name in shown])
        status = path.stat()
        state = key_of("file", str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if self.get(state) is None:
            self.put(state, _hash_file(path))
        return self.get(state)

    def _weights_file(self, key: str) -> Path:
        return self.folder / "weights" / f"{key}.safetensors"


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Holds the folder's lock, which the system frees even if the process is killed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(folder / "store.lock", timeout=0),
            closing(
                sqlite3.connect(folder / FILE, isolation_level=None, check_same_thread=False)
            ) as database,
        ):
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise SteerboardError(
                    f"{folder} holds results in format {version}, and this Steerboard reads up to {FORMAT}. "
                    "Upgrade Steerboard, or choose another folder."
                )
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT NOT NULL);"
                f"PRAGMA user_version = {FORMAT};"
            )
            yield Store(folder, database)
    except Timeout:
        raise SteerboardError(
            f"another run is using {folder}. Wait for it, or choose another folder."
        ) from None
    except (sqlite3.OperationalError, OSError) as error:
        raise SteerboardError(
            f"{error}. What was finished is kept in {folder}: mend this, then run the same command again."
        ) from error
    except sqlite3.DatabaseError as error:
        raise SteerboardError(f"{folder / FILE} is damaged ({error}). Choose another folder.") from None


@contextmanager
def open_copy(folder: Path) -> Iterator[Store]:
    """For a preview. It reads a copy of the database, since a run may hold the folder's lock."""
    with TemporaryDirectory() as scratch:
        for file in folder.glob(f"{FILE}*"):
            shutil.copyfile(file, Path(scratch, file.name))
        with open_store(Path(scratch)) as copy:
            copy.folder, copy.computes = folder, False
            yield copy


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()  # SHA-256 is slow on a model's weights
