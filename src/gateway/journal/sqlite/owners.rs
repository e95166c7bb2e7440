//! Tells whether the process that holds a claim in a SQLite journal is still alive.
//!
//! Each process locks a file of its own in the folder `JOURNAL-owners`. The system releases that lock
//! however the process ends. A process id would not do, because the system reuses those.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub(super) struct Owners {
    pub folder: PathBuf,
    /// This process's name and its locked file, once it has claimed something.
    own: Option<(String, File)>,
}

impl Owners {
    pub(super) fn beside(journal: &Path) -> Self {
        let mut folder = journal.as_os_str().to_owned();
        folder.push("-owners");
        Self { folder: folder.into(), own: None }
    }

    /// This process's name as an owner. The file is created on the first call.
    pub(super) fn own(&mut self) -> io::Result<String> {
        if let Some((name, _)) = &self.own {
            return Ok(name.clone());
        }
        private_folder(&self.folder)?;
        self.sweep()?;
        let name = crate::gateway::journal::random().map_err(io::Error::other)?;
        // The file gets its name only once it is locked, or another process could sweep it away.
        let unfinished = self.folder.join(format!("{name}.new"));
        let file = File::create_new(&unfinished)?;
        file.lock()?;
        fs::rename(unfinished, self.folder.join(&name))?;
        self.own = Some((name.clone(), file));
        Ok(name)
    }

    pub(super) fn is_own(&self, name: &str) -> bool {
        self.own.as_ref().is_some_and(|(own, _)| own == name)
    }

    pub(super) fn is_alive(&self, name: &str) -> io::Result<bool> {
        if self.is_own(name) {
            return Ok(true);
        }
        // The name comes from the journal, and must not lead to a path outside the folder.
        if !name.bytes().all(|b| b.is_ascii_hexdigit()) {
            return Ok(false);
        }
        match File::open(self.folder.join(name)).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error),
        }
    }

    /// Removes the files that killed processes left behind.
    fn sweep(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let name = entry.file_name().into_string().unwrap_or_default();
            if name.len() == 32 && matches!(self.is_alive(&name), Ok(false)) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}

impl Drop for Owners {
    fn drop(&mut self) {
        let _ = self.own.as_ref().map(|(name, _)| fs::remove_file(self.folder.join(name)));
    }
}

pub(super) fn private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
