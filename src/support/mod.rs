//! Small pieces that several parts of the crate need. The public ones are for the `harness`
//! command alone, and may change in any release.

#[cfg(any(feature = "policy", feature = "sandbox"))]
mod allowlist_queries;
#[cfg(any(feature = "agent", feature = "policy"))]
#[allow(dead_code, reason = "a feature alone needs only one half of it")]
pub(crate) mod built_in;
#[cfg(any(feature = "policy", feature = "sandbox"))]
pub(crate) mod journal_files;
#[cfg(any(feature = "gateway", feature = "policy"))]
pub mod labels;
#[cfg(feature = "gateway")]
pub mod lines;
#[cfg(feature = "gateway")]
pub(crate) mod masking;
#[cfg(any(feature = "gateway", feature = "policy"))]
#[cfg_attr(
    not(all(feature = "gateway", feature = "policy")),
    allow(dead_code, reason = "a feature alone needs only a part of it")
)]
pub(crate) mod masks;
#[cfg(feature = "policy")]
pub mod name_words;
#[cfg(all(feature = "sandbox", unix))]
pub mod placeholder;
#[cfg(all(feature = "proof", unix))]
pub mod process_group;
#[cfg(feature = "gateway")]
pub mod shorten;
#[cfg(any(feature = "gateway", feature = "policy"))]
pub(crate) mod source_pattern;
#[cfg(any(feature = "policy", all(feature = "sandbox", target_os = "linux")))]
pub(crate) mod system_folders;
#[cfg(feature = "policy")]
pub(crate) mod type_names;

/// Locks a mutex even if a thread panicked while it held it.
///
/// Our mutexes guard plain data that is valid after every statement, so a panic in one caller is
/// no reason to fail all the others.
#[cfg(feature = "gateway")]
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
