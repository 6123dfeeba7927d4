"""A headless Chromium, and calls of its DevTools protocol over a pipe."""

import itertools
import json
import socket
import subprocess
import tempfile

TIMEOUT_S = 120
FLAGS = ["--headless", "--remote-debugging-pipe", "--no-sandbox", "--no-first-run",
         "--no-startup-window", "--hide-scrollbars", "--disable-dev-shm-usage",
         # It reaches no host, and it has a mouse.
         "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND",
         "--disable-background-networking", "--disable-component-update",
         "--blink-settings=primaryHoverType=2,availableHoverTypes=2,"
         "primaryPointerType=4,availablePointerTypes=4"]


class DevTools:
    def __init__(self, chromium):
        self.events = []
        self.home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._numbers = itertools.count(1)
        self._unread = b""
        self._pipe, theirs = socket.socketpair()
        self._pipe.settimeout(TIMEOUT_S)
        with theirs:  # Chromium reads descriptor 3 and writes 4
            self._process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "-", chromium, *FLAGS,
                 f"--user-data-dir={self.home.name}"],
                stdin=theirs, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def close(self):
        """Chromium ends when the pipe does."""
        self._pipe.close()
        self._process.wait(TIMEOUT_S)
        self.home.cleanup()

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._pipe.recv(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, session=None, **params):
        request = {"id": next(self._numbers), "method": method, "params": params}
        if session:
            request["sessionId"] = session
        self._pipe.sendall(json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != request["id"]:
            assert reply.get("method") != "Page.javascriptDialogOpening", reply
        assert "error" not in reply, f"{method} {params}: {reply['error']}"
        return reply["result"]

    def take_event(self, method, **params):
        """Waits for an event that has these parameters, and gives all of them."""
        while True:
            for event in self.events:
                if event["method"] == method and params.items() <= event["params"].items():
                    self.events.remove(event)
                    return event["params"]
            self._receive()
