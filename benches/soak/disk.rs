//! Fills the journal's file system.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::{Config, OUTAGES};

const TIMES: u32 = 5;

/// Fills the disk and frees it again `TIMES` times, spread over the work. Returns how many times a
/// worker ran into the full disk before the work ended.
pub fn fill_now_and_then(config: &Config, filler: &Path) -> usize {
    let met = (1..=TIMES).filter(|time| {
        config.wait_until_done(0.2 + 0.1 * f64::from(*time));
        assert!(config.fraction_done() < 1.0, "the work ended before the disk was filled");
        let met = fill_until_met(config, filler);
        // Keep the disk full for long enough that some processes are killed and restart meanwhile.
        thread::sleep(Duration::from_secs(2));
        fs::remove_file(filler).unwrap();
        met
    });
    met.count()
}

/// Keeps the disk full until a worker reports an outage. Returns false if the work ends first.
///
/// No fixed wait would do, because a journal keeps working until it has used up the space that its
/// write-ahead log already has.
fn fill_until_met(config: &Config, filler: &Path) -> bool {
    let mut ledger = BufReader::new(File::open(config.folder.join("ledger")).unwrap());
    ledger.seek(SeekFrom::End(0)).unwrap();
    File::create(filler).unwrap();
    while config.fraction_done() < 1.0 {
        allocate_free_space(filler);
        let mut news = (&mut ledger).lines().map(Result::unwrap);
        if news.any(|line| OUTAGES.iter().any(|kind| line.starts_with(kind))) {
            return true;
        }
        thread::sleep(Duration::from_millis(100));
    }
    false
}

/// Grows the filler in ever smaller steps, until less than 4 KiB of the disk is free.
fn allocate_free_space(filler: &Path) {
    let (mut size, mut step) = (fs::metadata(filler).unwrap().len(), 1u64 << 36);
    while step >= 4096 {
        let mut grow = Command::new("fallocate");
        grow.args(["-o", &size.to_string(), "-l", &step.to_string()]).arg(filler);
        match grow.output().unwrap().status.success() {
            true => size += step,
            false => step /= 16,
        }
    }
}
