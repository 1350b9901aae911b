"""Ranged GETs through urllib3, which takes a third of the CPU time for each byte that the Hub's own client does."""

import urllib.request
from collections.abc import Generator, Mapping
from functools import cache
from urllib.parse import unquote

import httpx2
import urllib3
from huggingface_hub.utils import hf_raise_for_status  # type: ignore[attr-defined]

CHUNK_BYTES = 2**18
_CONNECTIONS = 16
_ONLY_REDIRECTS = urllib3.Retry(None, connect=0, read=0, other=0, redirect=5, respect_retry_after_header=False)


def get_range(
    url: str, headers: Mapping[str, str], start: int, stop: int, timeout: float
) -> Generator[memoryview, None, None]:
    """Yield a range of a URL's bytes as they arrive.

    Errors are those of the Hub's client, so one handler serves both.
    """
    range_headers = {**headers, "Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    parts = httpx2.URL(url)
    response = None
    try:
        options = {"preload_content": False, "timeout": timeout, "retries": _ONLY_REDIRECTS}
        options["enforce_content_length"] = False  # Or the last bytes before a break would be lost.
        response = _pool(parts.scheme, parts.host).urlopen("GET", url, headers=range_headers, **options)  # type: ignore[arg-type]
        if response.status not in (200, 206):
            request = httpx2.Request("GET", url)
            hf_raise_for_status(httpx2.Response(response.status, headers=dict(response.headers), request=request))
        position = start if response.status == 206 else 0  # A mirror may ignore the range.
        while position < stop and (chunk := response.read(CHUNK_BYTES)):
            yield memoryview(chunk)[max(0, start - position) : stop - position]
            position += len(chunk)
    except urllib3.exceptions.HTTPError as error:
        cause = getattr(error, "reason", None) or error
        kind = httpx2.ConnectError if isinstance(cause, urllib3.exceptions.ConnectTimeoutError) else httpx2.ReadError
        raise kind(str(cause), request=httpx2.Request("GET", url)) from None
    finally:
        if response is not None:
            response.close()  # One that was read to its end has given its connection back already.
            response.release_conn()


@cache
def _pool(scheme: str, host: str) -> urllib3.PoolManager:
    """Return a connection pool with the proxy and the trusted certificates that the Hub's client uses."""
    trust = httpx2.create_ssl_context() if scheme == "https" else None
    proxies = {} if urllib.request.proxy_bypass(host) else urllib.request.getproxies()
    if not (proxy := proxies.get(scheme) or proxies.get("all")):
        return urllib3.PoolManager(maxsize=_CONNECTIONS, ssl_context=trust)
    parts = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=unquote(parts.auth)) if parts.auth else None
    return urllib3.ProxyManager(parts.url, proxy_headers=login, maxsize=_CONNECTIONS, ssl_context=trust)
