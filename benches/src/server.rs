//! Times writes through `harness serve --listen`, beside the same writes in this process.
//!
//! Both have 64 callers, the same policy and a journal of their own. The clients share the machine with the
//! server, so they are as light as HTTP allows: one thread and one kept connection each.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use agent_boundary::gateway::{Journal, Request, Run};
use agent_boundary::harness::Call;
use agent_boundary::policy::Policy;
use serde_json::{Value, json};

use crate::{given, race, row, scratch};

const CALLERS: usize = 64;
const WRITES_EACH: usize = 40;
const POLICY: &str = "version = 1
tools.refund = {}
rules = [{ name = 'large', tools = ['refund'], when = 'args.cents > 10000', decision = 'ask' }]";

pub fn run() {
    let folder = scratch();
    let file = |name: &str| folder.path().join(name).display().to_string();
    compare("SQLite", folder.path(), Journal::sqlite(file("own.db")), &file("served.db"));
    let postgres = env::var("BENCH_POSTGRES").expect("set BENCH_POSTGRES, or use benches/run");
    compare(
        "Postgres",
        folder.path(),
        Journal::postgres(&format!("{postgres}/own")),
        &format!("{postgres}/served"),
    );
}

fn compare(store: &str, folder: &Path, own_journal: Journal, served_journal: &str) {
    fs::write(folder.join("harness.toml"), POLICY).unwrap();
    fs::write(folder.join("server.toml"), "version = 1\nlimits.requests_per_second = 1000000")
        .unwrap();
    let harness = |words: &str| {
        let mut command = Command::new(given("HARNESS_BIN"));
        command.args(words.split(' ')).current_dir(folder).env("HARNESS_JOURNAL", served_journal);
        command
    };
    let mut server = harness("--json serve --listen 127.0.0.1:0 --config server.toml");
    let mut server = server.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let greeting = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address =
        serde_json::from_str::<Value>(&greeting).unwrap()["address"].as_str().unwrap().to_owned();
    let token =
        String::from_utf8(harness("token create bench --as agent").output().unwrap().stdout)
            .unwrap();
    let mut clients =
        Vec::from_iter((0..CALLERS).map(|run| Client::connect(&address, token.trim(), run)));

    let policy = Policy::load(folder.join("harness.toml")).unwrap();
    let gateway = policy.gateway(own_journal).unwrap();
    let open =
        |run| gateway.open(policy.run_options(format!("run-{run}")), "bench").wait().unwrap();
    let mut runs = Vec::from_iter((0..CALLERS).map(open));

    let times = race(
        9,
        [Box::new(|| crowd(&mut clients, Client::write)), Box::new(|| crowd(&mut runs, write))],
    );
    server.kill().and_then(|()| server.wait()).unwrap();
    let [served, own] = times.map(|round| round / (CALLERS * WRITES_EACH) as f64);
    row(
        &format!("A write of {CALLERS} HTTP clients, on {store}"),
        served,
        ("the same in-process", own),
        Some(2.0),
    );
}

fn crowd<T: Send>(callers: &mut [T], write: fn(&mut T)) {
    thread::scope(|scope| {
        for caller in callers {
            scope.spawn(move || (0..WRITES_EACH).for_each(|_| write(caller)));
        }
    });
}

fn arguments() -> Value {
    json!({"order": fastrand::u32(..), "cents": 2500})
}

fn write(run: &mut Run) {
    let request = Request::new(Call::new("refund", arguments())).unnumbered();
    assert!(
        !run.run(request, |_| Ok::<_, String>("refunded".to_owned())).unwrap().unwrap().replayed
    );
}

struct Client {
    connection: BufReader<TcpStream>,
    token: String,
    run: String,
}

impl Client {
    fn connect(address: &str, token: &str, run: usize) -> Self {
        let connection = TcpStream::connect(address).unwrap();
        connection.set_nodelay(true).unwrap();
        Self {
            connection: BufReader::new(connection),
            token: token.into(),
            run: format!("run-{run}"),
        }
    }

    fn write(&mut self) {
        let call = json!({"run": {"name": self.run}, "call": {"name": "refund", "args": arguments()}, "client": self.run});
        let go = &self.post("call", &call)["go"];
        let done = self.post(
            "finish",
            &json!({"action": go["action"], "attempt": go["attempt"], "result": "refunded"}),
        );
        assert_eq!(done["ok"]["result"], "refunded", "{done}");
    }

    fn post(&mut self, op: &str, body: &Value) -> Value {
        let (body, token) = (body.to_string(), &self.token);
        let request = format!(
            "POST /v1/{op} HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {token}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        self.connection.get_mut().write_all(request.as_bytes()).unwrap();
        let head = self
            .connection
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty());
        let length =
            head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
        let mut reply = vec![0; length.unwrap()];
        self.connection.read_exact(&mut reply).unwrap();
        serde_json::from_slice(&reply).unwrap()
    }
}
