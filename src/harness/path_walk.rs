//! Resolves `..` and symlinks as the kernel would, one name at a time.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

/// The most symlinks that Linux follows for one path. More are taken to be a loop.
const MAX_LINKS: usize = 40;

/// Where a path leads. `entry` and `target` differ only if the path's last name is a symlink.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    /// The resolved parent plus the last name: what a delete or a rename acts on.
    pub(crate) entry: PathBuf,
    /// `entry`, followed to its end if it is a symlink: what an open acts on.
    pub(crate) target: PathBuf,
    /// Every symlink that was followed on the way to `target`.
    pub(crate) links: Vec<PathBuf>,
}

/// Resolves an absolute path. The part that does not exist yet is taken as written.
pub(crate) fn locate(path: &Path) -> io::Result<Location> {
    let mut links = Vec::new();
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        let target = walk(PathBuf::new(), path, &mut links)?;
        return Ok(Location { entry: target.clone(), target, links });
    };
    let parent = walk(PathBuf::new(), parent, &mut links)?;
    let entry = parent.join(name);
    let target = walk(parent, Path::new(name), &mut links)?;
    Ok(Location { entry, target, links })
}

/// Replaces a leading `~` with the home folder. `~name` is an ordinary name.
pub(crate) fn expand_home(path: &Path, home: Option<&Path>) -> io::Result<PathBuf> {
    match (path.strip_prefix("~"), home) {
        (Err(_), _) => Ok(path.into()),
        (Ok(rest), Some(home)) => Ok(home.join(rest)),
        (Ok(_), None) => Err(io::Error::other("the home folder is not known")),
    }
}

/// Follows `path` from the resolved folder `at`, and adds each symlink on the way to `links`.
pub(crate) fn walk(mut at: PathBuf, path: &Path, links: &mut Vec<PathBuf>) -> io::Result<PathBuf> {
    for component in path.components() {
        match component {
            Component::Prefix(_) | Component::RootDir => at.push(component),
            Component::CurDir => {}
            Component::ParentDir => _ = at.pop(),
            Component::Normal(name) => {
                at.push(name);
                if is_link(&at)? {
                    if links.len() == MAX_LINKS {
                        return Err(io::Error::other("its links form a loop"));
                    }
                    let destination = fs::read_link(&at)?;
                    links.push(at.clone());
                    at.pop();
                    at = walk(at, &destination, links)?;
                }
            }
        }
    }
    Ok(at)
}

fn is_link(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(metadata) => Ok(metadata.is_symlink()),
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(false),
        Err(e) => Err(e),
    }
}
