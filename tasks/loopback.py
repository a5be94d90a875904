"""Keeps requests to this machine's own servers, and their passwords, away from a proxy."""

import os

from fairness_lib.errors import InputError

_OWN_HOSTS = ("127.0.0.1", "localhost")


def bypass_proxies() -> None:
    """Exempt loopback from the environment's proxy, in this process and in those that it starts.

    The environment is the only setting that reaches all of Prefect's HTTP and websocket clients.
    """
    from urllib.request import getproxies

    proxies = getproxies()
    exempt = [host.strip() for host in proxies.pop("no", "").split(",") if host.strip()]
    if not proxies.keys() & {"http", "https", "all", "ws", "socks"}:
        return
    hosts = ["*"] if "*" in exempt else dict.fromkeys([*exempt, *_OWN_HOSTS])
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(hosts)
    _require_usable_proxy()


def _require_usable_proxy() -> None:
    """httpx sets up every proxy when a client is made, even one that it will never use."""
    import httpx

    try:
        httpx.Client(verify=False).close()
    except (ImportError, ValueError, httpx.InvalidURL):
        raise InputError(
            "HTTP_PROXY, HTTPS_PROXY, ALL_PROXY or NO_PROXY cannot be used as it is set. A proxy's address "
            "starts with http://, https:// or socks5://. Correct the variable, or unset it."
        ) from None
