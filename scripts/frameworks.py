"""Runs `harness verify` on each framework, and rewrites the tables in docs/frameworks.md.

With `--typescript`, it rewrites only the table of the TypeScript frameworks.

With `--wrappers`, it changes no file. It then tests our three `Guard` classes, each with
`harness verify`, pytest and mypy.

It needs cargo and npm. Each Python framework gets a virtual environment under target/.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target" / "environments"
# A wrapped framework must pass this many of the verifier's first cases, `hold` to `receipts`. Of the
# other cases it may skip some, and fail none.
GUARANTEES = 11
# Each probe's name, with its title in the table and the packages to install for it.
FRAMEWORKS = {
    "langgraph": (
        "LangGraph",
        "langgraph==1.3.6 langchain==1.7.1 langchain-openai==1.8.11 langgraph-checkpoint-sqlite==3.1.2",
    ),
    "openai-agents": ("OpenAI Agents", "openai-agents==0.28.0"),
    "pydantic-ai": ("PydanticAI", "pydantic-ai-slim[openai]==2.82.0"),
    "google-adk": ("Google ADK", "google-adk==2.17.1 litellm==1.114.2"),
    "autogen": ("AutoGen", "autogen-agentchat==0.7.5 autogen-ext[openai]==0.7.5"),
    "crewai": ("CrewAI", "crewai==1.15.44"),
}
# The frameworks that have a `Guard`, each with its import name. pytest selects tests by that name.
WRAPPED = {"langgraph": "langgraph", "openai-agents": "agents", "pydantic-ai": "pydantic_ai"}
# The name of each probe in typescript/src/probes, with its title in the table.
TYPESCRIPT = {"ai": "Vercel AI SDK", "openai-agents": "OpenAI Agents", "langchain": "LangChain"}


def run(*words: str | Path, cwd: Path = ROOT) -> None:
    subprocess.run(words, check=True, cwd=cwd)


def build_wheel() -> Path:
    run(sys.executable, "-m", "venv", WORK / "tools")
    run(WORK / "tools/bin/pip", "install", "--quiet", "maturin", "uv")
    build = ["build", "--quiet", "--locked", "--profile=dev", "--auditwheel=skip", "--out"]
    run(WORK / "tools/bin/maturin", *build, WORK / "wheel", cwd=ROOT / "python")
    return max((WORK / "wheel").glob("*.whl"), key=os.path.getmtime)


def environment(name: str, wheel: Path) -> Path:
    """Installs the wheel and one framework into a virtual environment, and returns its `bin`."""
    uv, folder = WORK / "tools/bin/uv", WORK / name
    run(uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder)
    wanted = ["--reinstall-package=agent-boundary", "pytest", "mypy", *FRAMEWORKS[name][1].split()]
    run(uv, "pip", "install", "--quiet", "--python", folder, wheel, *wanted)
    return folder / "bin"


def verify_python(programs: Path, name: str, is_wrapped: bool) -> Any:
    probe = [str(programs / "python"), "-m", "agent_boundary.probes", name]
    return verify(programs / "harness", probe, is_wrapped)


def verify(harness: Path, probe: list[str], is_wrapped: bool) -> Any:
    """Runs `harness verify` on one probe, and returns the JSON report."""
    name = probe[-1]
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as out, (WORK / f"{name}.log").open("a") as log:
        command = [str(harness), "verify", "--out", out, "--"]
        subprocess.run(
            command + probe + ["--wrapped"] * is_wrapped, check=False, cwd=out, stderr=log
        )
        report = json.loads(Path(out, "protocol.json").read_text())
    if is_wrapped and any(check["verdict"] != "pass" for check in report["checks"][:GUARANTEES]):
        sys.exit(f"wrapped, {name} misses a guarantee")
    if is_wrapped and any(check["verdict"] == "fail" for check in report["checks"]):
        sys.exit(f"wrapped, {name} fails a case")
    if any(check["verdict"] == "error" for check in report["checks"]):
        sys.exit(f"a case could not be judged; see {log.name}")
    return report


def table(columns: dict[str, Any]) -> str:
    def cell(check: Any) -> str:
        return {"pass": "pass", "skip": "–"}.get(check["verdict"], f"**{check['code']}**")

    def tally(report: Any) -> str:
        verdicts = [check["verdict"] for check in report["checks"]]
        return " / ".join(str(verdicts.count(verdict)) for verdict in ("pass", "fail", "skip"))

    reports = list(columns.values())
    rows = [["Case", *columns], ["---"] * (len(columns) + 1)]
    rows.append(["Version", *(report["system"]["version"] for report in reports)])
    for checks in zip(*(report["checks"] for report in reports), strict=True):
        rows.append([f"`{checks[0]['case']}`", *map(cell, checks)])
    rows.append(["Pass / fail / skip", *map(tally, reports)])
    lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{lines}\nMade by {reports[0]['environment']}, under `run-wide`.\n"


def check_wrappers(wheel: Path) -> None:
    for name, module in WRAPPED.items():
        programs, file = environment(name, wheel), name.replace("-", "_")
        verify_python(programs, name, True)
        # The tests skip themselves if this import fails, so check it first.
        run(programs / "python", "-c", f"import {module}")
        tests = ["wrappers", "wrapper_resumes", "wrapper_reach", "wrapper_provenance", "docstrings"]
        run(programs / "pytest", "-q", "-k", module, *(f"python/tests/test_{t}.py" for t in tests))
        files = [f"agent_boundary/{file}.py", f"agent_boundary/probes/{file}.py"]
        run(programs / "mypy", *files, cwd=ROOT / "python")


def write_python_table(wheel: Path) -> None:
    columns = {}
    for name, (title, _) in FRAMEWORKS.items():
        programs = environment(name, wheel)
        columns[title] = verify_python(programs, name, False)
        if name in WRAPPED:
            columns[f"{title}, wrapped"] = verify_python(programs, name, True)
    write_table("table", columns)


def write_typescript_table() -> None:
    run("cargo", "build", "--quiet", "--workspace", "--bin", "harness", "--example", "sandboxed_shell")
    run("npm", "ci", "--silent", "--ignore-scripts", cwd=ROOT / "typescript")
    run("npm", "run", "--silent", "build", cwd=ROOT / "typescript")
    harness = ROOT / "target/debug/harness"
    os.environ["HARNESS_BIN"] = str(harness)
    main = ["node", str(ROOT / "typescript/dist/probes/main.js")]
    columns = {"Our client alone": verify(harness, [*main, "client"], True)}
    for name, title in TYPESCRIPT.items():
        columns[title] = verify(harness, [*main, name], False)
        columns[f"{title}, wrapped"] = verify(harness, [*main, name], True)
    write_table("typescript", columns)


def write_table(marker: str, columns: dict[str, Any]) -> None:
    page = ROOT / "docs" / "frameworks.md"
    between = re.compile(rf"(?<=<!-- {marker} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: table(columns), page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--wrappers"]:
            check_wrappers(build_wheel())
        case ["--typescript"]:
            write_typescript_table()
        case []:
            write_python_table(build_wheel())
            write_typescript_table()
        case _:
            sys.exit(__doc__)
