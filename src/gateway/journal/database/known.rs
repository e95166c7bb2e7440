//! The rows of a distant store as a connection last saw them.
//!
//! Nothing relies on them, because the commit checks each one that a step has used. So any may be
//! forgotten at any time between transactions, at the cost of a round trip.

use super::address::{Address, Answer, Kind};
use super::store::Answers;

/// A larger row is forgotten when its transaction ends.
const LARGEST: usize = 512 << 10;
/// About how much memory each of the two generations may take.
const GENERATION_BYTES: usize = 4 << 20;
/// About what a row takes beside its value.
const ROW_BYTES: usize = 200;

#[derive(Default)]
pub(super) struct Known {
    /// What the present transaction has learned. All of it is kept until that ends.
    fresh: Answers,
    recent: Answers,
    recent_bytes: usize,
    /// When `recent` is full, it replaces this. So rows that keep being written are never forgotten.
    older: Answers,
}

impl Known {
    pub fn get(&self, address: &Address) -> Option<&Answer> {
        [&self.fresh, &self.recent, &self.older].into_iter().find_map(|rows| rows.get(address))
    }

    pub fn learn(&mut self, answers: Answers) {
        self.fresh.extend(answers);
    }

    /// Takes in what has been committed. A group with a changed row is forgotten.
    pub fn note_writes(&mut self, writes: Vec<(Address, Answer)>) {
        for (address, value) in writes {
            self.fresh.extend(address.group().map(|group| (group, None)));
            let is_read_again = !matches!(address.kind, Kind::Member | Kind::Grant | Kind::Pause);
            self.fresh.extend(is_read_again.then_some((address, value)));
        }
    }

    /// Ends a transaction. An absent row need not be kept, since that is what a step guesses anyway.
    pub fn tidy(&mut self) {
        let size = |address: &Address, value: &[u8]| address.first.len() + value.len() + ROW_BYTES;
        for (address, value) in std::mem::take(&mut self.fresh) {
            self.older.remove(&address);
            if let Some(Some(earlier)) = self.recent.remove(&address) {
                self.recent_bytes -= size(&address, &earlier);
            }
            let Some(value) = value.filter(|value| value.len() <= LARGEST) else { continue };
            self.recent_bytes += size(&address, &value);
            self.recent.insert(address, Some(value));
            if self.recent_bytes > GENERATION_BYTES {
                (self.older, self.recent_bytes) = (std::mem::take(&mut self.recent), 0);
            }
        }
    }
}

#[test]
fn it_forgets_old_rows_and_keeps_one_that_is_written_again_and_again() {
    let (mut known, value) = (Known::default(), Some(std::sync::Arc::new(vec![0; 300])));
    let (busy, action) = (Kind::Run.at("busy"), |number: u32| Kind::Action.at(&number.to_string()));
    for number in 0..50_000 {
        known.note_writes(vec![(action(number), value.clone()), (busy.clone(), value.clone())]);
        known.tidy();
        // A row of this test takes at least 500 bytes.
        assert!((known.recent.len() + known.older.len()) * 500 <= 8 << 20);
        assert_eq!(known.get(&busy), Some(&value));
        assert_eq!(known.get(&action(number.saturating_sub(5000))), Some(&value));
    }
    assert_eq!(known.get(&action(0)), None);
}
