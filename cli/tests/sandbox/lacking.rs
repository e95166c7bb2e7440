//! The sandbox on a system that lacks namespaces, Landlock or seccomp.

use std::collections::BTreeMap;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::agent::Agent;
use crate::network::server;
use crate::process::{DETACHES, assert_tree_is_gone};
use crate::{Run, SECRET, Site, Tests};

pub fn tests() -> Tests {
    tests![
        it_refuses_to_run_and_names_the_piece_and_the_flag,
        the_flag_turns_off_nothing_that_is_there,
        each_piece_holds_what_it_can_without_another,
        with_no_piece_there_are_still_limits,
        init_says_so_and_a_starter_from_elsewhere_asks_as_before,
        init_and_doctor_say_that_a_subfolder_lacks_git,
    ]
}

/// Runs `test` as if the kernel lacked the comma-separated `pieces`. A seccomp filter makes their
/// system calls fail with ENOSYS, on a new thread and in the processes that it starts.
fn without(pieces: &str, test: impl FnOnce() + Send) {
    let calls = pieces.split(',').map(|piece| match piece {
        "namespaces" => libc::SYS_unshare,
        "landlock" => libc::SYS_landlock_create_ruleset,
        _ => libc::SYS_seccomp,
    });
    let rules: BTreeMap<_, _> = calls.map(|call| (call, Vec::new())).collect();
    let (absent, architecture) =
        (SeccompAction::Errno(libc::ENOSYS as u32), std::env::consts::ARCH.try_into().unwrap());
    let filter = BpfProgram::try_from(
        SeccompFilter::new(rules, SeccompAction::Allow, absent, architecture).unwrap(),
    )
    .unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&filter).unwrap();
            test();
        });
    });
}

fn it_refuses_to_run_and_names_the_piece_and_the_flag() {
    let site = Site::new("");
    assert_eq!(site.harness(&["exec", "--status"]).run().ok().matches("enforced").count(), 3);
    for (piece, other) in
        [("namespaces", "landlock"), ("landlock", "seccomp"), ("seccomp", "namespaces")]
    {
        without(piece, || {
            let status = site.harness(&["exec", "--status", "--json"]).run();
            let missing: Vec<_> =
                status.out.lines().filter(|line| line.contains(r#""available":false"#)).collect();
            assert!(
                status.code == Some(1) && missing.len() == 1 && missing[0].contains(piece),
                "{status:?}"
            );
            for (front_end, code) in [(&["exec"][..], 125), (&["mcp", "--sandbox"], 2)] {
                let ran = site
                    .harness(front_end)
                    .args(["--allow-missing", other, "--", "touch", "ran"])
                    .run();
                assert!(
                    ran.code == Some(code)
                        && ran.err.contains(&format!("--allow-missing {piece}.")),
                    "{ran:?}"
                );
            }
        });
    }
    assert!(!site.at("project/ran").exists());
}

fn the_flag_turns_off_nothing_that_is_there() {
    let ran = Site::new("")
        .harness(&[
            "exec",
            "--allow-missing",
            "namespaces,landlock,seccomp",
            "cat",
            "notes",
            ".env",
        ])
        .run();
    assert_eq!(ran.out, "plain");
}

fn each_piece_holds_what_it_can_without_another() {
    for piece in ["namespaces", "landlock", "seccomp"] {
        let (site, (port, heard)) = (Site::new(""), server());
        let line = format!(
            "{DETACHES}; echo x > $TMPDIR/t && cat notes; cat ../outside/key; echo x > ../docs/guide; curl -s 127.0.0.1:{port}; kill -STOP $PPID; sleep 600"
        );
        without(piece, || {
            let ran = site
                .harness(&["exec", "--timeout", "3s", "--allow-missing", piece, "sh", "-c", &line])
                .run();
            assert_eq!(
                (ran.code, &*ran.out),
                (Some(124), "ready\nplain"),
                "without {piece}: {ran:?}"
            );
        });
        assert_tree_is_gone(&site);
        assert_eq!(
            (site.read("docs/guide").unwrap().as_str(), heard.try_recv().ok()),
            ("plain", None)
        );
    }
}

fn with_no_piece_there_are_still_limits() {
    let (site, all) = (Site::new(""), "namespaces,landlock,seccomp");
    without(all, || {
        let line = "echo $API_KEY; cat ../outside/key; flock lock sleep 600";
        let ran = site
            .harness(&["exec", "--timeout", "2s", "--allow-missing", all, "sh", "-c", line])
            .env("API_KEY", "k")
            .run();
        assert_eq!((ran.code, ran.out), (Some(124), format!("\n{SECRET}")));
    });
    site.outside("flock --wait 60 lock true").run().ok();
}

/// The line of `harness doctor` about the sandbox.
fn doctors_line(site: &Site) -> String {
    let said = site.harness(&["doctor"]).run().out;
    said.lines().find(|line| line.starts_with("sandbox")).unwrap().into()
}

fn init_says_so_and_a_starter_from_elsewhere_asks_as_before() {
    let site = Site::new("");
    without("landlock", || {
        let said = site.harness(&["init", "--force"]).run().ok();
        assert!(said.contains("cannot enforce the sandbox: it has no landlock"), "{said}");
        assert!(!said.contains("will run in a sandbox"), "{said}");
    });
    assert!(!site.read("project/harness.toml").unwrap().contains("shell = true"));

    site.harness(&["init", "--force"]).run().ok();
    let lines = ["python3 -c 1", "rm x"];
    for line in lines {
        let reply = Agent::claude(&site).propose(line);
        assert!(
            reply["permissionDecision"] == "allow" && reply["updatedInput"].is_object(),
            "{reply}"
        );
    }
    without("landlock", || {
        let agent = Agent { site: &site, host: "claude", conversation: "two", tenant: "" };
        for line in lines.into_iter().chain(["ls"]) {
            let reply = agent.propose(line);
            assert_eq!(reply["permissionDecision"] == "ask", line != "ls", "{line}: {reply}");
            assert!(reply["updatedInput"].is_null(), "{reply}");
        }
        let said = doctors_line(&site);
        assert!(said.contains("cannot enforce it, because it has no landlock"), "{said}");
    });
}

fn init_and_doctor_say_that_a_subfolder_lacks_git() {
    let site = Site::new("");
    for (repository, is_subfolder, is_top) in
        [("outside/.git", false, false), (".git", true, false), ("project/.git", false, true)]
    {
        site.write(&format!("{repository}/HEAD"), "");
        let said = site.harness(&["init", "--force"]).run().ok();
        assert_eq!(said.contains("Commit harness.toml"), is_top, "{said}");
        for said in [said, doctors_line(&site)] {
            assert_eq!(said.contains("git does not work in the sandbox"), is_subfolder, "{said}");
        }
    }
}
