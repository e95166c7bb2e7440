//! `harness exec --worker`: runs one ticket's line in the sandbox, and stays while its processes do.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use agent_boundary::harness::Call;
use agent_boundary::policy::{Loader, Sees};
use agent_boundary::sandbox::{self, End, Handle, Limit, Sandbox, Socket};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL};

use super::folder::RunFolder;
use super::messages::FromWorker;
use super::ticket::Ticket;
use super::{host_sandbox, keeper, last_folder, widening};
use crate::frontends::hook::conversation;
use crate::frontends::hook::hosts::Host;
use crate::support::refusal_log::RefusalLog;
use crate::support::relay::Relay;
use crate::support::remote::RemoteOptions;
use crate::support::undo::Recorder;
use crate::support::{
    Failure, GlobalOptions, gateways, locations, sandbox_stops, unpublished_ports,
};

/// How long a cancelled line has to clean up, as git must to remove its lock files.
const GRACE: Duration = Duration::from_millis(500);
/// How many servers are pointed out after one line.
const MAX_SERVERS: usize = 5;

/// Its stdin is the socket to the foreground process, on which the line's streams arrive.
pub(crate) fn run(action: &str, folder: &Path) -> Result<(), Failure> {
    // Some hosts kill the call's process group when it ends, and background processes must outlast that.
    let _ = rustix::process::setsid();
    let foreground = Arc::new(Socket(io::stdin().as_fd().try_clone_to_owned()?));
    let streams =
        foreground.receive::<()>()?.and_then(|((), fds)| <[OwnedFd; 3]>::try_from(fds).ok());
    let streams = streams.ok_or_else(|| Failure::Input("only `harness` starts a worker".into()))?;
    let worker = Worker { action, run: RunFolder(folder.into()), foreground };
    if let Err(failure) = worker.work(streams) {
        worker.foreground.send(&FromWorker::NotRun(failure.to_string()), &[])?;
    }
    Ok(())
}

/// What the worker's threads know of the line itself.
#[derive(Default)]
struct Progress {
    has_ended: AtomicBool,
    /// Whether the host has cancelled it, or sent it Ctrl-C.
    is_interrupted: AtomicBool,
}

struct Worker<'a> {
    action: &'a str,
    run: RunFolder,
    foreground: Arc<Socket>,
}

impl Worker<'_> {
    fn work(&self, [stdin, stdout, stderr]: [OwnedFd; 3]) -> Result<(), Failure> {
        let ticket = Ticket::take(&self.run, self.action).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Failure::Input(format!(
                "action {} has run already, or no hook has released it; send the line itself",
                self.action
            )),
            _ => host_sandbox::may_have_caused(format!("its ticket cannot be used: {error}")),
        })?;
        let (policy, journal) = (Some(ticket.policy.clone()), Some(ticket.journal.clone()));
        let global = GlobalOptions {
            policy,
            journal,
            tenant: Some(ticket.tenant.clone()),
            json: false,
            remote: RemoteOptions { server_url: None, token_file: ticket.token_file.clone() },
        };
        let journal = global.start_opening_journal()?;
        let policy = global.load_policy_in(
            ticket.folder.as_ref(),
            global.remote.hiding_token(Loader::default()),
        )?;
        let gateway = gateways::for_front_end(&policy, Sees::Calls, journal.clone(), &global)?;
        let call = Call::new(&ticket.tool, ticket.args.clone());
        let masks = gateway.masks_of(&call);
        let run_name = ticket.host.run_name(&ticket.conversation);
        let options = conversation::run_options(ticket.host, &ticket.conversation, &policy);
        let recorder = Recorder::open(&policy, &global)?;
        let (recording, is_recorded) = record_meanwhile(recorder, (&run_name, self.action), call)?;
        let principal = ticket.principal.clone();
        let log = RefusalLog::for_unopened_run(
            gateway,
            &journal,
            &policy,
            move || options.clone(),
            principal,
        )?;
        global.skip_closing_journal(journal);
        let foreground = self.foreground.clone();
        let log =
            log.for_a_model(move |text| drop(foreground.send(&FromWorker::Says(text.into()), &[])));
        let log = Arc::new(log);

        let keeper = self.run.keeper();
        keeper::ensure(&keeper).map_err(host_sandbox::may_have_caused)?;
        let sandbox = widening::sandbox(&policy, &ticket, &self.run)?;
        let start = locations::current_folder()?;
        let (relay, [stdout, stderr]) = Relay::start([stdout, stderr], true, masks.as_ref())?;
        let (tell_end, ended) = mpsc::channel();
        let (tell_lingering, for_refusals) = (tell_end.clone(), log.clone());
        let process = shell(&sandbox, &ticket, self.action)
            .current_dir(&start)
            .stdio([stdin, stdout, stderr])
            .on_refusal(move |refusal| for_refusals.report(&refusal.into()))
            .sharing(&keeper, move |status, limits| drop(tell_lingering.send((status, limits))))
            .held_until(move || {
                is_recorded
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .recv()
                    .map_err(io::Error::other)?
                    .map_err(io::Error::other)
            })
            .spawn()
            .map_err(host_sandbox::may_have_caused)?;
        let recorder = recording.join().ok().flatten();
        let handle = process.handle();
        let progress = Arc::new(Progress::default());
        self.watch(&handle, &log, progress.clone())?;
        let all_gone = thread::Builder::new().spawn(move || tell_end.send(end_of(process)))?;

        let (status, limits) = ended.recv().map_err(io::Error::other)?;
        progress.has_ended.store(true, SeqCst);
        let ended_in =
            last_folder::take_note(&self.run, self.action).unwrap_or_else(|| start.clone());
        let next =
            last_folder::hand_on(&self.run, self.action, &[&ended_in, &start, policy.project()]);
        let errors = relay.catch_up();
        sandbox_stops::report(&sandbox, (&errors, &[&ended_in, &start]), &limits, &log);
        self.explain(&ticket, (&ended_in, next), &errors, &log);
        let record = match progress.is_interrupted.load(SeqCst) {
            true => Recorder::after_interruption,
            false => Recorder::after,
        };
        if let Some(Err(failure)) =
            recorder.map(|recorder| record(&recorder, &run_name, self.action))
        {
            log.tell(&format!("what the line changed could not be recorded for undo: {failure}"));
        }
        let _ = self.foreground.send(&FromWorker::Ended(status.into_raw()), &[]);
        let _ = all_gone.join();
        relay.catch_up();
        Ok(())
    }

    /// Tells the model what the sandbox stopped, and what else it would not expect. The two folders are those in
    /// which the line ended, and in which the next one will start.
    fn explain(
        &self,
        ticket: &Ticket,
        (ended_in, next): (&Path, &Path),
        errors: &[String],
        log: &RefusalLog,
    ) {
        if ticket.host == Host::Claude && ended_in != next {
            log.tell(&format!(
                "the next line starts in {}, and not in {}, which only exists in the sandbox. Repeat the `cd` in each line that needs it",
                next.display(),
                ended_in.display()
            ));
        }
        let mut words = ticket.line().split(|c: char| !c.is_alphanumeric());
        let looks_for_servers =
            words.any(|word| ["lsof", "fuser", "netstat", "ss"].contains(&word));
        if looks_for_servers || sandbox_stops::met_a_taken_port(errors) {
            for server in self.run.keeper().servers().iter().take(MAX_SERVERS) {
                log.tell(&format!(
                    "process {0} listens on port {1}. `lsof` and `fuser` cannot see an earlier call's ports here; to stop it, run `kill {0}`",
                    server.process, server.port
                ));
            }
        }
    }

    /// Starts the threads that pass signals on, end a cancelled line, and point out unpublished ports.
    fn watch(
        &self,
        line: &Handle,
        log: &Arc<RefusalLog>,
        progress: Arc<Progress>,
    ) -> io::Result<()> {
        line.notices().iter().for_each(|notice| log.tell(notice));
        let (run, log, seen) = (self.run.clone(), log.clone(), progress.clone());
        unpublished_ports::watch(line.clone(), move |port, text| {
            // Each port is pointed out once in a run, by a call that the model still listens to.
            let is_heard = !seen.has_ended.load(SeqCst);
            if is_heard && File::create_new(run.path().join(format!("port-{port}"))).is_ok() {
                log.tell(text);
            }
        })?;
        let (foreground, line) = (self.foreground.clone(), line.clone());
        let follow_the_foreground = move || {
            while let Ok(Some((signal, _))) = foreground.receive() {
                progress.is_interrupted.fetch_or(signal == SIGINT, SeqCst);
                line.signal(signal);
            }
            if !progress.has_ended.load(SeqCst) {
                progress.is_interrupted.store(true, SeqCst);
                line.signal(SIGHUP);
                thread::sleep(GRACE);
                line.cancel();
            }
        };
        thread::Builder::new().spawn(follow_the_foreground).map(drop)
    }
}

/// Records the project on another thread, while the sandbox is set up. Returns that thread, which hands the
/// recorder back, and the channel that says when the line may start.
fn record_meanwhile(
    recorder: Option<Recorder>,
    (run, action): (&str, &str),
    call: Call,
) -> io::Result<(JoinHandle<Option<Recorder>>, IsRecorded)> {
    let (run, action, (tell, is_recorded)) = (run.to_owned(), action.to_owned(), mpsc::channel());
    let record = move || {
        let recorded =
            recorder.iter().try_for_each(|recorder| recorder.before(&run, &action, &call));
        let _ = tell.send(recorded.map_err(|failure| failure.to_string()));
        recorder
    };
    Ok((thread::Builder::new().stack_size(8 << 20).spawn(record)?, Mutex::new(is_recorded)))
}

/// Gives one message: that the project has been recorded, or why it could not be.
type IsRecorded = Mutex<Receiver<Result<(), String>>>;

fn shell(sandbox: &Sandbox, ticket: &Ticket, action: &str) -> sandbox::Command {
    let bash = ["/bin/bash", "/usr/bin/bash"].into_iter().find(|bash| Path::new(bash).exists());
    let script = last_folder::noting(action, ticket.line());
    let shell = sandbox
        .command(bash.unwrap_or("/bin/sh"))
        .args(["-c", &script])
        .timeout(None)
        .max_output(None);
    widening::variable(ticket)
        .into_iter()
        .fold(shell, |shell, (name, value)| shell.env(name, value))
}

/// Waits until every process of the line is gone. A line that did not exit by itself counts as killed.
fn end_of(process: sandbox::Process) -> (ExitStatus, Vec<Limit>) {
    match process.wait().map(|finished| (finished.end, finished.limits_reached)) {
        Ok((End::Exited(status), limits)) => (status, limits),
        _ => (ExitStatus::from_raw(SIGKILL), Vec::new()),
    }
}
