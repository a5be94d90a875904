import os
from unittest.mock import patch

import httpx
import pytest
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from fairgate.tasks.loopback import bypass_proxies
from fairness_lib.errors import InputError
from support.webhook import Webhook


@pytest.fixture(autouse=True)
def _own_environment():
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with patch.dict(os.environ, kept, clear=True):
        yield


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("exempt", [{}, {"NO_PROXY": "localhost"}, {"no_proxy": "localhost, *"}])
def test_loopback_is_reached_directly(proxy, variable, exempt):
    os.environ.update({variable: f"http://{proxy.address}"} | exempt)
    with Webhook() as server:
        bypass_proxies()
        httpx.post(server.url, json={"text": "direct"}, auth=("user", "password"), verify=False)
        with pytest.raises(WebSocketException), connect(server.url.replace("http", "ws")):
            pass
    assert (server.texts(), proxy.received) == (["direct"], [])


def test_the_users_own_exemptions_and_proxy_stay(proxy):
    os.environ.update(HTTP_PROXY=f"http://{proxy.address}", NO_PROXY=".corp.test")
    with Webhook() as server, pytest.raises(httpx.HTTPError):
        httpx.post(server.url, json={}, verify=False)
    assert len(proxy.received) == 1
    bypass_proxies()
    assert os.environ["no_proxy"] == os.environ["NO_PROXY"] == ".corp.test,127.0.0.1,localhost"
    assert os.environ["HTTP_PROXY"] == f"http://{proxy.address}"


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(proxy):
    os.environ["ALL_PROXY"] = f"socks4://user:horse@{proxy.address}"
    with pytest.raises(InputError, match="ALL_PROXY") as refusal:
        bypass_proxies()
    assert "horse" not in str(refusal.value)
