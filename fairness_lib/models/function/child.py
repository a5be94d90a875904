"""The script that calls the team's function, in their interpreter. It needs only pandas.

Each line of its input is JSON: first the function, and then a batch of rows. Each batch gets a line in reply.
"""

import hashlib
import json
import os
import pkgutil
import site
import sys
import sysconfig
from importlib.machinery import SourceFileLoader
from typing import Any

# Sets a reply apart from whatever the interpreter printed as it started.
MARK = "\x06"


def watch_imports(package: str, approved: "dict[str, str] | None") -> "dict[str, str]":
    """Return the hashes of the team's modules, which grow as those are imported.

    They are compiled from the very bytes that were hashed, and only if those are the `approved` ones.
    """
    places = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    libraries = tuple(os.path.join(os.path.abspath(place), "") for place in places)
    usual, seen = SourceFileLoader.get_code, {}

    def get_code(loader: Any, name: str) -> Any:
        if name.partition(".")[0] != package and os.path.abspath(loader.path).startswith(libraries):
            return usual(loader, name)
        source, path = loader.get_data(loader.path), os.path.relpath(loader.path, sys.argv[1])
        seen[path] = hashlib.sha256(source).hexdigest()
        if approved is not None and approved.get(path) != seen[path]:
            raise ImportError(f"{path} is not the source that was approved")
        return loader.source_to_code(source, loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    return seen


def answers(function: Any, batch: "dict[str, Any]") -> "list[Any]":
    """Return the function's answers to a batch, as plain values in the rows' order."""
    import pandas as pd

    rows = pd.DataFrame({name: pd.Series(cells) for name, cells in batch["cells"].items()})
    for name, kind in batch["kinds"].items():
        if kind == "time":
            rows[name] = pd.to_datetime(rows[name], format="ISO8601")
        elif kind == "text" and rows[name].isna().all():
            rows[name] = rows[name].astype(object)
    index, given = rows.index, function(rows)
    if getattr(given, "shape", ())[1:] == (1,):
        given = pd.DataFrame(given).iloc[:, 0]
    if (
        isinstance(given, (str, dict, set))
        or getattr(given, "ndim", 1) != 1
        or not hasattr(given, "__iter__")
    ):
        kind = f"{type(given).__name__} {getattr(given, 'shape', '')}".strip()
        raise SystemExit(f"It must return one answer for each row, as a list or a Series, and not: {kind}")
    if isinstance(given, pd.Series) and given.index.sort_values().equals(index):
        given = given.sort_index()
    plain = (each.item() if hasattr(each, "item") else each for each in given)
    return [None if pd.isna(each) is True else each for each in plain]


def main() -> None:
    # The function's own prints go to standard error, and it reads no input of ours.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    del sys.path[0]
    import pandas  # noqa: F401  Before the folder's files can shadow what it imports.

    name, approved = json.loads(requests.readline())
    if (package := name.replace(":", ".").partition(".")[0]) in sys.modules:
        raise SystemExit(f"{package} is also a module of Python or pandas. Give yours another name.")
    sys.path.insert(0, sys.argv[1])
    seen, function = watch_imports(package, approved), None
    for line in requests:
        try:
            function = function or pkgutil.resolve_name(name)
            reply = {"answers": answers(function, json.loads(line))}
        except Exception:
            sys.excepthook(*sys.exc_info())
            reply = {}
        print("\n" + MARK + json.dumps({**reply, "source": seen}, default=str), file=replies, flush=True)


if __name__ == "__main__":
    main()
