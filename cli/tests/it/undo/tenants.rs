//! Two tenants' runs of one name, in one project.

use super::project;

#[test]
fn each_tenant_undoes_and_erases_only_its_own_run() {
    let project = project();
    for (tenant, file) in [("acme", "a"), ("globex", "g"), ("", "none")] {
        let call = project.shell_call("s1", "./script");
        let hook = |event| project.run(&["hook", "claude", "--tenant", tenant], call.event(event));
        assert_eq!(hook("PreToolUse").code, 0);
        project.sh(&format!("echo {tenant} >{file}"));
        assert!(hook("PostToolUse").is_silent_pass());
    }
    let changes = project.run(&["changes", "--tenant", "acme", "--diff"], "").out;
    assert!(changes.contains("+acme") && !changes.contains("globex"), "{changes}");
    assert!(changes.contains("`harness --tenant acme undo claude:s1`"), "{changes}");

    assert_eq!(project.run(&["erase", "claude:s1", "--tenant", "globex"], "").code, 0);
    assert_eq!(project.run(&["undo", "--yes", "claude:s1", "--tenant", "globex"], "").code, 2);
    let files = || ["a", "g", "none"].map(|file| project.has(file));
    project.undo(&["claude:s1", "--tenant", "acme"], 0);
    assert_eq!(files(), [false, true, true]);
    project.undo(&[], 0);
    assert_eq!(files(), [false, true, false]);
}
