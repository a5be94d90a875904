"""Reads the manual's code blocks, and types their commands."""

import re
import shlex
from pathlib import Path

from support.commands import fairgate

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(text):
    lines = (line.removeprefix("$ ") for line in text.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True) for line in lines if line.startswith(("fairgate ", "cd "))]


def follow(text, monkeypatch):
    run = None
    for program, *arguments in commands(text):
        if program == "cd":
            monkeypatch.chdir(arguments[0])
            continue
        arguments = [run if word == "RUN" else word for word in arguments]
        result = fairgate(*arguments, *["--json"] * (arguments[0] == "run"))
        assert result.status == 0, (arguments, result.out, result.err)
        run = result.json["run"] if arguments[0] == "run" else run
