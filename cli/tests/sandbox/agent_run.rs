//! What the shell calls of one run share: `/tmp`, `localhost`, background processes and limits.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use crate::agent::{Agent, site};
use crate::network::server;
use crate::{Run, Tests, next_line};

pub fn tests() -> Tests {
    tests![
        a_background_server_answers_the_next_call_and_no_other_run,
        the_runs_end_takes_its_processes_and_its_tmp,
        another_tenants_run_of_the_same_name_has_its_own_tmp,
        a_cancelled_call_takes_its_own_processes_and_no_others,
        many_first_calls_at_once_share_one_tmp,
        a_published_port_answers_outside_and_another_is_pointed_out,
        an_own_server_is_reached_beside_a_listed_one_and_an_unlisted_one_is_not,
        the_machines_unlisted_server_is_explained_without_a_proxy_too,
        java_reaches_a_listed_host,
        fetch_in_node_reaches_a_listed_host,
        the_limit_on_memory_holds,
        the_limit_on_processes_holds_or_is_refused,
    ]
}

/// A server that says "ready" once it listens on the port in its argument, and then serves the project.
const SERVER: &str = "import http.server as h, os, sys\n\
    s = h.HTTPServer(('127.0.0.1', int(sys.argv[1])), h.SimpleHTTPRequestHandler)\n\
    print('ready', flush=True)\nos.close(1)\ns.serve_forever()";

fn start_server(agent: &Agent, port: u16) {
    agent.site.write("project/server.py", SERVER);
    let line = format!(
        "read -r < <(python3 server.py {port} 2>/dev/null </dev/null & echo $! > /tmp/pid)"
    );
    agent.script(&line).ok();
}

/// A port that is free on the machine, and that the kernel does not hand out by itself.
fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(21_000);
    let ports = std::iter::repeat_with(|| NEXT.fetch_add(1, SeqCst));
    ports.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

fn a_background_server_answers_the_next_call_and_no_other_run() {
    let (site, port) = (site(""), free_port());
    let (agent, other) = (
        Agent::claude(&site),
        Agent { site: &site, host: "claude", conversation: "two", tenant: "" },
    );
    start_server(&agent, port);
    let fetch = format!("curl -fsS localhost:{port}/sub/notes");
    assert_eq!(agent.run(&fetch).ok(), "plain");
    assert_eq!((other.run(&fetch).code, other.run("test -e /tmp/pid").code), (Some(7), Some(1)));
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());

    let (again, process) =
        (agent.run(&format!("python3 server.py {port}")), agent.run("cat /tmp/pid").ok());
    assert!(
        again.err.contains(&format!("process {} listens on port {port}", process.trim())),
        "{again:?}"
    );
    agent.run("kill $(cat /tmp/pid); tail --pid $(cat /tmp/pid) -s 0.01 -f /dev/null").ok();
    assert_eq!(agent.run(&fetch).code, Some(7));
}

fn the_runs_end_takes_its_processes_and_its_tmp() {
    let site = site("");
    let agent = Agent::claude(&site);
    let mut call =
        agent.shell("mkdir -p /tmp/a/b; chmod 500 /tmp/a; setsid sleep 600 & echo ready").ready();
    assert!(call.wait().unwrap().success());
    agent.run("pgrep sleep && test -d /tmp/a").ok();
    drop(agent);
    // The pipe only ends once the process that holds it is gone.
    call.stdout.unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(Agent::claude(&site).run("pgrep sleep || ls /tmp/a").code, Some(2));
}

fn a_cancelled_call_takes_its_own_processes_and_no_others() {
    let site = site("");
    let agent = Agent { site: &site, host: "codex", conversation: "one", tenant: "" };
    agent.run("sleep 601 >/dev/null 2>&1 &").ok();
    let mut call =
        agent.shell("trap '' HUP TERM; setsid sleep 602 & echo ready; sleep 603").ready();
    call.kill().and_then(|()| call.wait()).unwrap();
    call.stdout.unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(agent.run("pgrep -ax sleep | cut -d ' ' -f 3").ok(), "601\n");
}

fn many_first_calls_at_once_share_one_tmp() {
    let site = site("");
    let agent = Agent::claude(&site);
    let calls: Vec<_> = (0..12).map(|n| agent.shell(&format!("touch /tmp/made-{n}"))).collect();
    let started: Vec<_> = calls.into_iter().map(|mut call| call.spawn().unwrap()).collect();
    for ended in started.into_iter().map(|call| call.wait_with_output().unwrap()) {
        assert!(ended.status.success(), "{ended:?}");
    }
    assert_eq!(agent.run("ls /tmp | grep -c made-").ok(), "12\n");
}

fn a_published_port_answers_outside_and_another_is_pointed_out() {
    let (published, hidden, (taken, _)) = (free_port(), free_port(), server());
    let site = site(&format!("ports = [{published}, {taken}]"));
    let fetch = format!("curl -fsS localhost:{published}/sub/notes");
    {
        let agent = Agent::claude(&site);
        assert!(agent.run("true").err.contains(&format!("port {taken} cannot be published")));
        start_server(&agent, published);
        assert_eq!(site.outside(&fetch).run().ok(), "plain");
        let mut call = agent.shell(&format!("exec 2>&1; python3 server.py {hidden}"));
        let mut call = call.ready();
        let mut hint = [0; 70];
        call.stderr.as_mut().unwrap().read_exact(&mut hint).unwrap();
        assert!(
            String::from_utf8_lossy(&hint).contains(&format!("port {hidden} only answers inside"))
        );
        drop(agent);
        call.wait().unwrap();
    }
    assert_eq!(site.outside(&fetch).run().code, Some(7));

    let mut plain = site.inside(&format!("exec python3 server.py {published}")).spawn().unwrap();
    assert_eq!(next_line(&mut plain), "ready");
    assert_eq!(site.outside(&fetch).run().ok(), "plain");
    plain.kill().and_then(|()| plain.wait()).unwrap();
}

fn an_own_server_is_reached_beside_a_listed_one_and_an_unlisted_one_is_not() {
    let ((listed, heard), (unlisted, overheard), own) = (server(), server(), free_port());
    let site = site(&format!("[hosts]\nallow = ['localhost:{listed}']"));
    let agent = Agent::claude(&site);
    // A loop that waits for the server must not take our answer for the server's.
    assert_ne!(agent.run(&format!("curl -s localhost:{own}")).code, Some(0));
    assert_eq!(agent.denials(), "");
    start_server(&agent, own);
    assert_eq!(agent.run(&format!("curl -fsS localhost:{own}/sub/notes")).ok(), "plain");

    for option in ["", "--noproxy '*'"] {
        agent.run(&format!("curl -fsS {option} localhost:{listed}")).ok();
        heard.try_recv().unwrap();
        let ran = agent.script(&format!("curl -fsS {option} localhost:{unlisted}"));
        assert!(
            ran.err.contains(&format!("localhost:{unlisted}")) && ran.err.contains("hosts.allow"),
            "{ran:?}"
        );
    }
    assert!(overheard.try_recv().is_err());
    assert!(agent.denials().contains(&format!("localhost:{unlisted}")));
}

fn the_machines_unlisted_server_is_explained_without_a_proxy_too() {
    let (site, (port, heard)) = (site(""), server());
    let agent = Agent::claude(&site);
    assert!(
        agent
            .script(&format!("curl -fsS 127.0.0.1:{port}"))
            .err
            .contains("a `localhost` of its own")
    );
    assert!(heard.try_recv().is_err() && agent.denials().contains(&format!(":{port}")));
}

/// `program` fetches the URL in its argument, and knows nothing of proxies.
fn reaches_only_listed_hosts(file: &str, text: &str, program: &str) {
    let ((listed, heard), (unlisted, overheard)) = (server(), server());
    let site = site(&format!("[hosts]\nallow = ['app.localhost:{listed}', '127.0.0.1:{listed}']"));
    site.write(&format!("project/{file}"), text);
    let agent = Agent::claude(&site);
    let line = format!(
        "{program} {file} http://app.localhost:{listed}/ http://127.0.0.1:{listed}/ http://127.0.0.1:{unlisted}/"
    );
    site.write("project/script.sh", &line);
    for mut command in [agent.shell("sh script.sh"), site.inside(&line)] {
        let ran = command.run();
        assert_eq!((heard.try_iter().count(), overheard.try_iter().count()), (2, 0), "{ran:?}");
    }
}

fn java_reaches_a_listed_host() {
    let text = "class Get { public static void main(String[] urls) throws Exception {\n\
        for (String url : urls) java.net.URI.create(url).toURL().openStream().close(); } }";
    reaches_only_listed_hosts("Get.java", text, "java");
}

fn fetch_in_node_reaches_a_listed_host() {
    reaches_only_listed_hosts(
        "get.mjs",
        "for (const url of process.argv.slice(2)) await fetch(url)",
        "node",
    );
}

/// What `exec --status` says about a limit.
fn means(limit: &str) -> String {
    let status = site("").harness(&["exec", "--status"]).run().ok();
    status.lines().find(|line| line.starts_with(limit)).unwrap().into()
}

fn the_limit_on_memory_holds() {
    let fill =
        |megabytes: u32| format!("python3 -c 'print(len(b\"x\" * ({megabytes} << 20)) > 0)'");
    assert_eq!(Agent::claude(&site("")).run(&fill(300)).ok(), "True\n");
    let site = site("memory = '128M'");
    let agent = Agent::claude(&site);
    for ran in [agent.run(&fill(300)), site.inside(&fill(300)).run()] {
        assert!(ran.code != Some(0) && ran.out.is_empty(), "{ran:?}");
        // Only a cgroup tells that it has stopped something.
        assert_eq!(
            ran.err.contains("sandbox.memory"),
            means("memory").contains("by cgroup"),
            "{ran:?}"
        );
    }
    assert_eq!(agent.run(&fill(20)).ok(), "True\n");
}

fn the_limit_on_processes_holds_or_is_refused() {
    let count = "import os, signal\nmade = []\ntry:\n  while len(made) < 60:\n    made.append(os.fork() or signal.pause())\n\
        finally:\n  print(len(made))\n  for child in made: os.kill(child, 9); os.wait()";
    let most = |more: &str| {
        let site = site(more);
        site.write("project/count.py", count);
        Agent::claude(&site).run("python3 count.py")
    };
    assert_eq!(most("").ok(), "60\n");
    let ran = most("processes = 20");
    if means("processes").contains("cannot") {
        return assert!(ran.code == Some(125) && ran.err.contains("cannot be kept"), "{ran:?}");
    }
    assert!((10..20).contains(&ran.out.trim().parse().unwrap()), "{ran:?}");
}

fn another_tenants_run_of_the_same_name_has_its_own_tmp() {
    let site = site("");
    let (ours, theirs) = (Agent::claude(&site), Agent { tenant: "acme", ..Agent::claude(&site) });
    ours.script("echo ours > /tmp/note").ok();
    theirs.script("test ! -e /tmp/note && echo theirs > /tmp/note").ok();
    // What the sandbox stops is recorded in the hook's tenant, whatever the host's shell has.
    site.write("project/script.sh", "cat .env");
    theirs.shell("bash script.sh").env("HARNESS_TENANT", "globex").run();
    assert!(theirs.denials().contains(".env") && ours.denials().is_empty());
    drop(theirs);
    assert_eq!(ours.script("cat /tmp/note").ok().trim(), "ours");
}
