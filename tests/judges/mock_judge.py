"""An OpenAI-compatible server on loopback that misbehaves on request."""

import asyncio
import json
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

DROP = object()  # close the connection without a reply


def completion(content, finish_reason="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def refusal(status, message="no", **fields):
    return status, {"error": {"message": message, **fields}}


@contextmanager
def serving(reply, delay=0.0, port=0):
    """`reply(body)` gives DROP, or a status, JSON or bytes, and perhaps headers. Yields what was seen."""
    seen = SimpleNamespace(url="", bodies=[], headers=[], in_flight=0, peak=0)

    async def answer(headers, content):
        if not content:
            return refusal(404)
        seen.bodies.append(body := json.loads(content))
        seen.headers.append(headers)
        seen.in_flight += 1
        seen.peak = max(seen.peak, seen.in_flight)
        await asyncio.sleep(delay(body) if callable(delay) else delay)
        seen.in_flight -= 1
        return reply(body)

    async def talk(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")[1:]
                headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
                result = await answer(
                    headers, await reader.readexactly(int(headers.get("content-length", 0)))
                )
                if result is DROP:
                    break
                status, payload, sent = (*result, {"retry-after-ms": 1})[:3]
                data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
                head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\n"
                head += "".join(f"{name}: {value}\r\n" for name, value in sent.items())
                writer.write(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        writer.close()

    async def serve():
        server = await asyncio.start_server(talk, "127.0.0.1", port, backlog=1024)
        seen.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        seen.stop = lambda: loop.call_soon_threadsafe(done.set)
        ready.set()
        await done.wait()
        server.close()

    ready = threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    ready.wait()
    try:
        yield seen
    finally:
        seen.stop()
        thread.join()
