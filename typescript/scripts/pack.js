// Makes the packages to install or publish: agent-boundary itself, and one with the engine for each platform.
//
//     node scripts/pack.js OUT [PLATFORM=]PROGRAM…
//
// PROGRAM is a built `harness`. PLATFORM is as Node names it, such as linux-x64, and by default this machine's.

import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const [out, ...programs] = process.argv.slice(2);
if (programs.length === 0) {
  console.error("usage: node scripts/pack.js OUT [PLATFORM=]PROGRAM…");
  process.exit(2);
}

const source = fileURLToPath(new URL("..", import.meta.url));
const manifest = JSON.parse(readFileSync(join(source, "package.json"), "utf8"));
const { version, license } = manifest;

/** Runs `npm pack` in a new folder that has this manifest, the licences, and whatever `fill` puts there. */
function pack(packageJson, fill) {
  const folder = mkdtempSync(join(tmpdir(), "agent-boundary-"));
  try {
    const licences = ["LICENSE-MIT", "LICENSE-APACHE"];
    for (const name of licences) cpSync(join(source, "..", name), join(folder, name));
    const files = [...packageJson.files, ...licences];
    writeFileSync(join(folder, "package.json"), JSON.stringify({ ...packageJson, files }, null, 2));
    fill(folder);
    execFileSync("npm", ["pack", "--silent", "--pack-destination", resolve(out)], { cwd: folder, stdio: "inherit" });
  } finally {
    rmSync(folder, { recursive: true });
  }
}

mkdirSync(out, { recursive: true });
// npm installs only the one of these whose `os` and `cpu` match. They are not in the source's package.json, where
// `npm ci` would look for them in the registry.
const optionalDependencies = {};
for (const given of programs) {
  const [, os = process.platform, cpu = process.arch, program] = /^(?:(\w+)-(\w+)=)?(.*)$/s.exec(given);
  const name = `@agent-boundary/${os}-${cpu}`;
  const description = `The engine of agent-boundary, for ${os} on ${cpu}`;
  optionalDependencies[name] = version;
  pack(
    { name, version, description, license, os: [os], cpu: [cpu], preferUnplugged: true, files: ["bin"] },
    (folder) => {
      cpSync(program, join(folder, "bin/harness"));
      chmodSync(join(folder, "bin/harness"), 0o755);
    },
  );
}

execFileSync("npm", ["run", "--silent", "build"], { cwd: source, stdio: "inherit" });
const forDevelopment = { scripts: undefined, devDependencies: undefined, prettier: undefined };
pack({ ...manifest, ...forDevelopment, optionalDependencies }, (folder) => {
  for (const name of ["dist", "README.md"]) cpSync(join(source, name), join(folder, name), { recursive: true });
});
