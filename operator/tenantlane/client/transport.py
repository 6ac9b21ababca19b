"""Requests to the API server, with timeouts, retries, credential renewal and a limit on the response size.

The commands send through aiohttp directly, because importing `kubernetes` would slow their start. The operator uses
the subclass in `kubernetes_client`.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

import aiohttp
import aiohttp_socks
import orjson

from tenantlane import __version__
from tenantlane.apf.meta import Json
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.credentials import Credentials, load_credentials
from tenantlane.errors import ToolError

FIELD_MANAGER = "tenantlane"
USER_AGENT = f"{FIELD_MANAGER}/{__version__}"
PAGE_SIZE = 250
MAX_RESPONSE_BYTES = 64 << 20
_MAX_RETRIES = 3
_KEEPALIVE_SECONDS = 80  # a TLS handshake takes seconds in a flood, and the server closes a connection after 90
_SOCKS_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)

T = TypeVar("T")
Params = Mapping[str, str] | None
BodyReader = Callable[[aiohttp.ClientResponse], Awaitable[bytes]]


class MergePatch(dict[str, Any]):
    """The body of a PATCH that is a JSON merge patch."""


_PATCH_TYPES: dict[type, str] = {list: "json-patch+json", MergePatch: "merge-patch+json"}


class ApiError(ToolError):
    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        """`status` is 0 if there was no usable response. `retry_after` is the Retry-After header, in seconds."""
        super().__init__(message)
        self.status, self.retry_after = status, retry_after or 0.0
        self.is_retryable = status == 429 or (status >= 500 and retry_after is not None)

    @classmethod
    async def from_response(cls, response: aiohttp.ClientResponse) -> Self:
        body = await read_body(response)
        message = f"{response.status} {response.reason}: {body[:200].decode(errors='replace').strip()}"
        with suppress(ValueError, LookupError, TypeError):
            message = orjson.loads(body)["message"]
        if response.status == 401:
            message = f"the API server rejected the credentials: {message}"
        retry_after = response.headers.get("Retry-After", "")
        return cls(response.status, message, float(retry_after) if retry_after.isdecimal() else None)

    @property
    def is_client_error(self) -> bool:
        """After a 4xx status, the request is known to have had no effect."""
        return 400 <= self.status < 500


async def iter_body(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yield the decompressed body, and close the connection as soon as it exceeds `MAX_RESPONSE_BYTES`."""
    byte_count = 0
    while max(byte_count, response.content_length or 0) <= MAX_RESPONSE_BYTES:
        if not (chunk := await response.content.readany()):
            return
        byte_count += len(chunk)
        yield chunk
    response.close()
    raise ApiError(0, f"the response to {response.url.path} exceeds the limit of {MAX_RESPONSE_BYTES >> 20} MiB")


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    return b"".join([chunk async for chunk in iter_body(response)])


def get_backoff_seconds(failure_count: int, max_seconds: float, error: BaseException | None = None) -> float:
    """Exponential backoff with jitter, in seconds, added to the Retry-After of `error`."""
    retry_after = error.retry_after if isinstance(error, ApiError) else 0.0
    return retry_after + min(max_seconds, 0.1 * 2.0 ** min(failure_count, 16)) * random.uniform(0.5, 1.0)


async def send_with_retries(send: Callable[[], Awaitable[T]]) -> T:
    """Retry a 429, or a 5xx that has Retry-After. Mirrors client-go/rest/with_retry.go."""
    for failure_count in range(_MAX_RETRIES):
        try:
            return await send()
        except ApiError as error:
            if not error.is_retryable:
                raise
            await asyncio.sleep(get_backoff_seconds(failure_count, 1.0, error))
    return await send()


class Client:
    credentials: Credentials

    def __init__(self, options: ConnectionOptions) -> None:
        self._options = options
        self._next_renewal_time = 0.0
        self._renewal_lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self.credentials = await load_credentials(self._options)
        self._session = self.create_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def create_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """Create a session with this client's proxy and credentials. `middlewares` wrap the authentication."""
        proxy = self.credentials.proxy
        settings: dict[str, Any] = {"ssl": self.credentials.tls, "keepalive_timeout": _KEEPALIVE_SECONDS}
        if proxy and proxy.scheme.startswith("socks"):
            settings |= {"username": proxy.user, "password": proxy.password, "rdns": True}
            connector: aiohttp.TCPConnector = aiohttp_socks.ProxyConnector(
                str(proxy.host), proxy.port or 1080, **settings
            )
            proxy = None
        else:
            connector = aiohttp.TCPConnector(**settings)
        chain = (*middlewares, self._authenticate)
        return aiohttp.ClientSession(
            headers={"User-Agent": USER_AGENT}, proxy=proxy, middlewares=chain, connector=connector
        )

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Add the credentials. After a 401, renew them and retry once."""

        async def send_with(credentials: Credentials) -> aiohttp.ClientResponse:
            request.headers.update(credentials.headers)
            request._ssl = credentials.tls  # a session outlives a client certificate, and aiohttp has no setter
            try:
                response = await send(request)
            except _SOCKS_ERRORS as error:
                raise aiohttp.ClientConnectionError(str(error)) from error
            except aiohttp.ClientHttpProxyError as error:  # its message contains the proxy's password
                raise aiohttp.ClientConnectionError(f"the proxy returned {error.status} {error.message}") from None
            if 300 <= response.status < 400:  # following a redirect would send the credentials to its location
                raise await ApiError.from_response(response)
            return response

        if self.credentials.expires_at <= time.time():
            await self._renew_credentials(self.credentials, rejected=False)
        response = await send_with(sent_credentials := self.credentials)
        if response.status != 401:
            return response
        unauthorized = await ApiError.from_response(response)
        await self._renew_credentials(sent_credentials, rejected=True)
        if self.credentials is sent_credentials:
            raise unauthorized
        return await send_with(self.credentials)

    async def get(self, path: str, **params: str) -> Json:
        return self._decode_json(path, await self.read(path, params))

    async def get_or_none(self, path: str) -> Json | None:
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list_pages(self, path: str, **params: str) -> AsyncIterator[Json]:
        params["limit"] = str(PAGE_SIZE)
        while True:
            page = await self.get(path, **params)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def read(self, path: str, params: Params = None, timeout: float = 20.0) -> bytes:
        return await send_with_retries(lambda: self.send("GET", path, params=params, timeout=timeout))

    async def write_with_retries(self, method: str, path: str, body: Any) -> Json:
        """Write with retries and a 60 s timeout, for the commands. The operator requeues instead."""
        return await send_with_retries(lambda: self.write(method, path, body, timeout=60.0))

    async def write(self, method: str, path: str, body: Any, timeout: float = 20.0, *, dry_run: bool = False) -> Json:
        """Send once, with `timeout` on the server too. A PATCH of a plain dict is an apply; see `_PATCH_TYPES`."""
        params = {"timeout": f"{timeout * 1000:.0f}ms"} | (
            {} if method == "DELETE" else {"fieldManager": FIELD_MANAGER}
        )
        params |= {"dryRun": "All"} if dry_run else {}
        return self._decode_json(path, await self.send(method, path, body, params, timeout + 0.5))

    async def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        params: Params = None,
        timeout: float = 20.0,
        *,
        reader: BodyReader | None = None,
    ) -> bytes:
        """`reader` reads a successful response in place of `read_body`, and must bound its own memory."""
        patch_type = _PATCH_TYPES.get(type(body), "apply-patch+yaml")
        headers = {"Content-Type": f"application/{patch_type if method == 'PATCH' else 'json'}"}
        try:
            async with asyncio.timeout(timeout), await self._send_request(method, path, params, headers, body) as reply:
                if reply.status >= 300:
                    raise await ApiError.from_response(reply)
                return await (reader or self._read_response)(reply)
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or f"no response in {timeout:.0f} s"
            server, proxy = self.credentials.server, self.credentials.proxy
            route = f"{server} through the proxy {proxy.with_user(None)}" if proxy else server
            raise ApiError(0, f"cannot reach the API server at {route}: {cause}") from error

    async def _send_request(
        self, method: str, path: str, params: Params, headers: dict[str, str], body: Any
    ) -> aiohttp.ClientResponse:
        url, data = self.credentials.server + path, None if body is None else orjson.dumps(body)
        return await self._session.request(method, url, params=params, headers=headers, data=data)

    async def _read_response(self, response: aiohttp.ClientResponse) -> bytes:
        return await read_body(response)

    def _decode_json(self, path: str, body: bytes) -> Json:
        try:
            decoded: Json = orjson.loads(body)
        except ValueError as error:
            raise ApiError(0, f"{self.credentials.server}{path} did not return JSON: is it an API server?") from error
        return decoded

    async def _renew_credentials(self, stale: Credentials, *, rejected: bool) -> None:
        """Renew once for all the requests that hold `stale`, and at most once a second."""
        async with self._renewal_lock:
            if self.credentials is stale and time.monotonic() >= self._next_renewal_time:
                try:
                    self.credentials = await load_credentials(self._options, stale, rejected=rejected)
                except ToolError as error:
                    raise ApiError(0, str(error)) from error
                self._next_renewal_time = time.monotonic() + 1.0


@contextmanager
def open_client(options: ConnectionOptions) -> Iterator[tuple[Client, asyncio.Runner]]:
    """Yield a client and its event loop, for synchronous callers. Connections stay open between runs."""
    with asyncio.Runner() as runner:
        client = runner.run(Client(options).__aenter__())
        try:
            yield client, runner
        finally:
            runner.run(client.__aexit__())


def run_with_client(options: ConnectionOptions, operation: Callable[[Client], Coroutine[Any, Any, T]]) -> T:
    with open_client(options) as (client, runner):
        return runner.run(operation(client))
