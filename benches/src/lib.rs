//! How every benchmark times its contenders, and prints a row of the tables in docs/performance.md.

use std::time::Instant;

/// One round of the work that is timed.
pub type Contender<'a> = Box<dyn FnMut() + 'a>;

/// Returns each contender's median seconds for a round. The contenders take turns, so that a slow
/// period on the machine affects them all alike.
pub fn race<const N: usize>(rounds: usize, mut contenders: [Contender; N]) -> [f64; N] {
    contenders.iter_mut().for_each(|warm_up| warm_up());
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            let since = Instant::now();
            contender();
            times.push(since.elapsed().as_secs_f64());
        }
    }
    times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

/// Prints a row that compares our seconds with another's. `most` is the highest ratio of the two that
/// meets the target, or `None` if the row has no target.
pub fn row(path: &str, ours: f64, (other, theirs): (&str, f64), most: Option<f64>) {
    let ratio = ours / theirs;
    let (target, verdict) =
        most.map_or_else(Default::default, |most| (format!("≤ {most:.2}"), verdict(ratio <= most)));
    println!(
        "| {path} | {} | {other}: {} | {ratio:.2} | {target} | {verdict} |",
        time(ours),
        time(theirs)
    );
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..1e-5 => format!("{:.2} µs", seconds * 1e6),
        ..1e-3 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.1} s"),
    }
}
