"""run.py UNIT_PROGRAM...: runs those and the end-to-end tests, and prints one total."""

import collections
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

UNIT_TIMEOUT_S = 600


def run_unit(program):
    result = subprocess.run(["timeout", str(UNIT_TIMEOUT_S), program], stdin=subprocess.DEVNULL,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")

    def named(verdict):
        return re.findall(rf"^\[ +{verdict} +\] (\w+)$", result.stdout, re.MULTILINE)

    # cmocka names a failed or skipped test twice. A crash or a leak shows only in the exit status.
    counts = collections.Counter(passed=len(named("OK")), skipped=len(set(named("SKIPPED"))),
                                 failed=max(len(set(named("FAILED"))), int(result.returncode != 0)))
    details = result.stdout if counts["failed"] else ""
    print(f"{details}{'FAIL' if counts['failed'] else 'ok  '} {program} ({counts['passed']})\n",
          end="", flush=True)
    return counts


def run_pytest(marks):
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        result = subprocess.run([sys.executable, "-B", "-m", "pytest", "--durations=10",
                                 f"--junitxml={scratch}/report", "--ignore=tests/vm",
                                 "-m", f"{marks} and not all_versions", "tests"],
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        print(result.stdout, end="", flush=True)
        for case in ElementTree.parse(f"{scratch}/report").iter("testcase"):
            tags = {child.tag for child in case}
            failed = tags & {"failure", "error"}
            counts["failed" if failed else "skipped" if "skipped" in tags else "passed"] += 1
    counts["failed"] = max(counts["failed"], int(result.returncode != 0))
    return counts


def main(programs):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        # The tests that sample take longest, and run one at a time, beside all the others.
        runs = [pool.submit(run_pytest, marks) for marks in ("privileged", "not privileged")]
        runs += [pool.submit(run_unit, program) for program in programs]
    counts = sum((run.result() for run in runs), collections.Counter())
    if counts["skipped"]:
        print(f"{counts['skipped']} skipped, for the reasons above")
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
