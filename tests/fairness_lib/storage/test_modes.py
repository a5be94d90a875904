import os
import sqlite3
import stat
import subprocess

import pytest

from fairness_lib.storage.folder import Folder
from fairness_lib.storage.store import Store


@pytest.fixture(params=[0o000, 0o022, 0o077])
def umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


def modes_after_writing(root):
    """The modes of the files and of the folders in a store, while SQLite has a side file."""
    store = Store.open(root, create=True)
    store.folder.write(f"bundles/{len(list(root.rglob('*')))}/model.json", b"{}")
    connection = sqlite3.connect(root / "ledger.sqlite")
    connection.execute("BEGIN")
    connection.execute("CREATE TABLE scratch (a)")
    assert (root / "ledger.sqlite-journal").exists()
    found = [(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in root.rglob("*")]
    connection.close()
    return [{mode for is_dir, mode in found if is_dir == wanted} for wanted in (False, True)]


def test_a_new_store_is_its_owners_alone_until_it_is_opened_to_the_group(tmp_path, umask):
    root = tmp_path / "store"
    assert modes_after_writing(root) == [{0o600}, {0o700}]
    assert stat.S_IMODE(root.stat().st_mode) == 0o700
    subprocess.run(["chmod", "-R", "g+rwX", root], check=True)
    assert modes_after_writing(root) == [{0o660}, {0o770}]


@pytest.mark.parametrize(
    ("made", "files", "folders"),
    [(0o755, 0o600, 0o700), (0o775, 0o600, 0o700), (0o750, 0o640, 0o750), (0o2775, 0o660, 0o2770)],
)
def test_a_folder_that_was_there_is_shared_only_if_it_was_made_for_a_group(
    tmp_path, umask, made, files, folders
):
    (root := tmp_path / "store").mkdir()
    root.chmod(made)
    assert modes_after_writing(root) == [{files}, {folders}]
    assert stat.S_IMODE(root.stat().st_mode) == made


def test_an_audits_report_is_private_without_a_store(tmp_path, umask):
    Folder(str(tmp_path / "store")).write("audits/loans.html", b"<p>")
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
