"""Runs the mutation tests, with all mutants in one build. It needs cargo-mutants, and Linux.

`cargo mutants` builds each mutant by itself, which would take days on two cores. This takes its
list, and compiles every mutant into one copy of the source (`switches.py`). It then notes which
functions each test reaches, and tries each mutant against those tests alone (`trials.py`).
"""

import argparse
import collections
import json
import re
import subprocess
from pathlib import Path

from switches import Mutant, Tree
from trials import Trials

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/mutants", description=__doc__)
    parser.add_argument("files", nargs="*", help="globs; by default those of .cargo/mutants.toml")
    parser.add_argument("--again", action="store_true", help="only try what the last run missed")
    parser.add_argument("--tests", default="", help="only use tests whose names match this pattern")
    parser.add_argument("--seconds", type=float, default=30, help="of tests for each mutant")
    options = parser.parse_args()

    work = ROOT / "target/mutants"
    work.mkdir(parents=True, exist_ok=True)
    missed = work / "missed.txt"
    mutants = listed(options.files)
    if options.again:
        earlier = {without_position(name) for name in missed.read_text().splitlines()}
        mutants = [mutant for mutant in mutants if without_position(mutant.name) in earlier]

    tree = Tree(ROOT, work, mutants)
    trials = Trials(tree.build_tests(), re.compile(options.tests), tree.reached_file)
    trials.run(tree.switchable(), options.seconds)

    names = [mutant.name + "\n" for mutant in mutants if mutant.outcome == "missed"]
    missed.write_text("".join(names))
    print(*names, sep="", end="")
    for outcome, count in collections.Counter(mutant.outcome for mutant in mutants).most_common():
        print(f"{count:6} {outcome}")


def listed(files: list[str]) -> list[Mutant]:
    command = ["cargo", "mutants", "--list", "--json"]
    found = json.loads(subprocess.check_output(command, cwd=ROOT))
    wanted = [it for it in found if not files or any(Path(it["file"]).match(f) for f in files)]
    return [Mutant(number, entry) for number, entry in enumerate(wanted, 1)]


def without_position(name: str) -> str:
    """Lets a mutant be found again after lines have been added above it."""
    return re.sub(r":\d+:\d+", "", name)


main()
