//! Resolves the many fixed paths of a policy, and looks at each folder on their way only once.
//!
//! Most of them lie in the home folder, and a hook resolves them all anew for each call.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use foldhash::HashMap;

use crate::harness::path_walk::{Location, locate, walk};

/// Use one for a single load of a policy, and never to judge a call: it does not notice a change on the disk.
#[derive(Default)]
pub(super) struct Locator(HashMap<OsString, Location>);

impl Locator {
    /// Gives the same answer as [`locate`].
    pub(super) fn locate(&mut self, path: &Path) -> io::Result<Location> {
        if let Some(known) = self.0.get(path.as_os_str()) {
            return Ok(known.clone());
        }
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return locate(path);
        };
        let Location { target: folder, mut links, .. } = self.locate(parent)?;
        let entry = folder.join(name);
        let at = Location { entry, target: walk(folder, name.as_ref(), &mut links)?, links };
        self.0.insert(path.into(), at.clone());
        Ok(at)
    }
}

#[cfg(all(test, unix))]
#[test]
fn it_finds_what_a_plain_walk_finds() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::create_dir_all(folder.path().join("real/inner"))?;
    for (name, target) in [("link", "real/inner"), ("real/inner/up", ".."), ("loop", "loop")] {
        std::os::unix::fs::symlink(target, folder.path().join(name))?;
    }
    let mut locator = Locator::default();
    for path in ["link", "link/up", "link/up/a", "link/..", "link/../a/b", "loop/a", "link/up"] {
        let path = folder.path().join(path);
        assert_eq!(format!("{:?}", locator.locate(&path)), format!("{:?}", locate(&path)));
    }
    Ok(())
}
