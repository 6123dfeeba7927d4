"""A program without names, whose debug file is kept where nothing looks for it."""

import shutil

from harness import ROOT, compile_program, run


class Stripped:
    def __init__(self, directory, *flags):
        (directory / "kept").mkdir()
        self.path, self.debug = directory / "spinner", directory / "kept" / "symbols"
        self.unstripped = compile_program(ROOT / "tests/e2e/programs/spinner.c",
                                          directory / "kept" / "spinner", "-g", "-Wl,--build-id",
                                          *flags)
        run("objcopy", "--only-keep-debug", self.unstripped, self.debug)
        run("objcopy", "-S", f"--add-gnu-debuglink={self.debug}", self.unstripped, self.path)
        self.build_id = run("readelf", "-n", self.path).stdout.split("Build ID:")[1].split()[0]

    def install(self, root):
        path = root / ".build-id" / self.build_id[:2] / f"{self.build_id[2:]}.debug"
        path.parent.mkdir(parents=True)
        shutil.copy(self.debug, path)
