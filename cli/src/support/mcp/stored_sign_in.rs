//! Keeps the OAuth tokens for one remote server in a file that only its user can read.
//!
//! Every policy denies that file's folder to the agent, and the sandbox hides it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use agent_boundary::policy::SIGN_INS;
use rmcp::transport::auth::{
    AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials,
};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::support::{locations, tokens, whole_file};

const VERSION: u32 = 1;

#[derive(Clone)]
pub(super) struct StoredSignIn(PathBuf);

#[derive(Deserialize, Serialize)]
struct Contents {
    version: u32,
    credentials: StoredCredentials,
}

impl StoredSignIn {
    /// `None` if there is no home folder.
    pub(super) fn for_server(url: &Url) -> Option<Self> {
        let name = format!("{}-{:.32}.json", url.host_str()?, tokens::hash(url.as_str()));
        Some(Self(locations::state_folder()?.join(SIGN_INS).join(name)))
    }

    pub(super) fn exists(&self) -> bool {
        self.0.exists()
    }

    fn failed(&self, error: impl std::fmt::Display) -> AuthError {
        AuthError::CredentialStoreError(format!("{}: {error}", self.0.display()))
    }
}

#[async_trait::async_trait]
impl CredentialStore for StoredSignIn {
    /// A file that cannot be read counts as no sign-in, and the next one replaces it.
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        let contents =
            fs::read(&self.0).ok().and_then(|text| serde_json::from_slice::<Contents>(&text).ok());
        Ok(contents.filter(|it| it.version == VERSION).map(|it| it.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(self.0.with_file_name(""))?;
            whole_file::replace(
                &self.0,
                &serde_json::to_vec(&Contents { version: VERSION, credentials })?,
                0o600,
            )
        };
        write().map_err(|error| self.failed(error))
    }

    async fn clear(&self) -> Result<(), AuthError> {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.failed(error)),
            _ => Ok(()),
        }
    }

    /// A refresh token often works only once, so two proxies must not use it at the same time.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let path = self.0.with_extension("lock");
        let lock = move || File::create(path).and_then(|file| file.lock().map(|()| file));
        let locked = tokio::task::spawn_blocking(lock).await.map_err(|error| self.failed(error))?;
        Ok(Some(CredentialRefreshGuard::new(locked.map_err(|error| self.failed(error))?)))
    }
}
