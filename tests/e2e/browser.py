"""A page in real Chromium, used with a mouse, a keyboard and a finger."""

import json
import shutil

from devtools import TIMEOUT_S, DevTools
from harness import wait_for

KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39,
             "ArrowDown": 40, "/": 191}
MODIFIERS = {"": 0, "Control": 2, "Shift": 8}


class Browser:
    def __init__(self, chromium):
        self._tools = DevTools(chromium)
        self._context = self._session = self._url = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tools.close()

    def _call(self, method, **params):
        return self._tools.call(method, self._session, **params)

    def open(self, path, fragment="", width=1400, height=860, zone="", scheme="light", phone=False):
        """Offline, and with nothing left of the last page."""
        call = self._tools.call
        if self._context:
            call("Target.disposeBrowserContext", **self._context)
        self._context = call("Target.createBrowserContext")
        call("Browser.setDownloadBehavior", behavior="allowAndName", eventsEnabled=True,
             downloadPath=self._tools.home.name, **self._context)
        target = call("Target.createTarget", url="about:blank", **self._context)
        self._session = call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        for domain in "Page", "Runtime", "Log", "Network":
            self._call(f"{domain}.enable")
        self._call("Performance.enable", timeDomain="threadTicks")
        self._call("Network.emulateNetworkConditions", offline=True, latency=0,
                   downloadThroughput=-1, uploadThroughput=-1)
        self._call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                   deviceScaleFactor=1, mobile=phone)
        self._call("Emulation.setTouchEmulationEnabled", enabled=phone)
        self._call("Emulation.setFocusEmulationEnabled", enabled=True)
        self._call("Emulation.setTimezoneOverride", timezoneId=zone)
        self._call("Emulation.setEmulatedMedia",
                   features=[{"name": "prefers-color-scheme", "value": scheme}])
        self._tools.events.clear()
        self._url = path.as_uri()
        self._call("Page.navigate", url=self._url + fragment)
        self._wait_until_ready()

    def reload(self):
        self._call("Page.reload")
        self._wait_until_ready()

    def _wait_until_ready(self):
        self._tools.take_event("Page.frameNavigated")
        self.wait_until("document.readyState === 'complete' && !document.body?.ariaBusy")
        self._wait_until_drawn()

    def _wait_until_drawn(self):
        self.evaluate("new Promise(requestAnimationFrame)")

    def take_problems(self):
        """The page's errors, and its requests for anything but itself."""
        def is_problem(method, params):
            if method == "Network.requestWillBeSent":
                return params["request"]["url"] != self._url
            level = params.get("entry", {}).get("level") or params.get("type")
            return method == "Runtime.exceptionThrown" or level == "error"
        if self._session:
            self._wait_until_drawn()
        events, self._tools.events = self._tools.events, []
        return [each for each in events if is_problem(each["method"], each["params"])]

    def cpu_ms(self):
        """Of the page's main thread. Unlike the clock, it ignores a busy machine."""
        metrics = self._call("Performance.getMetrics")["metrics"]
        return 1000 * next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    def evaluate(self, script):
        reply = self._call("Runtime.evaluate", expression=script, awaitPromise=True,
                           returnByValue=True)
        assert "exceptionDetails" not in reply, f"{script}: {reply['result']}"
        return reply["result"].get("value")

    def wait_until(self, script):
        wait_for(lambda: self.evaluate(script), script, TIMEOUT_S)

    def element(self, selector, script, text=""):
        """Evaluates a script in which `it` is the first element that matches and has the text."""
        return self.evaluate(
            f"((it) => {script})([...document.querySelectorAll({json.dumps(selector)})]"
            f".find((each) => each.textContent.includes({json.dumps(text)})))")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})]"
                             ".map((element) => element.textContent)")

    def box(self, selector, index=0):
        return self.evaluate(f"document.querySelectorAll({json.dumps(selector)})[{index}]"
                             ".getBoundingClientRect().toJSON()")

    def shows(self, selector):
        return self.element(selector, "it.checkVisibility({ visibilityProperty: true })"
                                      " && it.offsetWidth * it.offsetHeight > 0")

    def _input(self, method, **params):
        self._call(f"Input.{method}", **params)
        self._wait_until_drawn()

    def point_at(self, x, y, button="none"):
        self._input("dispatchMouseEvent", type="mouseMoved", x=x, y=y, button=button)

    def _button(self, change, x, y):
        self._input("dispatchMouseEvent", type=change, x=x, y=y, button="left", clickCount=1)

    def click_at(self, x, y):
        self.point_at(x, y)
        self._button("mousePressed", x, y)
        self._button("mouseReleased", x, y)

    def click(self, selector, text=""):
        x, y, is_reachable = self.element(selector, """{
            it.scrollIntoViewIfNeeded();
            const box = it.getBoundingClientRect();
            const middle = [box.x + box.width / 2, box.y + box.height / 2];
            return [...middle, !it.disabled && it.contains(document.elementFromPoint(...middle))];
        }""", text)
        assert is_reachable, f"{selector} is disabled, hidden or covered"
        self.click_at(x, y)

    def swipe(self, start, end):
        for step in range(6):
            x, y = (a + (b - a) * step / 5 for a, b in zip(start, end))
            self._input("dispatchTouchEvent", type="touchMove" if step else "touchStart",
                        touchPoints=[{"x": x, "y": y}])
        self._input("dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def press(self, *keys):
        """Each is a character or a name, with a modifier or without: "i", "Shift+ArrowRight"."""
        for modifier, _, key in (each.rpartition("+") for each in keys):
            event = {"key": key, "modifiers": MODIFIERS[modifier],
                     "code": f"Key{key.upper()}" if len(key) == 1 else key,
                     "windowsVirtualKeyCode": KEY_CODES.get(key) or ord(key.upper())}
            text = "\r" if key == "Enter" else key if len(key) == 1 and not modifier else ""
            self._input("dispatchKeyEvent", type="keyDown", text=text, **event)
            self._input("dispatchKeyEvent", type="keyUp", **event)

    def fill(self, selector, text):
        self.element(selector, "(it.focus(), it.select())")
        self._input("insertText", text=text)

    def choose(self, selector, label):
        assert self.shows(selector) and not self.element(selector, "it.disabled")
        self.element(selector, f"""{{
            [...it.options].find((each) => each.label === {json.dumps(label)}).selected = true;
            for (const type of ['input', 'change'])
                it.dispatchEvent(new Event(type, {{ bubbles: true }}));
        }}""")

    def download(self, key, path):
        self.press(key)
        name = self._tools.take_event("Browser.downloadProgress", state="completed")["guid"]
        shutil.move(f"{self._tools.home.name}/{name}", path)

    def timeline_point(self, fraction, index=0, y=30):
        box, axis = self.box(".timeline", index), 64
        return box["x"] + axis + fraction * (box["width"] - axis), box["y"] + y

    def drag_timeline(self, start, end, index=0):
        """From one fraction of the window to another."""
        start, end = (self.timeline_point(fraction, index) for fraction in (start, end))
        self.point_at(*start)
        self._button("mousePressed", *start)
        self.point_at(*end, button="left")
        self._button("mouseReleased", *end)

    def frame_point(self, depth, fraction):
        """Where on the screen a frame of the flame graph is. The root has depth 0."""
        box = self.box("#flame-canvas")
        return box["x"] + fraction * box["width"], box["y"] + 18 * depth + 9
