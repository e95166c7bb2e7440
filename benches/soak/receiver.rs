//! The other side of a payment, which can be asked what became of one.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use agent_boundary::gateway::Finding;

use crate::{Ledger, Site};

pub struct Receiver {
    pub ledger: Ledger,
    ledger_file: PathBuf,
    /// For each ticket, who last set about it, and how long the ledger was then.
    tries: File,
}

impl Receiver {
    pub fn new(site: &Site) -> Self {
        let mut options = File::options();
        let tries = options.read(true).write(true).create(true).open(site.folder.join("tries"));
        Self {
            ledger: site.ledger(),
            ledger_file: site.folder.join("ledger"),
            tries: tries.unwrap(),
        }
    }

    pub fn prepare(&self, ticket: u64, batch: u64, action: &str) {
        let words = [std::process::id().into(), self.ledger.0.metadata().unwrap().len()];
        self.tries.write_all_at(words.map(u64::to_le_bytes).as_flattened(), ticket * 16).unwrap();
        self.ledger.add(format!("preparing {ticket} {batch} {action}"));
    }

    /// A worker that Postgres takes for dead may only be slow, so "absent" needs its process to be gone.
    pub fn look_up(&self, ticket: u64) -> Finding {
        self.ledger.add(format!("looked-up {ticket}"));
        let mut words = [[0; 8]; 2];
        self.tries.read_exact_at(words.as_flattened_mut(), ticket * 16).unwrap();
        let [process, since] = words.map(u64::from_le_bytes);
        let may_land = Path::new(&format!("/proc/{process}")).exists();
        let (mut ledger, effect) =
            (File::open(&self.ledger_file).unwrap(), format!("effect {ticket} "));
        ledger.seek(SeekFrom::Start(since)).unwrap();
        match BufReader::new(ledger).lines().any(|line| line.unwrap().starts_with(&effect)) {
            true => Finding::Committed(Some("paid".into())),
            false if may_land => Finding::Unavailable("its sender is alive".into()),
            false => Finding::Absent,
        }
    }
}
