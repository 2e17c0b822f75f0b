"""A headless Chromium, driven through its debugging pipe, that opens files with the network off, or our own page."""

import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--remote-debugging-pipe"),
]
PATIENCE = 120  # seconds
DRAWN = """new Promise((done) => {
  const timer = setInterval(() => {
    if ([...document.querySelectorAll(".plot")].every((box) => box.querySelector(".main-svg"))) {
      clearInterval(timer);
      done();
    }
  }, 20);
  addEventListener("unhandledrejection", done);
})"""
UNTIL = """new Promise((done, fail) => {
  const look = () => {
    const value = %s;
    value ? done(value) : setTimeout(look, 40);
  };
  look();
  setTimeout(() => fail(new Error(`It never came true. The page says: ${document.body.innerText}`)), %d);
})"""
UNLIMITED = {"latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}


@contextmanager
def chromium(profile):
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []  # it refuses to run as root with one
    # Chromium reads commands from descriptor 3 and answers on 4.
    words = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *FLAGS, *sandbox]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*words, f"--user-data-dir={profile}", "about:blank"], **pipes) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()


class Browser:
    """One tab of 1280 by 720. `events` are those since the last `open`."""

    def __init__(self, process):
        self.process, self.numbers, self.unread, self.events, self.session = process, count(1), b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1280, 720)

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def open(self, path):
        """Load a file, and wait until its plots are drawn."""
        self.visit(path.as_uri(), offline=True)
        self.evaluate(DRAWN)

    def visit(self, url, offline=False):
        self.call("Network.emulateNetworkConditions", offline=offline, **UNLIMITED)
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not self.seen("Page.loadEventFired"):
            self.events.append(self._next())

    def until(self, condition):
        """Wait until an expression is true, and give its value."""
        return self.evaluate(UNTIL % (condition, 1000 * PATIENCE // 2))

    def evaluate(self, script):
        answer = self.call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def complaints(self):
        """Everything that the console shows."""
        return self.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    def requests(self):
        addresses = [event["request"]["url"] for event in self.seen("Network.requestWillBeSent")]
        return [address for address in addresses if not address.startswith("data:")]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def call(self, method, **params):
        number = next(self.numbers)
        request = {"id": number, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._next()).get("id") != number:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _next(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "Chromium does not answer"
            more = self.process.stdout.read(2**16)
            assert more, "Chromium has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)
