//! One line of any proof's report.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;

use crate::harness::visible;

/// How a check came out. Only `Pass` is a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The effects are the expected ones.
    Pass,
    /// They are not.
    Fail,
    /// It was not run.
    Skip,
    /// It could not be judged.
    Error,
    /// Its repeats disagree.
    Varies,
}

/// A case, a scenario, a threshold or a guard, and what was found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// Its name.
    pub case: String,
    /// How it came out.
    pub verdict: Verdict,
    /// What went wrong, as a word that stays the same across releases.
    pub code: Option<&'static str>,
    /// What should happen.
    pub expected: String,
    /// What did.
    pub observed: String,
    /// What to change.
    pub fix: Option<&'static str>,
    /// The recorded effects that show a failure.
    pub evidence: Vec<Value>,
    /// The file and the line where it is written.
    pub place: Option<(PathBuf, usize)>,
}

impl Check {
    pub(super) fn passed(
        case: impl Into<String>,
        expected: impl Into<String>,
        observed: impl Into<String>,
    ) -> Self {
        let (case, expected, observed) = (case.into(), expected.into(), observed.into());
        let (code, fix, evidence, place) = Default::default();
        Self { case, verdict: Verdict::Pass, code, expected, observed, fix, evidence, place }
    }

    pub(super) fn but(self, verdict: Verdict, (code, fix): Code) -> Self {
        Self { verdict, code: Some(code), fix: Some(fix), ..self }
    }

    pub(super) fn at(self, place: &(PathBuf, usize)) -> Self {
        Self { place: Some(place.clone()), ..self }
    }
}

/// A stable word, and what to do about it.
pub(super) type Code = (&'static str, &'static str);

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One line for a pass. Otherwise also the code, the evidence and what to change.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:6} {:22} {}", self.verdict, visible(&self.case), visible(&self.observed))?;
        let Some((code, fix)) = self.code.zip(self.fix) else { return Ok(()) };
        if self.verdict == Verdict::Skip {
            return Ok(());
        }
        write!(f, "\n       expected: {}", visible(&self.expected))?;
        for entry in &self.evidence {
            write!(f, "\n       ledger:   {}", visible(&entry.to_string()))?;
        }
        write!(f, "\n       [{code}] {fix}")
    }
}
