//! The thread on which the relays run. It finds or begins the session that each request belongs to.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use agent_boundary::gateway::Principal;
use axum::http::{HeaderValue, Method, StatusCode};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, LocalSet, spawn_local};
use tokio::time::sleep;

use super::job::{Job, Refusal, Target};
use super::session::{self, Session};
use super::stateless;
use crate::frontends::mcp::live_policy::LivePolicy;
use crate::frontends::mcp::settings::{Settings, Team, WAIT};
use crate::frontends::mcp::upstream::Upstream;
use crate::frontends::serve::http::server::{Server, log};
use crate::support::live_policy::PolicyFile;
use crate::support::mcp::address::Address;
use crate::support::mcp::process::ServerProcess;
use crate::support::mcp::protocol::{self, INTERNAL_ERROR, INVALID_REQUEST, SESSION_HEADER};
use crate::support::{Failure, GlobalOptions, tokens};

/// How long a call may go on without its client. It fits into the time that the server has to stop.
const GRACE: Duration = Duration::from_secs(20);
/// At a token's limit, a session that has been idle for this long makes room. Many clients never end theirs.
const IDLE_ENOUGH_TO_EVICT: Duration = Duration::from_secs(60);
/// What any program needs. The server's other variables hold its own secrets, and those of other MCP servers.
const USUAL_VARIABLES: [&str; 7] = ["HOME", "LANG", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER"];

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// A legacy session's id.
    Id(String),
    Stateless(Box<Target>),
}

struct Host {
    server: Arc<Server>,
    sessions: RefCell<HashMap<Key, Rc<Session>>>,
    /// Each session's task, which lasts until its calls have ended.
    running: RefCell<JoinSet<()>>,
}

/// Starts the thread. The receiver completes once the server has been stopped, and every session has ended.
pub(in crate::frontends::serve::http) fn start(
    server: Arc<Server>,
) -> Result<(mpsc::UnboundedSender<Job>, oneshot::Receiver<()>), Failure> {
    // The queue needs no bound of its own, since each job counts against its token's limit.
    let ((jobs, mut queue), (has_ended, ended)) = (mpsc::unbounded_channel(), oneshot::channel());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let work = async move || {
        let host =
            Rc::new(Host { server, sessions: RefCell::default(), running: RefCell::default() });
        loop {
            tokio::select! {
                Some(job) = queue.recv() => drop(spawn_local(host.clone().serve(job))),
                () = host.server.stopping() => break,
            }
        }
        drop(queue);
        let mut running = host.running.take();
        while running.join_next().await.is_some() {}
        let _ = has_ended.send(());
    };
    // A rule's condition runs on this thread, and may be deeply nested.
    thread::Builder::new()
        .stack_size(8 << 20)
        .spawn(move || LocalSet::new().block_on(&runtime, work()))?;
    Ok((jobs, ended))
}

impl Host {
    async fn serve(self: Rc<Self>, mut job: Job) {
        let body = std::mem::take(&mut job.body);
        let (line, message) =
            match (job.method == Method::POST).then(|| session::parse(&body)).transpose() {
                Ok(parsed) => parsed.unwrap_or_default(),
                Err(why) => {
                    return job
                        .refuse(&Value::Null, (StatusCode::BAD_REQUEST, INVALID_REQUEST, why));
                }
            };
        drop(body);
        match self.session_for(&job, &message) {
            Err(refusal) => job.refuse(message.get("id").unwrap_or(&Value::Null), refusal),
            Ok((_, session)) if job.method == Method::POST => {
                session.post(job, line, message).await
            }
            Ok((key, session)) if job.method == Method::DELETE => {
                self.end(&key, &session);
                job.answer(StatusCode::OK);
            }
            Ok((_, session)) => session.get(job).await,
        }
    }

    fn session_for(
        self: &Rc<Self>,
        job: &Job,
        message: &Value,
    ) -> Result<(Key, Rc<Session>), Refusal> {
        let refused = |status, why: &str| (status, INVALID_REQUEST, why.into());
        let is_stateless = job.method == Method::POST && stateless::is_meant(job, message);
        let find = |key: &Key| {
            self.sessions.borrow().get(key).filter(|it| it.target == job.target).cloned()
        };
        let key = match job.header(SESSION_HEADER) {
            Some(id) if protocol::meta(message, protocol::VERSION).is_none() => {
                // Another token's session looks like one that has ended.
                let key = Key::Id(id.into());
                let session = find(&key).ok_or_else(|| {
                    refused(StatusCode::NOT_FOUND, "this session has ended; initialize again")
                })?;
                return Ok((key, session));
            }
            _ if is_stateless => Key::Stateless(Box::new(job.target.clone())),
            _ if protocol::method(message) == "initialize" => {
                Key::Id(tokens::random_secret().map_err(unavailable)?)
            }
            _ if job.method == Method::POST => {
                return Err(refused(
                    StatusCode::BAD_REQUEST,
                    "send `initialize` first, and then its Mcp-Session-Id",
                ));
            }
            _ => {
                return Err(refused(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "without a session there is only POST",
                ));
            }
        };
        let session = match find(&key) {
            Some(session) => session,
            None => self
                .make_room(&job.target.agent)
                .and_then(|()| self.begin(&key, &job.target).map_err(unavailable))?,
        };
        Ok((key, session))
    }

    fn make_room(&self, agent: &str) -> Result<(), Refusal> {
        let most = self.server.config.limits.mcp_sessions.get() as usize;
        let sessions = self.sessions.borrow();
        let own =
            Vec::from_iter(sessions.iter().filter(|(_, session)| session.target.agent == agent));
        if own.len() < most {
            return Ok(());
        }
        let idlest = own
            .into_iter()
            .max_by_key(|(_, it)| it.idle_time())
            .filter(|(_, it)| it.idle_time() >= IDLE_ENOUGH_TO_EVICT);
        let too_many = || {
            (
                StatusCode::TOO_MANY_REQUESTS,
                INTERNAL_ERROR,
                format!("{agent} is at the limit of {most} MCP sessions"),
            )
        };
        let (key, session) =
            idlest.map(|(key, session)| (key.clone(), session.clone())).ok_or_else(too_many)?;
        drop(sessions);
        self.end(&key, &session);
        Ok(())
    }

    /// Lets no more requests reach the session, and has it end once its calls have.
    fn end(&self, key: &Key, session: &Rc<Session>) {
        self.sessions.borrow_mut().retain(|own, other| own != key || !Rc::ptr_eq(other, session));
        session.close_listeners();
        session.end.notify_one();
    }

    fn begin(self: &Rc<Self>, key: &Key, target: &Target) -> Result<Rc<Session>, Failure> {
        let id = match key {
            Key::Id(id) => HeaderValue::from_str(id).ok(),
            Key::Stateless(_) => None,
        };
        let mut global = GlobalOptions {
            tenant: Some(target.tenant.clone()),
            ..self.server.engine.global().clone()
        };
        let file = PolicyFile::pin(&mut global)?;
        let upstream = upstream(target, &file, &global)
            .inspect_err(|why| log(format_args!("[servers.{}]: {why}", target.name)))?;
        let policy = LivePolicy::new(
            self.settings(target, id.is_none())?,
            file,
            global,
            self.server.engine.journal.clone(),
        );
        let (to_client, messages) = mpsc::channel(16);
        let (relay, ending) = upstream.relay(policy, to_client);
        let session = Rc::new(Session::new(self.server.clone(), target.clone(), id, relay));
        self.sessions.borrow_mut().insert(key.clone(), session.clone());

        let (host, key, own, mut running) =
            (self.clone(), key.clone(), session.clone(), self.running.borrow_mut());
        while running.try_join_next().is_some() {}
        running.spawn_local(async move {
            let client_leaves = async {
                host.is_over(&own).await;
                host.end(&key, &own);
            };
            let relayed = async {
                if !ending.after(client_leaves).await {
                    log(format_args!("[servers.{}] has ended by itself", own.target.name));
                    host.end(&key, &own);
                }
            };
            tokio::join!(relayed, own.deliver_all(messages));
        });
        Ok(session)
    }

    /// Completes when the session is to end.
    async fn is_over(&self, session: &Session) {
        let most = self.server.config.limits.mcp_idle.0;
        while let Some(left) = most.checked_sub(session.idle_time()) {
            tokio::select! {
                () = sleep(left) => {}
                () = session.end.notified() => return,
                () = self.server.stopping() => return,
            }
        }
    }

    fn settings(
        &self,
        Target { name, agent, roles, run, .. }: &Target,
        is_stateless: bool,
    ) -> Result<Settings, Failure> {
        let started = humantime::format_rfc3339_seconds(SystemTime::now());
        let unnamed = format!("{name}:{started}:{:.8}", tokens::random_secret()?);
        Ok(Settings {
            wait: Duration::from_secs(WAIT.into()),
            grace: GRACE,
            read_only: false,
            dry_run: false,
            trust_annotations: false,
            max_result: None,
            principal: roles.iter().fold(Principal::new(agent), Principal::role),
            run: format!("mcp:{agent}:{}", run.as_ref().unwrap_or(&unnamed)),
            // The ops under /v1 can name neither this scope nor this agent. So the token cannot report an outcome
            // there, or say that a person said something.
            scope: format!("mcp {agent}/{name}"),
            server: name.clone(),
            uses_http: true,
            team: Some(Team {
                agent: format!("{agent}/mcp"),
                inbox: self.server.link(None),
                is_shared: is_stateless && run.is_none(),
            }),
        })
    }
}

/// Starts the target's command in the policy's folder, or else connects to its URL.
fn upstream(
    Target { entry, .. }: &Target,
    policy: &PolicyFile,
    global: &GlobalOptions,
) -> Result<Upstream, Failure> {
    if let Some(address) = Address::of(entry)? {
        return Upstream::over_http(address);
    }
    let words = Vec::from_iter(entry.command.iter().map(OsString::from));
    Upstream::on_stdio(ServerProcess::start(&words, |command| {
        let names = USUAL_VARIABLES.into_iter().chain(entry.env.iter().map(String::as_str));
        command.env_clear().envs(names.filter_map(|name| Some((name, env::var_os(name)?))));
        command.current_dir(policy.path().with_file_name(""));
        global.pass_tenant_to(command);
    })?)
}

fn unavailable(failure: Failure) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, INTERNAL_ERROR, failure.to_string())
}
