"""node with its default flags, compiling TypeScript and serving HTTP, beside its own --cpu-prof.

BENCH_NODE names another node. Cost and whole stacks are measured at 99 Hz. Agreement is measured in
a second run, in which both profilers take about 1,000 samples a second. It is the overlap of the
functions' shares of the main thread's samples in JavaScript, without those in the collector.
node's profiler goes by the wall clock, so the two agree only on a machine with a CPU to spare.
"""

import collections
import contextlib
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import meter
from harness import ROOT, Cgroup, Perfd
from meter import SCALE
from table import Row

NODE = os.environ.get("BENCH_NODE", "/usr/bin/node")
COMPILER = f"""
const ts = require({json.dumps(str(ROOT / "node_modules/typescript"))});
const project = ts.getParsedCommandLineOfConfigFile(
    {json.dumps(str(ROOT / "client/viewer/tsconfig.json"))}, {{ skipLibCheck: false }}, ts.sys);
console.log("ready");
process.on("SIGTERM", () => process.exit());
(function compile() {{
    ts.getPreEmitDiagnostics(ts.createProgram(project.fileNames, project.options));
    setImmediate(compile);
}})();
"""
SERVER = """
const crypto = require("crypto");
const rows = Array.from({ length: 200 }, (_, id) => ({ id, name: `item ${id}`, price: id % 17 }));
function render(row) {
    return `<li id="${row.id}">${row.name.replace(/\\s+/g, "&nbsp;")}: ${row.price}</li>`;
}
const server = require("http").createServer(async function serve(request, response) {
    const least = Number(new URL(request.url, "http://localhost").searchParams.get("least"));
    const found = await rows.filter((row) => row.price >= least).sort((a, b) => a.price - b.price);
    const body = least % 2 ? JSON.stringify(found) : found.map(render).join("");
    response.setHeader("ETag", crypto.createHash("sha1").update(body).digest("hex"));
    response.end(body);
}).listen(0, "127.0.0.1", () => console.log(server.address().port));
process.on("SIGTERM", () => process.exit());
"""
CLIENT = """
const socket = require("net").connect(process.argv[1], "127.0.0.1");
let sent = 0;
const send = () => socket.write(`GET /?least=${sent++ % 16} HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n`);
socket.on("data", (bytes) => bytes.latin1Slice().split("HTTP/1.1 200").slice(1).forEach(send));
socket.on("error", () => process.exit());
for (let i = 0; i < 64; i++) send();
"""


@contextlib.contextmanager
def running(cgroup, source, *flags):
    with tempfile.TemporaryDirectory() as directory, Cgroup() as clients:
        script = Path(directory) / "load.cjs"
        script.write_text(source)
        process = cgroup.start(NODE, *flags, script, stdout=subprocess.PIPE, cwd=directory)
        with process.stdout:
            port = process.stdout.readline().decode().strip()
            if port.isdigit():
                clients.start(NODE, "-e", CLIENT, port)
            yield process, Path(directory)


def stacks_of(perfd, *selection):
    return json.loads(perfd.ctl("report", "--format", "json", *selection).stdout)["stacks"]


def percent_whole(stacks):
    def is_whole(stack):
        names = [frame["function"] for frame in stack["frames"]]
        return (stack["end"] == "complete" and "[unknown]" not in names
                and "Builtins_InterpreterEntryTrampoline" not in names[:-1])
    whole = sum(stack["samples"] for stack in stacks if is_whole(stack))
    return 100 * whole / sum(stack["samples"] for stack in stacks)


def work(cgroup, seconds):
    end = cgroup.cpu_seconds() + seconds
    while cgroup.cpu_seconds() < end:
        time.sleep(0.1)


def always_on(name, source):
    with Cgroup() as cgroup, Perfd(cgroup) as perfd:
        for title in f"{name}: whole stacks, first 5 s of a new binary", "  of its next process":
            cgroup.kill()
            with running(cgroup, source) as (process, _):
                work(cgroup, 5)
                yield Row(title, percent_whole(stacks_of(perfd, "--pid", process.pid)), unit="%",
                          at_least=95)
        cgroup.kill()
        with running(cgroup, source):
            work(cgroup, 5 + 25 * SCALE)
            first, since = meter.read(perfd), time.time()
            work(cgroup, 30 * SCALE)
            used = meter.read(perfd) - first
        yield Row("  once warm", percent_whole(stacks_of(perfd, "--since", f"@{since:.3f}")),
                  unit="%", at_least=99)
        yield Row("  perfd's share of its CPU time", 100 * used.cpu_seconds / used.load_seconds,
                  unit="%", at_most=0.3)


def our_chains(stacks):
    for stack in stacks:
        if not any("Heap::CollectGarbage" in frame["function"] for frame in stack["frames"]):
            yield stack["samples"], [
                (frame["function"], Path(frame["file"]).name) for frame in stack["frames"]
                if frame["kind"] in ("interpreted", "inlined") and "file" in frame]


def their_chains(profile):
    nodes = {node["id"]: node for node in profile["nodes"]}
    parents = {child: node["id"] for node in nodes.values() for child in node.get("children", ())}
    for number, count in collections.Counter(profile["samples"]).items():
        chain = []
        while number:
            frame = nodes[number]["callFrame"]
            if frame["url"]:
                chain.insert(0, (frame["functionName"] or "<anonymous>", Path(frame["url"]).name))
            number = parents.get(number)
        yield count, chain


def shares(chains, functions_of):
    counts = collections.Counter()
    for count, chain in chains:
        for function in functions_of(chain):
            counts[function] += count
    whole = sum(counts.values())
    return {function: count / whole for function, count in counts.items()}


def overlap(ours, theirs, functions_of):
    other = shares(theirs, functions_of)
    return 100 * sum(min(share, other.get(function, 0))
                     for function, share in shares(ours, functions_of).items())


def agreement(name, source):
    with (Cgroup() as cgroup, Perfd(cgroup, "Limits.CPU=100%", frequency=997) as perfd,
          running(cgroup, source, "--cpu-prof", "--cpu-prof-name=own.json") as (process, place)):
        work(cgroup, 40 * SCALE)
        until = time.time()  # node does not profile the writing of its profile
        process.terminate()
        process.wait()
        ours = list(our_chains(stacks_of(perfd, "--until", f"@{until:.3f}")))
        theirs = list(their_chains(json.loads((place / "own.json").read_text())))
    for title, functions_of in ("total", set), ("own", lambda chain: chain[-1:]):
        yield Row(f"{name}: agreement by function, {title} time",
                  overlap(ours, theirs, functions_of), unit="%", at_least=90)
    single = [(1, chain) for count, chain in ours for _ in range(count)]
    random.Random(0).shuffle(single)
    yield Row("  of two random halves of perfd's samples",
              overlap(single[::2], single[1::2], lambda chain: chain[-1:]), unit="%")


def measure():
    for name, source in ("tsc", COMPILER), ("HTTP server", SERVER):
        yield from always_on(name, source)
        yield from agreement(name, source)
