//! The server's certificate. Its files are watched, because certificates are renewed every few weeks.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::server::log;
use crate::support::Failure;

pub(super) struct Certificate {
    files: [PathBuf; 2],
    /// When the files had last changed at the time they were read.
    changed: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub(super) fn read(chain: PathBuf, key: PathBuf) -> Result<Self, Failure> {
        let files = [chain, key];
        Ok(Self { changed: last_changes(&files), acceptor: acceptor(&files)?, files })
    }

    /// The acceptor for a new connection. If the files have changed and do not fit together, as in the
    /// middle of a renewal, the earlier certificate stays in use.
    pub(super) fn acceptor(&mut self) -> TlsAcceptor {
        let changed = last_changes(&self.files);
        if std::mem::replace(&mut self.changed, changed) != changed {
            match acceptor(&self.files) {
                Ok(renewed) => self.acceptor = renewed,
                Err(failure) => {
                    log(format_args!("the earlier certificate stays in use: {failure}"))
                }
            }
        }
        self.acceptor.clone()
    }
}

fn last_changes(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|file| fs::metadata(file).and_then(|it| it.modified()).ok())
}

fn acceptor([chain_file, key_file]: &[PathBuf; 2]) -> Result<TlsAcceptor, Failure> {
    let chain =
        CertificateDer::pem_file_iter(chain_file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.map_err(|error| {
        Failure::about(chain_file, format!("it is no PEM certificate: {error}"))
    })?;
    let key = PrivateKeyDer::from_pem_file(key_file)
        .map_err(|error| Failure::about(key_file, format!("it is no PEM key: {error}")))?;
    let config =
        ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| {
                Failure::about(chain_file, format!("it cannot be used with its key: {error}"))
            })?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
