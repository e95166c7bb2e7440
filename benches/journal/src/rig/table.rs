//! Prints the rows.

use std::env;

use super::product::Version;

/// A measured value, which is held against the target, and the text of its cell.
pub struct Figure(pub f64, pub String);

pub enum Target {
    /// The limit, and its unit.
    AtMost(f64, &'static str),
    Below(f64, &'static str),
    AtLeast(f64, &'static str),
    None,
}

/// The figures of one row. A version that was not measured has none.
#[derive(Default)]
pub struct Row {
    pub ours: Option<Figure>,
    pub released: Option<Figure>,
    pub plain: Option<Figure>,
}

pub fn print_header() {
    println!("| Operation | Ours | Release 0.1.0 | Plain Postgres | Target | Result |");
    println!("|---|---|---|---|---|---|");
}

/// Measures the same rows for each version.
pub fn compare<const N: usize>(measure: impl Fn(Version) -> [Option<Figure>; N]) -> [Row; N] {
    let mut rows = measure(Version::Ours).map(|ours| Row { ours, ..Row::default() });
    if !env::args().any(|word| word == "--ours") {
        for (row, released) in rows.iter_mut().zip(measure(Version::Released)) {
            row.released = released;
        }
    }
    rows
}

impl Row {
    pub fn beside_plain(self, plain: Figure) -> Self {
        Self { plain: Some(plain), ..self }
    }

    pub fn print(self, operation: &str, target: Target) {
        let value = self.ours.as_ref().unwrap().0;
        let verdict = |is_met| if is_met { "met" } else { "**missed**" };
        let (target, verdict) = match target {
            Target::AtMost(limit, unit) => (format!("≤ {limit}{unit}"), verdict(value <= limit)),
            Target::Below(limit, unit) => (format!("< {limit}{unit}"), verdict(value < limit)),
            Target::AtLeast(limit, unit) => (format!("≥ {limit}{unit}"), verdict(value >= limit)),
            Target::None => Default::default(),
        };
        let [ours, released, plain] = [self.ours, self.released, self.plain]
            .map(|figure| figure.map(|figure| figure.1).unwrap_or_default());
        println!("| {operation} | {ours} | {released} | {plain} | {target} | {verdict} |");
    }
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.1} s"),
    }
}
