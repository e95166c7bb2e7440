//! The verdict, from the ledger.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::process::ExitCode;

use agent_boundary::gateway::{Gateway, State};

use crate::{BATCH, Site, is_gated};

pub fn run(site: &Site, desk: &Gateway, disk_was_full: bool) -> ExitCode {
    let (text, mut faults) = (fs::read_to_string(site.folder.join("ledger")).unwrap(), Vec::new());
    let mut seen: BTreeMap<&str, HashSet<u64>> = BTreeMap::new();
    let mut too_late: HashMap<&str, Vec<&str>> = HashMap::new();
    let mut approved = Vec::new();
    for line in text.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let (kind, number) = (words[0], words[1].parse().unwrap());
        let has = |kind| seen.get(kind).is_some_and(|numbers| numbers.contains(&number));
        let fault = match kind {
            "effect" if has("effect") => Some("twice"),
            "effect" if is_gated(number) && !has("will-approve") => Some("unapproved"),
            "effect" if too_late.get(words[2]).is_some_and(|begun| !begun.contains(&words[3])) => {
                Some("after its cancel")
            }
            "told-paid" if !has("effect") => Some("with no effect"),
            "did-reject" if desk.find(words[2]).wait().unwrap().state() != State::Rejected => {
                Some("lost")
            }
            "did-approve" if approved.contains(&words[2]) => Some("lost, and asked again"),
            _ => None,
        };
        faults.extend(fault.map(|fault| format!("{line}: {fault}")));
        approved.extend((kind == "did-approve").then(|| words[2]));
        if kind == "did-cancel" {
            too_late.entry(words[1]).or_insert(words[2..].to_vec());
        }
        seen.entry(kind).or_default().insert(number);
    }
    let has = |kind, number| seen.get(kind).is_some_and(|numbers| numbers.contains(&number));
    // A ticket at the start of a batch may have been taken by the one before, and cancelled with that.
    let is_excused = |ticket: u64| {
        let batches = [ticket / BATCH, ticket.saturating_sub(8) / BATCH];
        has("will-reject", ticket) || batches.into_iter().any(|batch| has("will-cancel", batch))
    };
    let unpaid = (0..site.tickets).filter(|ticket| !has("effect", *ticket) && !is_excused(*ticket));
    faults.extend(unpaid.map(|ticket| format!("ticket {ticket} was never paid")));
    let count = |kind| seen.get(kind).map_or(0, HashSet::len);
    let felt = count("met-Unavailable") + count("met-Unrecorded");
    faults.extend((disk_was_full && felt == 0).then(|| "no call ever met the full disk".into()));
    let receipts = desk.verify(None).wait().unwrap().receipts();
    println!(
        "{} tickets: {} paid, {} approved, {} rejected, {} runs cancelled, {felt} met an unavailable journal; {receipts} receipts verify; {} faults",
        site.tickets,
        count("effect"),
        count("did-approve"),
        count("did-reject"),
        count("did-cancel"),
        faults.len()
    );
    faults.iter().take(20).for_each(|fault| println!("{fault}"));
    if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
