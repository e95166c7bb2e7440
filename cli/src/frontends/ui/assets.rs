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
    "src/sign-in.js",
    "src/steady-list.js",
    "vendor/lit-html/directive-helpers.js",
    "vendor/lit-html/directive.js",
    "vendor/lit-html/directives/guard.js",
    "vendor/lit-html/directives/keyed.js",
    "vendor/lit-html/directives/live.js",
    "vendor/lit-html/directives/repeat.js",
    "vendor/lit-html/lit-html.js",
];

/// The routes of the scripts and the style sheet.
pub(crate) fn routes() -> Router {
    let mut routes = Router::new();
    for &(name, text) in FILES {
        let kind = match name.ends_with(".css") {
            true => "text/css; charset=utf-8",
            false => "text/javascript; charset=utf-8",
        };
        routes = routes.route(&format!("{PREFIX}{name}"), get(([(CONTENT_TYPE, kind)], text)));
    }
    routes
}

/// The page itself. `nonce` is that of the Content-Security-Policy.
pub(crate) fn main_page(nonce: &str) -> Html<String> {
    Html(include_str!("../../../page/index.html").replace("NONCE", nonce))
}

/// What a browser gets for the page's address without the token. It shows nothing of the journal.
pub(super) fn locked_page(nonce: &str) -> Html<String> {
    Html(include_str!("../../../page/locked.html").replace("NONCE", nonce))
}

/// What a server shows to somebody who is not signed in. `facts` are for its script.
#[cfg(feature = "server")]
pub(crate) fn sign_in_page(nonce: &str, facts: &serde_json::Value) -> Html<String> {
    // Without a `<`, no text in the JSON can end the element that holds it.
    let facts = facts.to_string().replace('<', "\\u003c");
    Html(
        include_str!("../../../page/sign-in.html").replace("NONCE", nonce).replace("FACTS", &facts),
    )
}
