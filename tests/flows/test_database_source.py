"""The flows read a database, and its password reaches neither Prefect, MLflow nor the store."""

import pytest
import sqlalchemy as sql

from fairgate.flows.monitoring import monitor_model
from fairness_lib.data.simulation import loans
from support.commands import fairgate
from support.storage_servers import POSTGRES_PASSWORD
from support.tables import policy_text

pytestmark = pytest.mark.server


def test_a_run_and_a_monitor_on_postgresql(postgres_url, prefect_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    engine = sql.create_engine(postgres_url.replace("ql:", "ql+psycopg:", 1), poolclass=sql.NullPool)
    loans(rows=5000).assign(n=range(5000)).to_sql("people", engine, index=False)
    data = {"source": postgres_url, "query": "select * from people where n < 4000", "drop": ["n"]}
    text = policy_text(
        data | {"id": "applicant"},
        rule=[{"metric": "demographic_parity", "by": ["sex"], "max_gap": 0.3}],
        model={"kind": "linear"},
        gate={"approval": "auto", "waive": "any"},
        monitor={"source": postgres_url, "query": "select * from people where n >= 4000"},
        mlflow={"tracking_uri": f"sqlite:///{tmp_path}/kept/mlflow.db"},
    )
    (path := tmp_path / "policy.toml").write_text(text)
    (tmp_path / "kept").mkdir()
    store = str(tmp_path / "kept/store")
    first = fairgate("run", path, "--store", store, "--json")
    assert first.json["status"] == "published"
    with engine.begin() as connection:
        # An updated row moves to the table's end.
        connection.exec_driver_sql("update people set n = n where mod(n, 2) = 0")
    assert fairgate("run", path, "--store", store, "--json").json["repeated"]
    assert [window["rows"] for window in monitor_model(str(path), store)] == [1000]
    assert monitor_model(str(path), store) == []

    kept = [each for home in (tmp_path / "kept", prefect_server.home) for each in home.rglob("*")]
    assert {"mlflow.db", "prefect.db"} <= {each.name for each in kept}
    assert not [each for each in kept if each.is_file() and POSTGRES_PASSWORD.encode() in each.read_bytes()]
    assert POSTGRES_PASSWORD not in first.out + first.err
