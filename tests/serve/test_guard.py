"""Keys, origins and limits."""

import io
import socket
from contextlib import ExitStack

import av
import numpy as np
import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from support import digits, needs
from support.kernels import each
from support.server import until

ROUTES = ["/", "/page.js", "/metrics", "/v1/models", "/v1/models/digits", "/nowhere"]
UPLOADS = ["/v1/audio/transcriptions", "/v1/audio/translations", "/complete", "/subtitles"]
FILE = {"file": needs.SAMPLE.read_bytes()}


def handshake(server, headers=(), path="/v1/realtime"):
    headers = {"Authorization": f"Bearer {server.key}"} | dict(headers)
    return connect(f"ws://127.0.0.1:{server.port}{path}", additional_headers=headers, proxy=None)


def refusal(server, *arguments):
    with pytest.raises(InvalidStatus) as caught, handshake(server, *arguments):
        pass
    return caught.value.response.status_code


def statuses(server, headers):
    found = {server.http("GET", path, headers).status_code for path in ROUTES}
    found |= {server.http("POST", path, headers, files=FILE).status_code for path in UPLOADS}
    return found | {refusal(server, headers)}


def test_it_listens_on_loopback_alone(strict):
    sockets = psutil.Process(strict.process.pid).net_connections()
    assert [x.laddr.ip for x in sockets if x.status == "LISTEN"] == ["127.0.0.1"] * 2


@each("given", ["", "Bearer", "Bearer sesam", "Basic ???", "Basic c2VzYW1lOg=="])
def test_the_key_guards_all_but_health(strict, given):
    assert statuses(strict, {"Authorization": given}) == {401}
    assert strict.http("GET", "/health", {"Authorization": given}).json() == {"status": "ok"}


def test_a_browser_gives_the_key_as_a_password(strict):
    assert "Basic" in strict.http("GET", "/", {"Authorization": ""}).headers["www-authenticate"]
    assert strict.http("GET", "/", auth=("", "sesame")).status_code == 200


@each("origin", ["http://other.example", "null", "http://127.0.0.1:1"])
def test_another_origin_is_refused(strict, origin):
    assert statuses(strict, {"Origin": origin}) == {403}
    assert strict.http("GET", "/v1/models", {"Origin": strict.url}).status_code == 200


@pytest.mark.hub
def test_a_foreign_name_for_this_machine_is_refused(server):
    for host, status in [
        ("other.example", 403),
        ("[", 403),
        ("localhost:1", 200),
        ("[::1]:2", 200),
    ]:
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert server.http("GET", "/v1/models", headers).status_code == status


def begin_upload(server, length):
    connection = socket.create_connection(("127.0.0.1", server.port), 30)
    head = f"POST {UPLOADS[0]} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer sesame\r\n"
    head += f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def test_a_large_upload_is_refused_before_it_is_sent_or_as_it_grows(strict):
    with begin_upload(strict, 1 << 40) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    head = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    reply = strict.http("POST", UPLOADS[0], kind, content=iter([head, *[bytes(1 << 16)] * 20]))
    assert (reply.status_code, "1 MiB" in reply.text) == (413, True)


@each("options", [{}, {"live": "1"}])
def test_a_long_recording_is_refused_whether_or_not_its_header_tells(strict, options):
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 16000 * 60), np.int16), "s16", "mono")
    frame.rate, frame.pts = 16000, 0
    with av.open(file := io.BytesIO(), "w", "matroska", container_options=options) as container:
        stream = container.add_stream("flac", 16000, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    reply = strict.http(
        "POST", UPLOADS[0], files={"file": file.getvalue()}, data={"stream": "true"}
    )
    assert (reply.status_code, "20 seconds" in reply.text) == (413, True)


def test_slots_run_out_and_come_back(strict):
    until(lambda: strict.busy("streams") == 0)
    with ExitStack() as opened:
        for _ in range(2):
            opened.enter_context(handshake(strict))
        stalled = [opened.enter_context(begin_upload(strict, 99)) for _ in range(2)]
        until(lambda: strict.busy("requests") == 2)
        assert strict.http("POST", UPLOADS[0], files=FILE).status_code == refusal(strict) == 429
        assert [x.recv(12) for x in stalled] == [b"HTTP/1.1 408"] * 2
    until(lambda: strict.busy("streams") == 0)
    assert strict.http("POST", UPLOADS[0], files=FILE).status_code == 200
    assert strict.metric(f'stapes_replies_total{{route="{UPLOADS[0]}",status="429"}}') == 1


def test_what_is_not_there_is_a_404_in_the_envelope(strict):
    for method, path in [("GET", "/docs"), ("POST", "/complete"), ("GET", "/v1/models/x/y")]:
        reply = strict.http(method, path)
        assert (reply.status_code, reply.json()["error"]["type"]) == (404, "invalid_request_error")
    assert refusal(strict, {}, "/v1/realtime?model=other") == 404


def test_the_command_refuses_a_busy_port_and_an_empty_key(run, strict):
    for arguments, cause in [
        (["--port", strict.port], "Cannot listen"),
        (["--api-key", ""], "key"),
    ]:
        status, _, err = run("serve", "-m", digits.NEMOTRON, *arguments)
        assert (status, cause in err) == (1, True)
