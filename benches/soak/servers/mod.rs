//! Two `harness serve --listen` on the soak's journal, which are killed again and again. The workers and the
//! person then send each request to either of them, through `client.rs`, and `webhooks.rs` receives their webhooks.

pub mod client;
mod webhooks;

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{env, fs, thread};

use crate::Config;
use crate::tickets::{CREDITS_PER_ACCOUNT, TENANTS, tenant_name};
use webhooks::Webhooks;

pub struct Servers {
    webhooks: Webhooks,
    are_spared: Arc<AtomicBool>,
    is_over: Arc<AtomicBool>,
    /// Keeps the servers running, and returns how many it has killed.
    keeper: thread::JoinHandle<u64>,
}

/// The `harness` command, on the soak's policy and journal.
fn harness(config: &Config) -> Command {
    let mut command = Command::new(env::var_os("SOAK_SERVER").unwrap());
    command.current_dir(&config.folder).env("HARNESS_JOURNAL", &config.journal);
    command
}

impl Servers {
    /// Writes the policy, the tokens and the servers' addresses into the soak's folder, and starts the servers.
    pub fn start(config: &Config) -> Self {
        let (webhooks, write) = (Webhooks::start(), |name: &str, text: &str| {
            fs::write(config.folder.join(name), text).unwrap()
        });
        // This is what `worker::gateway` has in code.
        write("harness.toml", &format!(
            "version = 1
             approvals.barrier = 'per-action'
             tools = {{ pay.key = 'order', credit.key = 'order' }}
             rules = [{{ name = 'gated', tools = ['*'], when = 'args.order % 100 == 50', decision = 'ask' }}]
             budgets = [{{ name = 'credits', tools = ['credit'], sum = 'amount', max = {CREDITS_PER_ACCOUNT}, per = 'account', window = '24h' }}]"
        ));
        write(
            "server.toml",
            &format!(
                "version = 1
             limits = {{ lease = '2s', requests_per_second = 100000 }}
             webhooks = [{{ name = 'soak', url = '{}', secret = 'whsec_{}' }}]",
                webhooks.url,
                "A".repeat(32)
            ),
        );
        let token = |name: &str, words: &[&str]| {
            let made = harness(config)
                .args(["token", "create", name])
                .args(words)
                .stderr(Stdio::inherit())
                .output()
                .unwrap();
            write(&format!("token-of-{name}"), str::from_utf8(&made.stdout).unwrap().trim());
        };
        token("agent", &["--as", "agent", "--may", "choose-tenant,reconcile"]);
        (0..TENANTS).for_each(|tenant| {
            token(
                &format!("person-{tenant}"),
                &["--as", "approver", "--tenant", tenant_name(tenant)],
            )
        });
        // The system gives no outgoing connection a port this low, so each is still free after a kill.
        let is_free = |address: &String| TcpListener::bind(address).is_ok();
        let free = (fastrand::u16(20_000..30_000)..)
            .map(|port| format!("127.0.0.1:{port}"))
            .filter(is_free);
        let addresses = Vec::from_iter(free.take(2));
        write("servers", &addresses.join(" "));

        let (are_spared, is_over) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        let flags = (are_spared.clone(), is_over.clone());
        let keeper = config.spawn(move |config| keep(config, &addresses, &flags.0, &flags.1));
        Self { webhooks, are_spared, is_over, keeper }
    }

    /// Lets the servers send their last webhooks, and ends them. Returns what happened, and adds any faults.
    pub fn finish(self, config: &Config, faults: &mut Vec<String>) -> String {
        self.are_spared.store(true, SeqCst);
        let delivered = self.webhooks.check(config, faults);
        self.is_over.store(true, SeqCst);
        format!("{} kills of a server, {delivered}", self.keeper.join().unwrap())
    }
}

/// A server's process, which must not outlive the soak.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Kills a server about once a second, and now and then both. It also restarts one that could not start
/// because the journal was unavailable, as systemd would.
fn keep(
    config: &Config,
    addresses: &[String],
    are_spared: &AtomicBool,
    is_over: &AtomicBool,
) -> u64 {
    let start = |address: &String| {
        let mut server = harness(config);
        server.args(["serve", "--listen", address, "--config", "server.toml"]);
        Some(Running(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()))
    };
    let (mut servers, mut kills) = (Vec::from_iter(addresses.iter().map(start)), 0);
    while !is_over.load(SeqCst) {
        thread::sleep(Duration::from_millis(fastrand::u64(200..1800)));
        let victims = [[true, false], [false, true], [true, false], [false, true], [true, true]]
            [fastrand::usize(..5)];
        for (server, is_victim) in servers.iter_mut().zip(victims) {
            let has_ended =
                server.as_mut().is_some_and(|server| server.0.try_wait().unwrap().is_some());
            let is_killed = is_victim && !has_ended && !are_spared.load(SeqCst);
            kills += u64::from(is_killed);
            server.take_if(|_| is_killed || has_ended);
        }
        for (server, address) in
            servers.iter_mut().zip(addresses).filter(|(server, _)| server.is_none())
        {
            *server = start(address);
        }
    }
    kills
}
