"""One session with a server, which can outlive its connection and this process."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Literal

from asyncua import Client, ua
from asyncua.ua.ua_binary import Primitives, nodeid_from_binary, struct_from_binary
from pydantic import BaseModel

from millpond.core.config.collection import Login
from millpond.core.errors import SetupError
from millpond.ingestion import wire
from millpond.ingestion.opcua.decode import Reader, unix_us
from millpond.ingestion.opcua.key_files import read_pair
from millpond.ingestion.opcua.trust import Certificates, offered

# How long a server is asked to keep our session and subscription while we are away.
KEEP_SECONDS = 600
ANSWER_SECONDS = 10
_LARGEST_MESSAGE_BYTES = 64 * 2**20
_LARGEST_CHUNK = 500  # Operations in a request, however many the server allows.

type Limit = Literal[
    "MaxNodesPerRead",
    "MaxNodesPerBrowse",
    "MaxNodesPerTranslateBrowsePathsToNodeIds",
    "MaxMonitoredItemsPerCall",
]

_LOGIN_REFUSALS = (
    ua.StatusCodes.BadUserAccessDenied,
    ua.StatusCodes.BadIdentityTokenRejected,
    ua.StatusCodes.BadIdentityTokenInvalid,
    ua.StatusCodes.BadUserSignatureInvalid,
)
_CERTIFICATE_REFUSALS = (
    ua.StatusCodes.BadSecurityChecksFailed,
    ua.StatusCodes.BadCertificateUntrusted,
    ua.StatusCodes.BadCertificateInvalid,
)


class LoginError(SetupError):
    """The server refuses the user."""


class Ticket(BaseModel):
    """What it takes to activate a session again."""

    token: str
    nonce: str


class Session:
    """Made by `connect`."""

    def __init__(self, client: Client, is_resumed: bool) -> None:
        self.is_resumed = is_resumed
        self.services = client.uaclient
        self.answered_us = 0  # The last answer to `send`, by the server's clock if that is set.
        self._client = client
        self._limits: dict[Limit, int] = {}

    @property
    def ticket(self) -> Ticket:
        token = self.services.session.authentication_token.to_string()
        return Ticket(token=token, nonce=(self._client._server_nonce or b"").hex())

    async def send(self, request: Any, seconds: float = ANSWER_SECONDS) -> Reader:
        """Return the response, still encoded, from just after its header."""
        if self.services.protocol is None:
            raise ConnectionError("the connection was lost")
        response = Reader(bytes(await self.services.protocol.send_request(request, seconds)))
        nodeid_from_binary(response)
        self.answered_us = int(unix_us(Primitives.Int64.unpack(response.copy()))) or wire.now_us()
        struct_from_binary(ua.ResponseHeader, response).ServiceResult.check()
        return response

    async def in_chunks[T, R](
        self, limit: Limit, items: Sequence[T], call: Callable[[list[T]], Awaitable[list[R]]]
    ) -> list[R]:
        """Call a service on all items, within the server's limit, whether it states it or not."""
        if limit not in self._limits and len(items) > 1:
            stated = await self._value(f"Server_ServerCapabilities_OperationLimits_{limit}")
            self._limits[limit] = min(stated or _LARGEST_CHUNK, _LARGEST_CHUNK)
        results: list[R] = []
        while chunk := list(items[len(results) : len(results) + self._limits.get(limit, 1)]):
            try:
                answers = await call(chunk)
            except ua.UaStatusCodeError as error:
                if len(chunk) == 1 or not _asks_too_much(error):
                    raise
                self._limits[limit] = len(chunk) // 2
                continue
            if len(answers) != len(chunk):
                raise ua.UaError(f"the server gave {len(answers)} answers to {len(chunk)} requests")
            results += answers
        return results

    async def read(
        self, nodes: Sequence[ua.NodeId], attribute: ua.AttributeIds = ua.AttributeIds.Value
    ) -> list[Any]:
        """Return an attribute of each node, or None where the server has none."""

        async def call(chunk: list[ua.NodeId]) -> list[ua.DataValue]:
            wanted = [ua.ReadValueId(node, attribute) for node in chunk]
            return await self.services.read(ua.ReadParameters(NodesToRead=wanted))

        return [value.to_python() for value in await self.in_chunks("MaxNodesPerRead", nodes, call)]

    async def references(
        self,
        nodes: Sequence[ua.NodeId],
        kind: int = ua.ObjectIds.HierarchicalReferences,
        direction: ua.BrowseDirection = ua.BrowseDirection.Forward,
    ) -> list[list[ua.ReferenceDescription]]:
        """Return each node's references of one kind, by default to its children."""

        async def call(chunk: list[ua.NodeId]) -> list[list[ua.ReferenceDescription]]:
            classes = ua.NodeClass.Object | ua.NodeClass.Variable | ua.NodeClass.DataType
            fields = ua.BrowseResultMask.All
            asked = [
                ua.BrowseDescription(n, direction, ua.NodeId(kind), True, classes, fields)
                for n in chunk
            ]
            results = await self.services.browse(ua.BrowseParameters(NodesToBrowse=asked))
            found = [await self._all_pages(result) for result in results]
            for i, result in enumerate(results):
                if result.StatusCode.value == ua.StatusCodes.BadNoContinuationPoints and chunk[1:]:
                    (found[i],) = await call([chunk[i]])
            return found

        return await self.in_chunks("MaxNodesPerBrowse", nodes, call)

    async def namespaces(self) -> list[str]:
        return list(await self._value("Server_NamespaceArray") or [])

    async def start_time(self) -> str:
        """Return something that changes when the server restarts."""
        return str(await self._value("Server_ServerStatus_StartTime"))

    async def now_us(self) -> int:
        """Return the server's time, from an answer's header: CurrentTime can be a second old."""
        state = ua.NodeId(ua.ObjectIds.Server_ServerStatus_State)
        wish = ua.ReadParameters(NodesToRead=[ua.ReadValueId(state, ua.AttributeIds.Value)])
        await self.send(ua.ReadRequest(Parameters=wish))
        return self.answered_us

    async def keep_secure(self) -> None:
        """Renew the channel's keys, each time that three quarters of their life have passed."""
        while True:
            await asyncio.sleep(0.75 * self._client.secure_channel_timeout / 1000)
            await self._client.open_secure_channel(renew=True)

    async def close(self) -> None:
        """End the session and its subscription. Just leaving `connect` keeps them."""
        await self.services.close_session(True)
        await self._client.close_secure_channel()

    async def _all_pages(self, page: ua.BrowseResult) -> list[ua.ReferenceDescription]:
        references = list(page.References)
        while page.ContinuationPoint:
            more = ua.BrowseNextParameters(False, [page.ContinuationPoint])
            (page,) = await self.services.browse_next(more)
            references += page.References
        return references

    async def _value(self, name: str) -> Any:
        return (await self.read([ua.NodeId(getattr(ua.ObjectIds, name))]))[0]


def _asks_too_much(error: ua.UaStatusCodeError) -> bool:
    codes = ua.StatusCodes
    return error.code in (
        codes.BadTooManyOperations,
        codes.BadResponseTooLarge,
        codes.BadRequestTooLarge,
    )


@contextlib.asynccontextmanager
async def connect(
    url: str, security: str, login: Login, certificates: Certificates, ticket: Ticket | None = None
) -> AsyncIterator[Session]:
    """Take up the ticket's session if the server still has it, or else start one.

    asyncua's `connect` is passed over: its reconnect deletes subscriptions that still hold data.
    """
    client = Client(url, timeout=ANSWER_SECONDS)
    client.name = client.description = "Millpond"
    client.application_uri = client.product_uri = "urn:millpond"
    client.session_timeout = KEEP_SECONDS * 1000
    client.max_messagesize = _LARGEST_MESSAGE_BYTES
    try:
        try:
            is_resumed = await _open(client, security, login, certificates, ticket)
        except ua.UaStatusCodeError as error:
            if security != "none" and error.code in _CERTIFICATE_REFUSALS:
                raise SetupError(
                    f"the server refuses our certificate ({type(error).__name__}). "
                    f"Put {certificates.certificate} on its trust list"
                ) from error
            raise
        yield Session(client, is_resumed)
    finally:
        client.disconnect_socket()


async def _open(
    client: Client, security: str, login: Login, certificates: Certificates, ticket: Ticket | None
) -> bool:
    if security != "none":
        await certificates.secure(client, security)
    if login.certificate and login.private_key:
        pair = read_pair(login.certificate, login.private_key)
        client.user_certificate, client.user_private_key = pair
    await client.connect_sessionless()
    endpoints = await client.get_endpoints()
    if security not in (choices := offered(endpoints)) and choices:
        raise SetupError(f'the server offers no security = "{security}". Set it to "{choices[0]}"')

    async def activate() -> None:
        await client.activate_session(login.username, login.plain_password, client.user_certificate)

    if ticket:
        # What asyncua learns in CreateSession, which a session that exists does without.
        policy = client.security_policy
        endpoint = Client.find_endpoint(endpoints, policy.Mode, policy.URI)
        policy.peer_certificate = policy.peer_certificate or endpoint.ServerCertificate
        client._policy_ids = endpoint.UserIdentityTokens
        client._server_nonce = bytes.fromhex(ticket.nonce)
        client.uaclient.session.restore_authentication_token(ua.NodeId.from_string(ticket.token))
        try:
            await activate()
            return True
        except ua.UaStatusCodeError:
            client.disconnect_socket()  # Some servers hang up after a refusal.
            client.uaclient.session.reset_authentication_token()
            await client.connect_sessionless()
    await client.create_session()
    try:
        await activate()
    except ua.UaStatusCodeError as error:
        with contextlib.suppress(ua.UaError, OSError):  # A PLC has few sessions to spare.
            await client.uaclient.close_session(True)
        if error.code in _LOGIN_REFUSALS:
            fix = "Check username and password, or certificate and private_key"
            if not login.is_given:
                fix = "None was given: set username and password, or give probe --username"
            raise LoginError(
                f"the server refuses the login ({type(error).__name__}). {fix}"
            ) from error
        raise
    return False
