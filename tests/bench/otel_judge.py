"""One rule for both profilers' stacks of the loads in tests/bench/otel.

A stack is true if it begins where a thread begins and, on the main thread of a load with known
calls, follows those. Native frames are judged by address: the peer leaves names to a backend.
"""

import functools
import re

from harness import run

DIRECTORIES = ["usr/bin", "usr/lib/gcc", "usr/lib/jvm", "usr/lib/x86_64-linux-gnu"]
ENTRY_BYTES = 64  # _start, and ld.so's _dl_start_user after it
CALLS = [{"main"}, {"serve"}, {"render", "rank", "check"}]  # then come the libraries


class Judge:
    def __init__(self, root, program):
        self.paths = {path.name: path for directory in DIRECTORIES
                      for path in (root / directory).rglob("*")
                      if not path.is_symlink() and path.is_file()} | {program.name: program}
        self.program = program.name
        symbols = map(str.split, run("nm", "-S", program).stdout.splitlines())
        self.functions = {words[3]: range(int(words[0], 16), int(words[0], 16) + int(words[1], 16))
                          for words in symbols if len(words) == 4}
        self.starts = functools.cache(self._starts)
        self.segments = functools.cache(self._segments)

    def _segments(self, name):
        headers = run("readelf", "-lW", self.paths[name]).stdout if name in self.paths else ""
        return [[int(word, 16) for word in words]
                for words in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", headers)]

    def with_addresses(self, sample):
        """For a sample whose frames have file offsets, as perfd's do."""
        def placed(frame):
            return next((frame._replace(address=frame.address - offset + address)
                         for offset, address, size in self.segments(frame.object)
                         if offset <= frame.address < offset + size), frame)
        return sample._replace(frames=list(map(placed, sample.frames)))

    def _starts(self, name):
        """The entry point, and in libc the code whose unwind rules say that it has no caller."""
        if name not in self.paths:
            return []
        header = run("readelf", "-h", self.paths[name]).stdout
        entry = int(re.search(r"Entry point address:\s+(\w+)", header)[1], 16)
        ranges = [range(entry, entry + ENTRY_BYTES)]
        if name == "libc.so.6":
            rules = run("readelf", "--debug-dump=frames,no-follow-links", self.paths[name]).stdout
            found = re.findall(r"pc=(\w+)\.\.(\w+)\n(?: .*\n)*? +DW_CFA_undefined: r16", rules)
            ranges += [range(int(start, 16), int(end, 16)) for start, end in found]
        return ranges

    def _native_name(self, frame):
        return next((name for name, addresses in self.functions.items()
                     if frame.object == self.program and frame.address in addresses), "")

    def _calls(self, load, sample):
        """The frames of the load's language from main inwards, or None where they aren't known."""
        if load == "native":
            return list(map(self._native_name, sample.frames[3:]))  # after _start and libc's two
        if load == "Python":
            names = [frame.function for frame in sample.frames if frame.file.endswith(".py")]
            return names[1:] if names[:1] == ["<module>"] else []
        if load == "Java" and sample.thread == "java":
            return [re.sub(r"^(\S+ )?Mails\.|\(.*", "", frame.function) for frame in sample.frames
                    if frame.file.endswith(".java")]
        return None

    def is_true(self, load, sample):
        if not any(frame.address in start for frame in sample.frames[:1]
                   for start in self.starts(frame.object)):
            return False
        calls = self._calls(load, sample)
        return calls is None or bool(calls) and all(map(set.__contains__, CALLS, calls))

    def share(self, load, samples):
        return sum(self.is_true(load, sample) for sample in samples) / len(samples)
