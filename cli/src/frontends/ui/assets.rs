//! Serves the files of `cli/page/`. They are part of the program, so nothing is built or fetched for them.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;

/// The start of each file's address. The files hold no secret, so they are served without the token.
pub(super) const PREFIX: &str = "/assets/";

macro_rules! files {
    ($($name:literal),+ $(,)?) => { [$(($name, include_str!(concat!("../../../page/", $name)))),+] };
}

const FILES: &[(&str, &str)] = &files![
    "src/address.js",
    "src/api.js",
    "src/app.js",
    "src/call/answers.js",
    "src/call/card.js",
    "src/call/edit.js",
    "src/call/shown.js",
    "src/confirmation.js",
    "src/denials.js",
    "src/frame.js",
    "src/grants.js",
    "src/inbox.js",
    "src/keyboard.js",
    "src/live.js",
    "src/long-list.js",
    "src/page.css",
    "src/parts.js",
    "src/redraw.js",
    "src/remembered-token.js",
    "src/run/list.js",
    "src/run/record.js",
    "src/run/timeline.js",
    "src/steady-list.js",
    "vendor/lit-html/directive-helpers.js",
    "vendor/lit-html/directive.js",
    "vendor/lit-html/directives/guard.js",
    "vendor/lit-html/directives/keyed.js",
    "vendor/lit-html/directives/live.js",
    "vendor/lit-html/directives/repeat.js",
    "vendor/lit-html/lit-html.js",
];

/// `nonce` is that of the Content-Security-Policy.
pub(super) fn routes(nonce: &str) -> Router {
    let page = include_str!("../../../page/index.html").replace("NONCE", nonce);
    let mut routes = Router::new().route("/", get(Html(page)));
    for &(name, text) in FILES {
        let kind = match name.ends_with(".css") {
            true => "text/css; charset=utf-8",
            false => "text/javascript; charset=utf-8",
        };
        routes = routes.route(&format!("{PREFIX}{name}"), get(([(CONTENT_TYPE, kind)], text)));
    }
    routes
}

/// What a browser gets for the page's address without the token. It shows nothing of the journal.
pub(super) fn locked_page(nonce: &str) -> Html<String> {
    Html(include_str!("../../../page/locked.html").replace("NONCE", nonce))
}
