//! `harness serve`: offers the gateway as JSON Lines on stdio, or to a team over HTTP.

use crate::frontends::serve;
use crate::support::principals::RequesterOptions;
use crate::support::{Failure, GlobalOptions};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    requester: RequesterOptions,
    #[cfg(feature = "server")]
    #[command(flatten)]
    server: serve::http::ListenOptions,
}

pub(crate) fn run(options: &Options, global: &GlobalOptions) -> Result<(), Failure> {
    #[cfg(feature = "server")]
    if let Some(address) = &options.server.listen {
        return serve::http::run(address, &options.server, global);
    }
    global.remote.refuse("serve")?;
    serve::stdio::run(&options.requester, global)
}
