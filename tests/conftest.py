import gc
import os
from pathlib import Path

import pytest

# Tests run side by side on small data, where thread pools only get in each other's way.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# With every heavy library loaded, a full collection is slow.
gc.set_threshold(100_000, 20, 50)

pytest_plugins = ["support.browser", "support.prefect_server", "support.proxy", "support.storage_servers"]


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FAIRGATE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set FAIRGATE_DATA to the folder of public data sets")
    return Path(folder).resolve()
