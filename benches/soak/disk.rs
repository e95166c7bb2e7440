//! Fills the journal's file system.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::{OUTAGES, Site};

const TIMES: u32 = 5;

/// Returns how many of the full disks a worker met before the work ended.
pub fn fill_now_and_then(site: &Site, filler: &Path) -> usize {
    let met = (1..=TIMES).filter(|time| {
        while site.done() * f64::from(TIMES + 2) < f64::from(*time) {
            thread::sleep(Duration::from_millis(20));
        }
        assert!(site.done() < 1.0, "the work ended before the disk was filled");
        let met = fill_until_met(site, filler);
        // Long enough for kills and restarts to fall into it.
        thread::sleep(Duration::from_secs(3));
        fs::remove_file(filler).unwrap();
        met
    });
    met.count()
}

/// A journal first uses up the space that its log already has, so no fixed time is long enough.
fn fill_until_met(site: &Site, filler: &Path) -> bool {
    let mut ledger = BufReader::new(File::open(site.folder.join("ledger")).unwrap());
    ledger.seek(SeekFrom::End(0)).unwrap();
    File::create(filler).unwrap();
    while site.done() < 1.0 {
        take_what_is_left(filler);
        let mut news = (&mut ledger).lines().map(Result::unwrap);
        if news.any(|line| OUTAGES.iter().any(|kind| line.starts_with(kind))) {
            return true;
        }
        thread::sleep(Duration::from_millis(100));
    }
    false
}

fn take_what_is_left(filler: &Path) {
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
