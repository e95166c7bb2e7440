//! Plays the service that receives the payments. The reconciler asks it whether a ticket was paid.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use agent_boundary::gateway::Finding;

use crate::{Config, Ledger};

pub struct Receiver {
    pub ledger: Ledger,
    ledger_file: PathBuf,
    /// Sixteen bytes for each ticket: the id of the process that last tried to pay it, and the
    /// ledger's length at that moment. A lookup reads the ledger only from there on.
    tries: File,
}

impl Receiver {
    pub fn new(config: &Config) -> Self {
        let mut options = File::options();
        let tries = options.read(true).write(true).create(true).open(config.folder.join("tries"));
        let tries = tries.unwrap();
        tries.set_len(config.tickets * 16).unwrap();
        Self { ledger: config.ledger(), ledger_file: config.folder.join("ledger"), tries }
    }

    pub fn prepare(&self, ticket: u64, batch: u64, action: &str, key: &str) {
        let words = [std::process::id().into(), self.ledger.0.metadata().unwrap().len()];
        self.tries.write_all_at(words.map(u64::to_le_bytes).as_flattened(), ticket * 16).unwrap();
        self.ledger.add(format!("preparing {ticket} {batch} {action} {key}"));
    }

    /// Finds out whether the last try paid this ticket.
    ///
    /// A worker whose Postgres lease has run out may only be slow, and may still pay. So the answer is
    /// `Absent` only if that worker's process is gone.
    pub fn look_up(&self, ticket: u64) -> Finding {
        self.ledger.add(format!("looked-up {ticket}"));
        let mut words = [[0; 8]; 2];
        self.tries.read_exact_at(words.as_flattened_mut(), ticket * 16).unwrap();
        let [process, since] = words.map(u64::from_le_bytes);
        let may_land = Path::new(&format!("/proc/{process}")).exists();
        let effect = format!("effect {ticket} ");
        let mut ledger = File::open(&self.ledger_file).unwrap();
        ledger.seek(SeekFrom::Start(since)).unwrap();
        match BufReader::new(ledger).lines().any(|line| line.unwrap().starts_with(&effect)) {
            true => Finding::Committed(Some(ticket.into())),
            false if may_land => Finding::Unavailable("its sender is alive".into()),
            false => Finding::Absent,
        }
    }
}
