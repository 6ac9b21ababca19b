"""HTTP/2 to the sandbox, as client-go uses it: one connection, and another only when every stream is in use."""

import asyncio
import struct
from dataclasses import dataclass, field
from functools import partial

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe.frame import DataFrame, RstStreamFrame, WindowUpdateFrame

from tenantlane.sandbox.api import create_tls_context
from tenantlane.sandbox.process import LOOPBACK
from tests.support.load_client import Request, Response

_WINDOW_BYTES, _MAX_FRAME_BYTES = 2**30, 2**20
"""Large, so that flow control never holds the server's seat, and a response takes few frames."""
_FRAME_HEADER, _END_STREAM_FLAG = struct.Struct(">IBI"), 0x1
_CONFIGURATION = H2Configuration(
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
)


def create_http2_tls_context(ca_path):
    tls = create_tls_context(ca_path)
    tls.set_alpn_protocols(["h2"])
    return tls


class Http2Transport:
    def __init__(self, port, tls, token):
        self._port, self._tls, self._token = port, tls, token
        self._connections, self._connect_lock = [], asyncio.Lock()

    async def send(self, request):
        try:
            connection = self._find_connection() or await self._open_connection()
        except OSError:
            return Response(0)
        target = {":method": request.method, ":scheme": "https", ":authority": LOOPBACK, ":path": request.path}
        return await connection.send(request, target | request.build_headers(self._token))

    def close(self):
        """Drop every connection, as a process that exits does. The next request opens a new one."""
        while self._connections:
            self._connections.pop().abort()

    def _find_connection(self):
        return next((connection for connection in self._connections if connection.has_free_stream), None)

    async def _open_connection(self):
        async with self._connect_lock:
            if connection := self._find_connection():
                return connection
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_connection(_Connection, LOOPBACK, self._port, ssl=self._tls)
            await connection.settings_received.wait()
            self._connections.append(connection)
            return connection


@dataclass
class _Stream:
    request: Request
    response: asyncio.Future
    headers: dict = field(default_factory=dict)
    chunks: list = field(default_factory=list)
    tail: bytes = b""
    """The last bytes received, because `read_until` may span two frames."""

    def add_payload(self, payload):
        if self.request.keep_body:
            self.chunks.append(payload)
        if marker := self.request.read_until:
            if marker in (received := self.tail + payload):
                self.finish()
            self.tail = received[-len(marker) :]

    def handle_end(self):
        """A watch that ends before `read_until` has failed."""
        self.finish(has_failed=bool(self.request.read_until) and self.headers.get(b":status") == b"200")

    def finish(self, *, has_failed=False):
        if not self.response.done():
            status, retry_after = int(self.headers.get(b":status", 0)), float(self.headers.get(b"retry-after", 0))
            self.response.set_result(Response(0 if has_failed else status, retry_after, b"".join(self.chunks)))


class _Connection(asyncio.Protocol):
    def __init__(self):
        self.settings_received = asyncio.Event()
        self._h2, self._streams, self._consumed_bytes = H2Connection(_CONFIGURATION), {}, 0
        self._partial_frame = b""
        self._h2.encoder.encode = partial(self._h2.encoder.encode, huffman=False)  # pure Python, and tokens are long

    @property
    def has_free_stream(self):
        return not self._socket.is_closing() and len(self._streams) < self._h2.remote_settings.max_concurrent_streams

    def abort(self):
        self._socket.abort()

    def connection_made(self, transport):
        self._socket = transport
        self._h2.initiate_connection()
        self._h2.update_settings(
            {SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW_BYTES, SettingCodes.MAX_FRAME_SIZE: _MAX_FRAME_BYTES}
        )
        self._h2.increment_flow_control_window(_WINDOW_BYTES)
        self._flush_frames()

    def connection_lost(self, _error):
        self.settings_received.set()
        for stream in self._streams.values():
            stream.finish(has_failed=True)

    async def send(self, request, headers):
        """The body must fit one frame, which the API server limits to 256 KB."""
        if self._socket.is_closing():
            return Response(0)
        stream_id, body = self._h2.get_next_available_stream_id(), request.encode_body()
        stream = self._streams[stream_id] = _Stream(request, asyncio.get_running_loop().create_future())
        self._h2.send_headers(stream_id, list(headers.items()), end_stream=not body)
        if body:
            self._h2.send_data(stream_id, body, end_stream=True)
        self._flush_frames()
        try:
            return await stream.response
        finally:
            if request.read_until != b"" and self._streams.pop(stream_id, None) and not self._socket.is_closing():
                self._h2.reset_stream(stream_id, ErrorCodes.CANCEL)
                self._flush_frames()

    def data_received(self, data):
        """h2 gets every frame but DATA, because it takes as long to parse a watch as the server takes to write it."""
        data, offset = self._partial_frame + data, 0
        while offset + _FRAME_HEADER.size <= len(data) and not self._socket.is_closing():
            length_and_type, flags, stream_id = _FRAME_HEADER.unpack_from(data, offset)
            payload_offset = offset + _FRAME_HEADER.size
            if (end := payload_offset + (length_and_type >> 8)) > len(data):
                break
            if length_and_type & 0xFF == DataFrame.type:
                self._handle_payload(stream_id, data[payload_offset:end], is_last=flags & _END_STREAM_FLAG)
            else:
                self._handle_frame(data[offset:end])
            offset = end
        self._partial_frame = data[offset:]
        self._flush_frames()

    def _handle_payload(self, stream_id, payload, *, is_last):
        self._consumed_bytes += len(payload)
        if self._consumed_bytes > _WINDOW_BYTES / 4:
            self._socket.write(WindowUpdateFrame(0, window_increment=self._consumed_bytes).serialize())
            self._consumed_bytes = 0
        if stream := self._streams.get(stream_id):
            stream.add_payload(payload)
            if is_last:  # h2 would compare an empty last frame with Content-Length, so it is told of a reset
                self._h2.receive_data(RstStreamFrame(stream_id).serialize())
                self._streams.pop(stream_id).handle_end()

    def _handle_frame(self, frame):
        for event in self._h2.receive_data(frame):
            stream = self._streams.get(getattr(event, "stream_id", None))
            if isinstance(event, events.RemoteSettingsChanged):
                self.settings_received.set()
            elif isinstance(event, events.ConnectionTerminated):
                self._socket.abort()
            elif stream and isinstance(event, events.ResponseReceived):
                stream.headers = dict(event.headers)
                if stream.request.read_until == b"":
                    stream.finish()
            elif stream and isinstance(event, events.StreamEnded):
                self._streams.pop(event.stream_id).handle_end()
            elif stream and isinstance(event, events.StreamReset):
                self._streams.pop(event.stream_id).finish(has_failed=True)

    def _flush_frames(self):
        if data := self._h2.data_to_send():
            self._socket.write(data)
