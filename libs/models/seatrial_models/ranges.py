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
    url: str, headers: Mapping[str, str], start: int, stop: int, silence: float
) -> Generator[memoryview, None, None]:
    """The bytes as they come. It fails as the Hub's client would, so that one reading of errors serves both."""
    asked = {**headers, "Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    parts = httpx2.URL(url)
    answer = None
    try:
        options = {"preload_content": False, "timeout": silence, "retries": _ONLY_REDIRECTS}
        options["enforce_content_length"] = False  # Or the last bytes before a break would be lost.
        answer = _pool(parts.scheme, parts.host).urlopen("GET", url, headers=asked, **options)  # type: ignore[arg-type]
        if answer.status not in (200, 206):
            request = httpx2.Request("GET", url)
            hf_raise_for_status(httpx2.Response(answer.status, headers=dict(answer.headers), request=request))
        at = start if answer.status == 206 else 0  # A mirror may ignore the range.
        while at < stop and (chunk := answer.read(CHUNK_BYTES)):
            yield memoryview(chunk)[max(0, start - at) : stop - at]
            at += len(chunk)
    except urllib3.exceptions.HTTPError as error:
        cause = getattr(error, "reason", None) or error
        kind = httpx2.ConnectError if isinstance(cause, urllib3.exceptions.ConnectTimeoutError) else httpx2.ReadError
        raise kind(str(cause), request=httpx2.Request("GET", url)) from None
    finally:
        if answer is not None:
            answer.close()  # One that was read to its end has given its connection back already.
            answer.release_conn()


@cache
def _pool(scheme: str, host: str) -> urllib3.PoolManager:
    """With the proxy and the trusted certificates that the Hub's client has."""
    trust = httpx2.create_ssl_context() if scheme == "https" else None
    proxies = {} if urllib.request.proxy_bypass(host) else urllib.request.getproxies()
    if not (proxy := proxies.get(scheme) or proxies.get("all")):
        return urllib3.PoolManager(maxsize=_CONNECTIONS, ssl_context=trust)
    parts = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=unquote(parts.auth)) if parts.auth else None
    return urllib3.ProxyManager(parts.url, proxy_headers=login, maxsize=_CONNECTIONS, ssl_context=trust)
