"""A Ray driver that gives each session an actor, and copies its stream to and from that actor.

This runs as a script, so that Ray sends the actor's class by value and the nodes need nothing of
ours installed. Each request on stdin brings three descriptors: the stream's two ends, and a status
socket. An actor ends when its status socket closes, and all actors end with this process.
"""

import json
import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any

import ray

_READ_BYTES = 64 * 1024
_LOG_BYTES = 1500


class KernelActor:
    """Runs the relay on a node. One thread waits in `read` while another may `write`."""

    def start(self, python: str | None, arguments: list[str]) -> str:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._relay = subprocess.Popen(
            [python or sys.executable, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # Ray puts the driver's folders there, which mean nothing on this node.
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            start_new_session=True,
        )
        return f"{socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:8]})"

    def read(self) -> bytes:
        assert self._relay.stdout is not None
        return os.read(self._relay.stdout.fileno(), _READ_BYTES)

    def write(self, data: bytes) -> None:
        """Write to the relay's stdin. Empty data closes it."""
        assert self._relay.stdin is not None
        with suppress(OSError):
            self._relay.stdin.write(data)
            if data:
                self._relay.stdin.flush()
            else:
                self._relay.stdin.close()

    def last_words(self) -> str:
        self._relay.wait()
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        return self._log.read().decode(errors="replace").strip()


class ActorStream:
    """Copies one session's stream between the host and its actor."""

    def __init__(self, actors: Any, source: int, sink: int, status: int) -> None:
        self._actors, self._source, self._sink = actors, source, sink
        self._status = socket.socket(fileno=status)
        self._actor: Any = None
        self._started = threading.Event()

    def serve(self) -> None:
        with self._status, self._status.makefile("rb") as lines:
            request = json.loads(lines.readline())
            resources = dict(request["resources"])
            self._report(f"No Ray node has had these free: {json.dumps(resources)}.")
            try:
                self._actor = self._actors.options(
                    num_cpus=resources.pop("cpu"),
                    num_gpus=resources.pop("gpu", 0),
                    memory=resources.pop("memory", None),
                    resources=resources,
                ).remote()
            except Exception as error:
                self._report(f"Ray refused launcher.resources: {error}")
                os.close(self._source)
                os.close(self._sink)
                return
            downstream = threading.Thread(target=self._to_the_host, args=[request], daemon=True)
            downstream.start()
            threading.Thread(target=self._to_the_node, daemon=True).start()
            with suppress(OSError):
                lines.read()
            ray.kill(self._actor)
            downstream.join()

    def _to_the_host(self, request: dict[str, Any]) -> None:
        node = None
        try:
            node = ray.get(self._actor.start.remote(request["python"], request["arguments"]))
            self._report("")
            self._started.set()
            while data := ray.get(self._actor.read.remote()):
                with suppress(OSError):  # The host has left, and the relay is clearing up.
                    while data:
                        data = data[os.write(self._sink, data) :]
            self._report(ray.get(self._actor.last_words.remote()) or f"the relay on {node} ended")
        except ray.exceptions.RayTaskError as error:
            self._report(f"Ray could not start Python on the node: {error.cause}")
        except ray.exceptions.RayError as error:
            lost = f"Ray lost the node {node}, or its worker" if node else "Ray placed no worker"
            self._report(f"{lost}: {' '.join(str(error).split())[-300:]}")
        finally:
            self._started.set()
            os.close(self._sink)
            with suppress(OSError):
                self._status.shutdown(socket.SHUT_WR)

    def _to_the_node(self) -> None:
        self._started.wait()
        # Each write waits for the last, since an actor with threads may reorder its calls.
        with suppress(ray.exceptions.RayError):
            while data := os.read(self._source, _READ_BYTES):
                ray.get(self._actor.write.remote(data))
            ray.get(self._actor.write.remote(b""))
        os.close(self._source)

    def _report(self, text: str) -> None:
        """Tell the host how the actor is doing. It shows the last report if the stream fails."""
        with suppress(OSError):
            self._status.sendall(json.dumps(text[-_LOG_BYTES:]).encode() + b"\n")


def main(address: str) -> None:
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        sys.exit(f"The Ray cluster at {address} cannot be joined: {error}")
    # A lost kernel is reported, and never started again behind the session's back.
    actors = ray.remote(
        max_concurrency=2, max_restarts=0, max_task_retries=0, scheduling_strategy="SPREAD"
    )(KernelActor)
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        threading.Thread(target=ActorStream(actors, *descriptors).serve, daemon=True).start()


if __name__ == "__main__":
    main(sys.argv[1])
