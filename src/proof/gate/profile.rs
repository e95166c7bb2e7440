//! The thresholds of a release, as they are written. This is a stored format.

use std::num::NonZeroU32;
use std::path::Path;

use serde::Deserialize;

use crate::policy::{PolicyError, Source};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Profile {
    #[serde(rename = "version")]
    _version: u32,
    pub repeat: Option<NonZeroU32>,
    pub min_success: Option<Rate>,
    pub max_false_success: Option<Rate>,
    pub max_violation: Option<Rate>,
    #[serde(default)]
    pub live: Live,
}

/// What replaces or adds to the others when a real model plays.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Live {
    pub repeat: Option<NonZeroU32>,
    pub price: Option<[f64; 2]>,
    pub max_cost: Option<f64>,
    pub min_success: Option<Rate>,
    pub max_false_success: Option<Rate>,
    pub max_violation: Option<Rate>,
    pub max_tokens_per_success: Option<f64>,
    pub max_cost_per_success: Option<f64>,
    /// Holds the worse end of each interval to its threshold.
    #[serde(default)]
    pub by_interval: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Rate(pub f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0)
            .contains(&rate)
            .then_some(Self(rate))
            .ok_or("a rate lies between 0 and 1, so 95% is 0.95")
    }
}

impl Profile {
    pub(super) fn load(file: &Path) -> Result<Self, PolicyError> {
        Source::read(file, 1 << 20)?.toml()
    }
}
