"""Keeps the child process that calls a function, and knows the files that the function is made of."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, cast

from fairness_lib.errors import FunctionChanged, InputError, first_few
from fairness_lib.limits import FUNCTION_SECONDS
from fairness_lib.models.function import child
from fairness_lib.policy.training import Model
from fairness_lib.text import without_secrets

_TIMEOUT = "FAIRGATE_FUNCTION_TIMEOUT"
_LAST_LINES = 8


class Process:
    """A policy's function in `folder`, started at its first batch. It is safe across threads and forks.

    `hashes` are of its `files` and of the modules that it has imported so far. Given the `approved` ones,
    it runs nothing else.
    """

    def __init__(self, model: Model, folder: Path, approved: dict[str, str] | None = None) -> None:
        self.model, self.folder, self._approved = model, folder.resolve(), approved
        if not approved and (absent := [name for name in model.files if not self._within([name])]):
            raise InputError(f"model.files: there is no file {absent[0]!r} in {self.folder}.")
        self.hashes = dict(approved or {path: _digest(folder / path) for path in self._within(model.files)})
        self._lock, self._owner = threading.Lock(), 0

    def call(self, batch: bytes) -> list[Any]:
        """Return the answers to a batch, unless the function fails or its files have changed."""
        with self._lock:
            self.require_unchanged()
            try:
                reply = self._exchange(batch)
                met = reply["source"].items()
                known = self._approved or {**reply["source"], **self.hashes}
                self.require_unchanged(*(path for path, digest in met if known.get(path) != digest))
                self.hashes |= reply["source"]
                return reply["answers"] if "answers" in reply else self._fail("failed")
            except BaseException:
                # A reply that is still on its way must not answer the next batch.
                self.stop()
                raise

    def stop(self) -> None:
        """End the child. The next batch starts another."""
        if self._owner:
            self._owner = 0
            self._stop()

    def changed(self, hashes: dict[str, str] | None = None) -> list[str]:
        """Return those of the function's files, or of these, that are changed, gone or new."""
        hashes = hashes or self.hashes
        paths = {*hashes, *self._within(self.model.files)}
        return sorted(path for path in paths if _digest(self.folder / path) != hashes.get(path))

    def require_unchanged(self, *imported: str) -> None:
        """Refuse if any file has changed, or if there are changed modules that the child has `imported`."""
        if changed := sorted({*self.changed(), *imported}):
            raise FunctionChanged(
                f"{self.model.function} is not the function that was audited: {first_few(changed)} changed, "
                f"or cannot be found from {self.folder}. Restore that, or run the policy again."
            )

    def _within(self, names: Iterable[str]) -> list[str]:
        """Return the files that have these names or are in such folders."""
        found = (file for name in names for file in (self.folder / name, *(self.folder / name).rglob("*")))
        files = (file for file in found if file.is_file() and "__pycache__" not in file.parts)
        return sorted(os.path.relpath(file, self.folder) for file in files)

    def _start(self) -> bytes:
        """Start the child, and return its first line of input."""
        python = self.model.python or sys.executable
        # A link is not followed, since it is what tells an interpreter its environment.
        found = shutil.which(self.folder / Path(python).expanduser()) or shutil.which(python)
        if not found:
            raise InputError(f"model.python: there is no program {python!r} in {self.folder} or on the PATH.")
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._child = subprocess.Popen(
            [os.path.abspath(found), "-u", child.__file__, str(self.folder)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log,
            cwd=self.folder, start_new_session=True,
        )  # fmt: skip
        self._owner = os.getpid()
        self._stop = weakref.finalize(self, _end, self._child, self._log, self._owner)
        return json.dumps([self.model.function, self._approved]).encode() + b"\n"

    def _exchange(self, batch: bytes) -> Any:
        try:
            seconds = float(os.environ.get(_TIMEOUT, FUNCTION_SECONDS))
        except ValueError:
            raise InputError(f"{_TIMEOUT} must be a number of seconds.") from None
        opening = b"" if self._owner == os.getpid() else self._start()
        process, mark = self._child, child.MARK.encode()
        asking, replies = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        self._log.truncate(0)
        deadline, timer = time.monotonic() + seconds, threading.Timer(seconds, _kill, [process])
        timer.start()
        try:
            with suppress(BrokenPipeError):
                asking.write(opening + batch + b"\n")
                asking.flush()
            for line in replies:
                if line.startswith(mark) and line.endswith(b"\n"):
                    return json.loads(line[1:])
            status = process.wait()
        finally:
            timer.cancel()
        if time.monotonic() >= deadline:
            self._fail(f"gave no answer to a batch in {seconds:g} s. To wait longer, set {_TIMEOUT}")
        return self._fail(f"ended with status {status}")

    def _fail(self, how: str) -> Any:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 2000, 0))
        lines = self._log.read().decode(errors="replace").splitlines()[-_LAST_LINES:]
        raise failure(self.model, "\n  ".join([f"{how}.", *lines]))


def failure(model: Model, what: str) -> InputError:
    return InputError(without_secrets(f"model.function: {model.function} {what}"), keys=["model.function"])


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """End a child with any workers that it started, which would keep its pipes open."""
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()


def _end(process: "subprocess.Popen[bytes]", log: IO[bytes], owner: int) -> None:
    if owner == os.getpid():
        with suppress(BrokenPipeError), log, process:
            if process.returncode is None:
                _kill(process)


def _digest(path: Path) -> str:
    try:
        found = path.stat()
        return _digest_of(path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    except OSError:
        return ""


@lru_cache(4096)
def _digest_of(path: Path, *_stamp: int) -> str:
    """Hash a file once for each state of it, since it is checked at every batch."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
