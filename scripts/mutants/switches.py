"""Copies the source, and gives each function one body for each of its mutants.

A number chooses among the bodies at run time. It is passed as the process's limit on real-time
processor use. Nothing else reads that limit, and a child inherits it even if its test clears the
environment.
"""

import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

FIRST_TRACE = 1_000_000
"""A number from here on chooses no mutant. It has the process note the functions that it runs."""

SWITCH = """
pub(crate) fn chosen_mutant(function: usize) -> u64 {
    use std::io::Write;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    static IS_NOTED: [AtomicBool; 9999] = [const { AtomicBool::new(false) }; 9999];
    static CHOSEN: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| {
        let limits = std::fs::read_to_string("/proc/self/limits").unwrap_or_default();
        let limit = limits.lines().find_map(|line| line.strip_prefix("Max realtime timeout"));
        limit.and_then(|limit| limit.split_whitespace().next()?.parse().ok()).unwrap_or(0)
    });
    let chosen = *CHOSEN;
    if chosen >= FIRST_TRACE && !IS_NOTED[function].swap(true, Relaxed) {
        let file = std::fs::File::options().append(true).open(REACHED_FILE);
        _ = file.and_then(|mut it| it.write_all(format!("{chosen} {function}\\n").as_bytes()));
    }
    chosen
}
"""
SIGNATURE_END = re.compile(r"^(?!\s*(//|#)).*\{$", re.MULTILINE)


class Mutant:
    """One entry of `cargo mutants --list --json`, and what became of it."""

    def __init__(self, number: int, entry: dict[str, Any]) -> None:
        self.number = number
        self.name: str = entry["name"]
        self.file: str = entry["file"]
        self.entry = entry
        self.function = 0
        """The number under which its function notes that a test has reached it."""
        self.outcome = "" if entry["function"] else "not tried"


class Tree:
    """The copy of the source that holds the mutants."""

    def __init__(self, root: Path, work: Path, mutants: list[Mutant]) -> None:
        self.root, self.copy, self.mutants = root, work / "source", mutants
        self.reached_file = work / "reached.txt"
        self.lines: dict[tuple[str, int], list[Mutant]] = {}
        """For each line of the copy, the mutants that are at fault if it does not compile."""
        shutil.rmtree(self.copy, ignore_errors=True)
        listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(listing, cwd=root, text=True).splitlines():
            (self.copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(root / name, self.copy / name)
        switch = SWITCH.replace("FIRST_TRACE", str(FIRST_TRACE))
        switch = switch.replace("REACHED_FILE", json.dumps(str(self.reached_file)))
        library = self.copy / "src/lib.rs"
        library.write_text(f"#![allow(warnings)]\n{library.read_text()}{switch}")

    def switchable(self) -> list[Mutant]:
        return [mutant for mutant in self.mutants if not mutant.outcome]

    def build_tests(self) -> dict[Path, Path]:
        """Drops mutants until the rest compile. Returns each test program, with its folder."""
        while True:
            self.write_switches()
            messages = self.cargo("test", "--no-run", "--workspace", "--lib", "--test", "it")
            errors = [it["message"] for it in messages if it.get("message", {}).get("spans")]
            errors = [error for error in errors if error["level"] == "error"]
            if not errors:
                break
            for error in errors:
                self.drop_cause_of(error)
        assert messages[-1]["success"], "the build has failed"
        tests = [it for it in messages if it.get("executable") and it["profile"]["test"]]
        return {Path(it["executable"]): Path(it["manifest_path"]).parent for it in tests}

    def drop_cause_of(self, error: dict[str, Any]) -> None:
        span = next(span for span in error["spans"] if span["is_primary"])
        while span["expansion"]:
            span = span["expansion"]["span"]
        at_fault = self.lines.get((os.path.normpath(span["file_name"]), span["line_start"]))
        assert at_fault, error["rendered"]
        for mutant in at_fault:
            # Bodies that return an `impl Trait` can be valid one by one, and still differ in type.
            is_valid_alone = len(at_fault) > 1 or "impl " in mutant.entry["function"]["return_type"]
            mutant.outcome = mutant.outcome or ("not tried" if is_valid_alone else "do not compile")

    def write_switches(self) -> None:
        by_file = defaultdict(list)
        for mutant in self.mutants:
            by_file[mutant.file].append(mutant)
        self.lines.clear()
        for file, mutants in by_file.items():
            pieces = with_switches((self.root / file).read_text(), mutants)
            line = 1
            for text, at_fault in pieces:
                end = line + text.count("\n")
                self.lines.update({(file, number): at_fault for number in range(line, end)})
                line = end
            (self.copy / file).write_text("".join(text for text, _ in pieces))

    def cargo(self, *words: str) -> list[dict[str, Any]]:
        # The dependencies of the usual build are used again. A setting of their own keeps these two
        # packages from overwriting that build's.
        own = [
            f"--config=profile.dev.package.{package}.codegen-units=62"
            for package in ("agent-boundary", "agent-boundary-cli")
        ]
        folders = {
            "CARGO_BUILD_BUILD_DIR": str(self.root / "target"),
            "CARGO_TARGET_DIR": str(self.copy.with_name("built")),
        }
        command = ["cargo", *words, *own, "--quiet", "--message-format=json"]
        built = subprocess.run(
            command, cwd=self.copy, env=os.environ | folders, stdout=subprocess.PIPE, check=False
        )
        return [json.loads(line) for line in built.stdout.splitlines()]


def with_switches(source: str, mutants: list[Mutant]) -> list[tuple[str, list[Mutant]]]:
    """Returns the new text of a file in pieces of whole lines, each with the mutants behind it."""
    line_starts = [0, *(found.end() for found in re.finditer("\n", source))]

    def offsets(span: dict[str, dict[str, int]]) -> tuple[int, int]:
        ends = span["start"], span["end"]
        start, end = (line_starts[it["line"] - 1] + it["column"] - 1 for it in ends)
        return start, end

    by_function = defaultdict(list)
    for mutant in mutants:
        if not mutant.outcome:
            by_function[offsets(mutant.entry["function"]["span"])].append(mutant)

    pieces: list[tuple[str, list[Mutant]]] = []
    copied = 0
    for (start, end), own in sorted(by_function.items()):
        signature = SIGNATURE_END.search(source, source.rfind("\n", 0, start) + 1, end)
        # This leaves out a function inside another, and one that the compiler may have to run.
        if start < copied or not signature or "const fn" in source[start : signature.end()]:
            for mutant in own:
                mutant.outcome = "not tried"
            continue
        opens, closes, function = signature.end(), end - 1, own[0].number
        pieces.append((source[copied:opens] + "\n", own))
        pieces.append((f"match crate::chosen_mutant({function}) {{\n", own))
        for mutant in own:
            mutant.function = function
            before, after = offsets(mutant.entry["span"])
            # A field that is deleted from a struct expression takes its comma along.
            after += mutant.entry["genre"] == "StructField" and source[after] == ","
            body = source[opens:before] + mutant.entry["replacement"] + source[after:closes]
            pieces.append((f"{mutant.number} => {{{body}}}\n", [mutant]))
        pieces.append((f"_ => {{{source[opens:closes]}}}\n}}}}\n", own))
        copied = end
    return [*pieces, (source[copied:], [])]
