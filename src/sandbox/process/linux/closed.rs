//! Says why a sandbox keeps a command from a path or a port, so that its error can be explained.

use std::path::Path;

use super::layout::PRIVATE_FOLDERS;
use super::layout_builder::system_folders;
use super::mounts::MASKS;
use crate::harness::Access;
use crate::harness::path_walk::{Location, locate};
use crate::sandbox::Sandbox;
use crate::sandbox::process::egress;

/// Why a command cannot use a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Closed {
    /// It matches this denied pattern.
    Denied(String),
    /// It matches this read-only pattern.
    ReadOnly(String),
    /// It is a policy, a journal or a coding agent's settings.
    Protected,
    /// The whole sandbox is read-only.
    NoWrites,
    /// It is outside the folders that allow this.
    Outside(Access),
}

impl Sandbox {
    /// Why a command cannot use this absolute path in this way. `None` if the sandbox is not the reason.
    #[doc(hidden)]
    pub fn closes(&self, path: &Path, access: Access) -> Option<Closed> {
        let at = locate(path).ok()?;
        let is_in = |other: &Location| at.target.starts_with(&other.target);
        let system = system_folders();
        let folders = || self.paths.own_folders().chain(&self.toolchains).chain(&system);
        let allows = |wanted| folders().any(|(folder, most)| wanted <= *most && is_in(folder));
        if let Some(pattern) = self.paths.denying(&at).filter(|_| at.target.exists()) {
            return Some(Closed::Denied(pattern.into()));
        }
        let is_write = access == Access::Write;
        // The folder of a missing protected name is read-only too.
        let is_beside = |other: &Location| {
            let folder = other.target.parent().filter(|folder| *folder != self.paths.real_base);
            folder.is_some_and(|folder| {
                !folder.ends_with(".git") && at.target.parent() == Some(folder)
            })
        };
        if self.hidden.iter().any(is_in)
            || is_write && self.protected.iter().chain(&self.absent).any(is_in)
            || is_write && self.absent.iter().any(is_beside)
        {
            return Some(Closed::Protected);
        }
        if let Some(pattern) = self.paths.keeping(&at).filter(|_| is_write) {
            return Some(Closed::ReadOnly(pattern.into()));
        }
        if allows(access) {
            return (is_write && self.read_only).then_some(Closed::NoWrites);
        }
        // A path in the command's own folders is not the machine's, unless an allowed folder lies beside it.
        let top = at.target.ancestors().find(|above| {
            above.parent().is_some_and(|parent| PRIVATE_FOLDERS.iter().any(|own| parent == *own))
        });
        let is_own = match top {
            Some(top) => !folders().any(|(folder, _)| folder.target.starts_with(top)),
            None => ["/proc", "/dev", "/sys"].iter().any(|own| at.target.starts_with(own)),
        };
        // What is missing on the machine too was not refused.
        let is_there =
            is_write && at.target.parent().is_some_and(Path::is_dir) || at.target.exists();
        (!is_own && is_there).then_some(Closed::Outside(access))
    }

    /// Whether a server on the machine's loopback has this port, and the sandbox does not lead to it.
    #[doc(hidden)]
    pub fn closes_port(&self, port: u16) -> bool {
        let is_listed = |host| self.hosts.parse(&format!("http://{host}:{port}")).is_ok();
        !self.published.contains(&port)
            && !["localhost", "127.0.0.1"].into_iter().any(is_listed)
            && egress::ports_of_the_machine().contains(&port)
    }

    /// Whether this process runs in a sandbox. It is told from the root, which only a sandbox can build.
    #[doc(hidden)]
    pub fn is_around_this_process() -> bool {
        MASKS.iter().all(|mask| Path::new("/").join(mask).symlink_metadata().is_ok())
    }
}
