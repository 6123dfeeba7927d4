"""Real Chromium, driven by playwright-core through tests/browser/driver.js."""

import json
import subprocess

from harness import ROOT

NODE_MODULES = ROOT / "node_modules"


class Browser:
    """browser("keyboard.press", "i") calls that method of the open page."""

    def __init__(self, chromium):
        self.driver = subprocess.Popen(["node", ROOT / "tests/browser/driver.js", chromium],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.communicate(timeout=60)

    def __call__(self, method, *arguments):
        print(json.dumps([method, *arguments]), file=self.driver.stdin, flush=True)
        reply = json.loads(self.driver.stdout.readline())
        assert "error" not in reply, f"{method}{arguments}: {reply['error']}"
        return reply.get("value")

    def open(self, path, fragment="", width=1400, height=860, **options):
        self("open", path.as_uri() + fragment,
             {"viewport": {"width": width, "height": height}, **options})
        if path.suffix == ".html" and path.name != "index.html":
            self("waitForSelector", "body:not([aria-busy])")

    def press(self, *keys):
        for key in keys:
            self("keyboard.press", key)

    def texts(self, selector):
        return self("evaluate", f"[...document.querySelectorAll({json.dumps(selector)})]"
                                ".map((element) => element.textContent)")

    def box(self, selector, index=0):
        return self("evaluate", f"document.querySelectorAll({json.dumps(selector)})[{index}]"
                                ".getBoundingClientRect().toJSON()")

    def timeline_point(self, fraction, index=0, y=30):
        box, axis = self.box(".timeline", index), 64
        return box["x"] + axis + fraction * (box["width"] - axis), box["y"] + y

    def drag_timeline(self, start, end, index=0):
        """From one fraction of the window to another."""
        for fraction, button in ((start, "mouse.down"), (end, "mouse.up")):
            self("mouse.move", *self.timeline_point(fraction, index))
            self(button)

    def frame_point(self, depth, fraction):
        """Where on the screen a frame of the flame graph is. The root has depth 0."""
        box = self.box("#flame-canvas")
        return box["x"] + fraction * box["width"], box["y"] + 18 * depth + 9
