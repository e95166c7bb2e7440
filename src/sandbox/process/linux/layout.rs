//! Which of the host's files a process sees, and how. This only looks; `mounts` builds it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::{Doing, search};
use crate::harness::Access;
use crate::harness::path_walk::{Location, locate};
use crate::sandbox::Sandbox;

/// Programs and their libraries.
const SYSTEM: [&str; 9] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/sys/devices/system/cpu",
];

/// What programs need of `/etc`. The rest may hold keys, all of which root could read.
const SETTINGS: &str = "alternatives ld.so.cache ld.so.conf ld.so.conf.d passwd group nsswitch.conf \
    localtime timezone os-release debian_version gitconfig mime.types protocols services terminfo \
    fonts ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates pki/tls/certs pki/tls/cert.pem \
    pki/tls/openssl.cnf pki/ca-trust crypto-policies maven manpath.config";
/// The same for names that end in a version.
const VERSIONED_SETTINGS: [&str; 3] = ["java", "python", "ld-musl"];

pub(super) const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
/// Empty at each start, and gone at its end.
pub(super) const PRIVATE: [&str; 2] = ["/tmp", "/dev/shm"];

/// The kernel allows a namespace 100,000 mounts.
const MAX_COVERED: usize = 20_000;

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Layout {
    /// Outer ones first.
    pub(super) folders: Vec<Folder>,
    /// The links that lead to them, each with its text.
    pub(super) links: Vec<(OsString, OsString)>,
    /// Can be neither read nor changed.
    pub(super) masked: Vec<OsString>,
    /// Can only be read, though they lie in a writable folder.
    pub(super) frozen: Vec<OsString>,
    /// The folders and links on the way to those. Moving one would take the protection off at the
    /// next start, so they can be written in, and not moved.
    pub(super) pinned: Vec<OsString>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Folder {
    path: OsString,
    pub(super) writable: bool,
}

impl Folder {
    pub(super) fn path(&self) -> &Path {
        self.path.as_ref()
    }
}

impl Layout {
    pub(super) fn of(sandbox: &Sandbox, with_covers: bool) -> io::Result<Self> {
        let own: Vec<_> = sandbox.paths.own_folders().collect();
        let is_writable = |path: &PathBuf| {
            own.iter()
                .copied()
                .chain(&sandbox.toolchains)
                .any(|(at, access)| *access == Access::Write && path.starts_with(&at.target))
        };
        // A command could have made such a link, to widen the next one's sandbox.
        let toolchains =
            sandbox.toolchains.iter().filter(|(at, _)| !at.links.iter().any(is_writable));
        let toolchains: Vec<_> = toolchains.collect();
        let system = system_folders();
        let listed = || {
            own.iter().chain(&toolchains).copied().chain(&system).filter(|(at, _)| {
                sandbox.paths.denying(at).is_none() && !lies_in(at, &sandbox.hidden)
            })
        };

        let mut layout = Self::default();
        let mut wanted = BTreeMap::<PathBuf, bool>::new();
        for (at, access) in listed() {
            let is_kept = sandbox.read_only
                || sandbox.paths.keeping(at).is_some()
                || lies_in(at, &sandbox.protected);
            for path in without_the_kernels_own(&at.target)? {
                *wanted.entry(path).or_default() |= *access == Access::Write && !is_kept;
            }
        }
        for (path, writable) in wanted {
            if layout.folder_of(&path).is_none_or(|outer| writable && !outer.writable)
                && is_there(&path, writable)?
            {
                layout.folders.push(Folder { path: path.into(), writable });
            }
        }
        let links: BTreeSet<_> =
            listed().filter(|(at, _)| at.target.exists()).flat_map(|(at, _)| &at.links).collect();
        for link in
            links.into_iter().filter(|link| layout.folder_of(link).is_none()).collect::<Vec<_>>()
        {
            layout.links.push((link.into(), fs::read_link(link).doing(link.display())?.into()));
        }
        if with_covers {
            let large: Vec<_> = toolchains
                .iter()
                .copied()
                .chain(&system)
                .map(|(at, _)| at.target.as_path())
                .collect();
            layout.cover(sandbox, &toolchains, &large)?;
        }
        Ok(layout)
    }

    /// The innermost folder that holds the path.
    pub(super) fn folder_of(&self, path: &Path) -> Option<&Folder> {
        self.folders.iter().rfind(|folder| path.starts_with(folder.path()))
    }

    /// The private folder that `TMPDIR` names. The policy may have put the host's `/tmp` over the first.
    pub(super) fn scratch(&self) -> &'static str {
        let [usual, other] = PRIVATE;
        if self.folder_of(usual.as_ref()).is_none() { usual } else { other }
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.folder_of(path).is_some_and(|folder| folder.writable)
    }

    fn cover(
        &mut self,
        sandbox: &Sandbox,
        toolchains: &[&(Location, Access)],
        large: &[&Path],
    ) -> io::Result<()> {
        for (path, is_folder) in
            sandbox.reserved.iter().filter(|(path, _)| self.is_writable(path) && !path.exists())
        {
            take(path, *is_folder).doing(path.display())?;
        }
        let search::Found { mut denied, read_only } =
            search::find(sandbox, self, toolchains, large)?;
        let read_only: Vec<_> = read_only
            .into_iter()
            .map(|path| locate(&path).unwrap_or_else(|_| Location::plain(path)))
            .collect();
        let protected = || sandbox.protected.iter().chain(&read_only);
        let is_seen =
            |path: &PathBuf| self.folder_of(path).is_some() && path.symlink_metadata().is_ok();
        denied.extend(sandbox.hidden.iter().map(|at| at.target.clone()).filter(is_seen));
        let masked = outermost(denied);
        let is_open = |path: &PathBuf| {
            self.is_writable(path)
                && is_seen(path)
                && !path.ancestors().any(|above| masked.contains(above))
        };
        let frozen = outermost(protected().map(|at| at.target.clone()).filter(is_open).collect());

        let own = || sandbox.paths.own_folders().map(|(at, _)| at);
        let ways = protected()
            .chain(&sandbox.hidden)
            .chain(own())
            .flat_map(|at| &at.links)
            .chain(own().map(|at| &at.target))
            .chain(
                sandbox
                    .paths
                    .denied
                    .iter()
                    .chain(&sandbox.paths.read_only)
                    .flat_map(|pattern| &pattern.links),
            );
        let above = masked.iter().chain(&frozen).filter_map(|path| path.parent());
        let ways = ways
            .filter(|path| is_seen(path))
            .map(PathBuf::as_path)
            .chain(above)
            .flat_map(Path::ancestors);
        let can_be_moved =
            |path: &&Path| path.parent().is_some_and(|parent| self.is_writable(parent));
        let pinned: BTreeSet<_> = ways.filter(can_be_moved).collect();
        if masked.len() + frozen.len() + pinned.len() > MAX_COVERED {
            let advice = "deny their folder as a whole, or list it as a toolchain";
            return Err(io::Error::other(format!(
                "over {MAX_COVERED} files would have to be covered; {advice}"
            )));
        }
        let pinned = pinned.into_iter().map(Into::into).collect();
        (self.masked, self.frozen) = (
            masked.into_iter().map(Into::into).collect(),
            frozen.into_iter().map(Into::into).collect(),
        );
        self.pinned = pinned;
        Ok(())
    }
}

fn lies_in(at: &Location, others: &[Location]) -> bool {
    others.iter().any(|other| at.target.starts_with(&other.target))
}

/// A name that is taken can be covered, and then the command cannot make it.
fn take(path: &Path, is_folder: bool) -> io::Result<()> {
    use rustix::fs::OFlags;
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match is_folder {
        true => rustix::fs::mkdir(path, 0o700.into())
            .or_else(|error| if path.is_dir() { Ok(()) } else { Err(error) })?,
        false => drop(rustix::fs::open(
            path,
            OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            0o600.into(),
        )?),
    }
    Ok(())
}

fn system_folders() -> Vec<(Location, Access)> {
    let is_versioned = |entry: &fs::DirEntry| {
        VERSIONED_SETTINGS
            .iter()
            .any(|start| entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let versioned = fs::read_dir("/etc")
        .into_iter()
        .flatten()
        .flatten()
        .filter(is_versioned)
        .map(|entry| entry.path());
    let settings = SETTINGS.split(' ').map(|name| Path::new("/etc").join(name)).chain(versioned);
    let all = SYSTEM.into_iter().map(PathBuf::from).chain(settings);
    all.filter_map(|path| Some((locate(&path).ok()?, Access::Read))).collect()
}

/// The sandbox has a `/proc` and a `/dev` of its own, whatever the policy lists.
fn without_the_kernels_own(path: &Path) -> io::Result<Vec<PathBuf>> {
    let is_kernels = |path: &Path| {
        path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm")
    };
    let paths: Vec<_> = match path.parent() {
        Some(_) => vec![path.into()],
        None => fs::read_dir(path)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| !path.is_symlink())
            .collect(),
    };
    Ok(paths.into_iter().filter(|path| !is_kernels(path)).collect())
}

/// A writable folder is made if only its own name is missing, since the command could not make it.
fn is_there(path: &Path, writable: bool) -> io::Result<bool> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match path.symlink_metadata() {
        Err(error) if error.kind() == NotFound && writable => {
            Ok(fs::create_dir(path).is_ok() || path.is_dir())
        }
        Err(error) if [NotFound, NotADirectory, PermissionDenied].contains(&error.kind()) => {
            Ok(false)
        }
        found => found.map(|_| true).doing(path.display()),
    }
}

fn outermost(paths: BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
    let is_inner = |path: &Path| path.ancestors().skip(1).any(|above| paths.contains(above));
    paths.iter().filter(|path| !is_inner(path)).cloned().collect()
}
