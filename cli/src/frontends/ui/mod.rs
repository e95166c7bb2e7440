//! The approver's web page, served on 127.0.0.1 by `harness ui`, and to a team by `harness serve --listen`.
//!
//! This file starts the first of those. What runs in the browser is in `cli/page/`.
//!
//! | File | Job |
//! |---|---|
//! | `access.rs`, `assets.rs` | Checks each request's token and origin; serves the page's own files |
//! | `api.rs`, `page.rs` | The JSON routes that read, and what all requests share |
//! | `answers.rs` | The route that records an answer |
//! | `inbox.rs`, `tally.rs`, `objections.rs` | The lists: what waits, the runs, and the denials |
//! | `card.rs`, `record.rs` | One action: as it is answered, and as it is audited |
//! | `file_write.rs`, `target_file.rs` | What a call would do to a file |
//! | `edit.rs` | Checks an approver's edit |
//! | `hidden_characters.rs`, `mode.rs` | Marks what a person could not see; the banner about observing |

mod access;
mod answers;
mod api;
mod assets;
mod card;
mod edit;
mod file_write;
mod hidden_characters;
mod inbox;
mod mode;
mod objections;
mod page;
mod record;
mod tally;
mod target_file;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use agent_boundary::gateway::Principal;
use axum::Extension;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use serde_json::json;

use crate::support::tokens::random_secret;
use crate::support::{Failure, GlobalOptions, MAX_INPUT_BYTES};
use access::{Access, admit};
pub(crate) use page::{Page, Visitor};
#[cfg(feature = "server")]
pub(crate) use {
    access::with_security_headers,
    api::routes as api_routes,
    assets::{main_page, routes as file_routes, sign_in_page},
};

/// Serves the page until the process is ended. Answers are given in the name of `person`. Port 0 picks a free port.
pub(crate) fn serve(port: u16, person: Principal, global: &GlobalOptions) -> Result<(), Failure> {
    let page = Arc::new(Page::open(global)?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .map_err(|error| Failure::Input(format!("port {port}: {error}")))?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    let access = Arc::new(Access { token: short_secret()?, port, nonce: short_secret()? });
    let url = format!("http://127.0.0.1:{port}/?token={}", access.token);
    if let Some(notice) = page.missing_journal() {
        eprintln!("{notice}");
    }
    let site = assets::routes()
        .route("/", get(assets::main_page(&access.nonce)))
        .nest("/api", api::routes().layer(Extension(Visitor { page, person, is_viewer: false })))
        .layer(DefaultBodyLimit::max(MAX_INPUT_BYTES))
        .layer(from_fn_with_state(access, admit));
    global.print(&json!({"url": url}), &format!("Whoever has this address can approve: {url}"))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(async {
        axum::serve(tokio::net::TcpListener::from_std(listener)?, site).await
    })?)
}

/// 128 random bits in hex, which keep the address short enough to copy.
fn short_secret() -> Result<String, Failure> {
    Ok(format!("{:.32}", random_secret()?))
}
