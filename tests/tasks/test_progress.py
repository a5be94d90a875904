"""A run's progress is a bar on a terminal, and plain lines in a log."""

import io

from fairgate.tasks.progress import progress_bar, tell_stage


class Terminal(io.StringIO):
    def isatty(self):
        return True


def told(stream, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", stream)
    with progress_bar():
        tell_stage("mitigate", "[red]own", "running")
    return stream.getvalue()


def test_a_terminal_gets_a_bar_in_words(monkeypatch):
    shown = told(Terminal(), monkeypatch)
    assert "━" in shown
    assert "Trying a method: [red]own" in shown
    assert "running" not in shown


def test_a_log_gets_lines(monkeypatch):
    assert told(io.StringIO(), monkeypatch) == "mitigate [red]own: running\n"
