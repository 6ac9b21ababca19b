"""The operator's API client: the `kubernetes` package's ApiClient, over the session and credentials of `Client`.

It sends plain dictionaries, because importing the typed API classes costs 0.45 s and 25 MB.
"""

from typing import Any, Self

import aiohttp
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

from tenantlane.client.transport import USER_AGENT, Client, Params


class KubernetesClient(Client):
    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._api = ApiClient(Configuration(host=self.credentials.server))
        self._api.user_agent = USER_AGENT
        self._api.rest_client.pool_manager = self._session
        return self

    async def _send_request(
        self, method: str, path: str, params: Params, headers: dict[str, str], body: Any
    ) -> aiohttp.ClientResponse:
        # `body` is already plain JSON data, so it bypasses the recursive copy in param_serialize.
        _, url, headers, _, _ = await self._api.param_serialize(method, path, None, params, headers)
        response: aiohttp.ClientResponse = (await self._api.call_api(method, url, headers, body)).response
        return response
