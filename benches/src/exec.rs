//! Times `harness exec` against bubblewrap.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::process::{Command, Stdio};

use agent_boundary::policy::Policy;

use crate::commands::{harness, succeed};
use crate::{race, row, scratch};

pub fn run() {
    let folder = scratch();
    let (mut ours, project) = (harness(folder.path()), folder.path().join("project"));
    fs::write(
        project.join("harness.toml"),
        "version = 1\npaths.write = ['.']\npaths.deny = ['.env']",
    )
    .unwrap();
    fs::write(project.join(".env"), "").unwrap();
    ours.args(["exec", "--", "true"]);
    let mut peer = bubblewrap(harness(folder.path()), &project);
    let sandbox = Policy::load(project.join("harness.toml")).unwrap().sandbox().unwrap();
    let in_process = || assert!(sandbox.command("true").current_dir(&project).run().is_ok());
    let [theirs, command, small] = race(
        200,
        [Box::new(|| succeed(&mut peer)), Box::new(|| succeed(&mut ours)), Box::new(in_process)],
    );
    row("`exec -- true`", command, ("bubblewrap", theirs), Some(1.0));
    row("The same as a library call", small, ("bubblewrap", theirs), None);
    let ballast = black_box(vec![1u8; 500 << 20]);
    let [_, _, large] = race(
        200,
        [Box::new(|| succeed(&mut peer)), Box::new(|| succeed(&mut ours)), Box::new(in_process)],
    );
    row("That call from a 500 MB parent", large, ("a small parent", small), Some(1.2));
    drop(ballast);
}

/// Builds a bubblewrap command with the mounts that our sandbox has, so that both do the same work.
pub fn bubblewrap(mut ours: Command, project: &Path) -> Command {
    let inside = ours.args(["exec", "--", "cat", "/proc/self/mountinfo"]).stdout(Stdio::piped());
    let mounts = String::from_utf8(inside.output().unwrap().stdout).unwrap();
    let places = mounts.lines().map(|line| line.split(' ').nth(4).unwrap());
    let system: Vec<_> = places
        .filter(|at| ["/usr", "/etc/", "/sys/"].iter().any(|top| at.starts_with(top)))
        .collect();
    assert!(system.contains(&"/etc/passwd"), "{mounts}");
    let mut peer = Command::new("bwrap");
    let own = "--unshare-all --die-with-parent --new-session --clearenv --proc /proc --dev /dev --tmpfs /tmp \
               --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64";
    peer.args(own.split_whitespace()).args(system.into_iter().flat_map(|at| ["--ro-bind", at, at]));
    peer.arg("--bind").args([project, project]);
    peer.arg("--ro-bind").args([project.join("harness.toml"), project.join("harness.toml")]);
    peer.args(["--ro-bind", "/dev/null"]).arg(project.join(".env")).arg("/bin/true");
    peer
}
