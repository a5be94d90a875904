import os

import pytest

from fairness_lib.data.tables.sources import require_reachable
from fairness_lib.errors import InputError


@pytest.mark.parametrize("source", ["new", "new/", "new/*.csv", "new/20*/rows.csv", "new/rows.csv"])
def test_a_folder_may_be_empty_but_not_missing(tmp_path, source):
    with pytest.raises(InputError, match=r"there is no folder .*/new\."):
        require_reachable(source, tmp_path)
    (tmp_path / "new").mkdir()
    require_reachable(source, tmp_path)


@pytest.mark.skipif(os.getuid() == 0, reason="root reads every folder")
def test_a_closed_folder_is_refused(tmp_path):
    (tmp_path / "new").mkdir(mode=0)
    with pytest.raises(InputError, match="cannot be"):
        require_reachable("new", tmp_path)
    (tmp_path / "new").chmod(0o700)


@pytest.mark.server
def test_a_prefix_may_be_empty_but_not_its_bucket_missing(tmp_path, s3_url):
    require_reachable(s3_url, tmp_path)
    require_reachable(f"{s3_url}/*.csv", tmp_path)
    with pytest.raises(InputError, match="there is no bucket absent"):
        require_reachable("s3://absent/decided", tmp_path)
