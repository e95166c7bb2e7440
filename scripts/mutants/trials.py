"""Tries each mutant against the tests that reach its function, each test in a process of its own."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from switches import FIRST_TRACE, Mutant

SLOWEST_TEST = 6
"""A test that takes more seconds than this is not used."""
MOST_MEMORY = 16 << 30


@dataclass(eq=False)
class Test:
    program: Path
    folder: Path
    name: str
    seconds: float = 0
    functions: set[int] = field(default_factory=set)

    def run(self, number: int, timeout: float) -> str:
        """Returns "passed", "failed" or "hung". `number` chooses the mutant."""
        limits = ["prlimit", f"--rttime={number}:", f"--data={MOST_MEMORY}", "--core=0"]
        process = subprocess.Popen(
            [*limits, self.program, "--exact", self.name],
            cwd=self.folder,
            # A function's stack frame now holds the variables of all its bodies.
            env=os.environ | {"RUST_MIN_STACK": str(64 << 20)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            return "failed" if process.wait(timeout) else "passed"
        except subprocess.TimeoutExpired:
            return "hung"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Trials:
    def __init__(self, programs: dict[Path, Path], names: re.Pattern[str], reached: Path) -> None:
        """Runs each test without a mutant, and keeps those that pass."""
        tests = [
            Test(program, folder, name)
            for program, folder in programs.items()
            for name in names_in(program)
            if names.search(name)
        ]

        def passes(index: int, test: Test) -> bool:
            since = time.monotonic()
            outcome = test.run(FIRST_TRACE + index, SLOWEST_TEST)
            test.seconds = time.monotonic() - since
            if outcome != "passed":
                print(f"left out: {test.name} {outcome}", file=sys.stderr)
            return outcome == "passed"

        reached.write_text("")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            passed = list(pool.map(passes, range(len(tests)), tests))
        for line in reached.read_text().splitlines():
            number, function = map(int, line.split())
            tests[number - FIRST_TRACE].functions.add(function)
        self.tests = [test for test, has_passed in zip(tests, passed, strict=True) if has_passed]
        self.catches: defaultdict[str, Counter[Test]] = defaultdict(Counter)
        print(f"{len(self.tests)} of {len(tests)} tests are used", file=sys.stderr)

    def run(self, mutants: list[Mutant], seconds: float) -> None:
        """Sets each mutant's outcome. It counts as missed after `seconds` of passing tests."""
        functions_in = defaultdict(set)
        for mutant in mutants:
            functions_in[mutant.file].add(mutant.function)

        def settle(mutant: Mutant) -> None:
            mutant.outcome = self.outcome_of(mutant, functions_in[mutant.file], seconds)
            print(mutant.outcome, mutant.name, file=sys.stderr)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(settle, mutants))

    def outcome_of(self, mutant: Mutant, neighbours: set[int], seconds: float) -> str:
        catches = self.catches[mutant.file]

        words = set(re.findall("[a-z]{4}", " ".join(Path(mutant.file).with_suffix("").parts[-2:])))

        def promise(test: Test) -> float:
            """A test is likely to notice if it is named like the file, or has caught others there."""
            likeness = sum(word in test.name for word in words) / max(len(words), 1)
            share = len(test.functions & neighbours) / len(neighbours)
            return (100 * likeness**2 + share**4 + min(catches[test], 5)) / (test.seconds + 0.3)

        reaching = [test for test in self.tests if mutant.function in test.functions]
        for test in sorted(reaching, key=promise, reverse=True):
            outcome = test.run(mutant.number, 5 + 5 * test.seconds)
            # The second run keeps a test that fails by chance from counting as a catch.
            if outcome == "hung" or outcome == "failed" == test.run(mutant.number, 60):
                catches[test] += outcome == "failed"
                return "caught" if outcome == "failed" else "caught by a hang"
            if (seconds := seconds - test.seconds) < 0:
                break
        return "missed"


def names_in(program: Path) -> list[str]:
    def listed(*options: str) -> set[str]:
        printed = subprocess.check_output([program, "--list", *options], text=True)
        return set(re.findall(r"^(.*): test$", printed, re.MULTILINE))

    return sorted(listed() - listed("--ignored"))
