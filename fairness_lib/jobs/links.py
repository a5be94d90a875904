"""Where a person finds things: a page in the store's console, or a report under a name that they can read."""

import json
import os
from contextlib import suppress
from urllib.parse import quote

from fairness_lib.errors import InputError
from fairness_lib.limits import DEFAULT_CONSOLE_PORT
from fairness_lib.storage.folder import Folder

URL_VARIABLE = "FAIRGATE_CONSOLE_URL"
_ADDRESS = "console.json"


def note_console(folder: Folder, url: str, *, invitations: bool) -> None:
    """Tell other commands where the console is. One that may only read the store tells nobody."""
    with suppress(InputError):
        folder.write(_ADDRESS, json.dumps({"url": url, "invitations": invitations}).encode())


def console_url(folder: Folder) -> str:
    """Return the address in the environment, or else that of the console that started last."""
    if given := os.environ.get(URL_VARIABLE):
        return given.rstrip("/")
    return str(_noted(folder).get("url", f"http://localhost:{DEFAULT_CONSOLE_PORT}"))


def takes_no_invitations(folder: Folder, url: str) -> bool:
    """Return whether the console that started last is at this address, and turns invitations away."""
    noted = _noted(folder)
    return noted.get("url") == url and not noted.get("invitations", True)


def _noted(folder: Folder) -> dict[str, object]:
    with suppress(ValueError, TypeError):
        return {**json.loads(folder.read(_ADDRESS) or b"")}
    return {}


def request_path(run: str) -> str:
    return f"/requests/{run}"


def model_path(name: str) -> str:
    return f"/models/{quote(name, safe='')}"


def request_url(folder: Folder, run: str) -> str:
    return console_url(folder) + request_path(run)


def model_url(folder: Folder, name: str) -> str:
    return console_url(folder) + model_path(name)


def readable_report(folder: Folder, path: str, name: str, at: str, label: str) -> str:
    """Return the path of a copy of a stored report, named by model, day and label; or else `path` itself.

    The stored one is named by its hash. The copy is no evidence, and is made again if it differs.
    """
    copy = f"reports/{'-'.join(name.split())}-{at[:10]}-{label}.html"
    with suppress(InputError):
        if content := folder.read(path.removeprefix(folder.path(""))):
            if folder.read(copy) != content:
                folder.write(copy, content)
            return folder.path(copy)
    return path
