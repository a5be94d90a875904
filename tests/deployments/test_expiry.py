"""`serve` erases the rows that are past `keep_for`."""

import pytest

from support.serving import Serve, applicants, write_policy

pytestmark = pytest.mark.server


def test_serve_erases_what_is_past_its_time(tmp_path, prefect_server):
    policy = write_policy(tmp_path, "expiring", '[gate]\napproval = "auto"\n[trigger]\nsettle = "1 second"')
    policy.write_text(policy.read_text().replace("[data]", '[data]\nkeep_for = "3 seconds"'))
    applicants(1).to_csv(tmp_path / "data" / "first.csv", index=False)
    with Serve(tmp_path, prefect_server.environment, policy) as serve:
        serve.reach("expiring", "Published")
        serve.wait(lambda: not [*serve.store.rglob("*.parquet"), *serve.store.rglob("*.npy")])
    assert (serve.model("expiring").live, serve.model("expiring").entries[-1].kind) == (1, "erase")
