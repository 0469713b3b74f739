//! The read-only page. Its files hold no data, so anyone may load them. Its script then asks for
//! the status, the matches and [`Activity`], as any caller of the API would.

mod activity;
mod ready_history;

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};

pub use self::activity::Activity;

/// With Trusted Types and no policy, the browser refuses any script that makes markup of a string.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

#[rustfmt::skip]
const FILES: [(&str, &str, &str); 17] = [
    ("/ui/", HTML, include_str!("assets/index.html")),
    ("/ui/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/ui/page.css", "text/css; charset=utf-8", include_str!("assets/page.css")),
    ("/ui/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/ui/federation.js", SCRIPT, include_str!("assets/federation.js")),
    ("/ui/format.js", SCRIPT, include_str!("assets/format.js")),
    ("/ui/history.js", SCRIPT, include_str!("assets/history.js")),
    ("/ui/hub.js", SCRIPT, include_str!("assets/hub.js")),
    ("/ui/link.js", SCRIPT, include_str!("assets/link.js")),
    ("/ui/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/ui/matches.js", SCRIPT, include_str!("assets/matches.js")),
    ("/ui/outcomes.js", SCRIPT, include_str!("assets/outcomes.js")),
    ("/ui/plot.js", SCRIPT, include_str!("assets/plot.js")),
    ("/ui/poller.js", SCRIPT, include_str!("assets/poller.js")),
    ("/ui/records.js", SCRIPT, include_str!("assets/records.js")),
    ("/ui/rollouts.js", SCRIPT, include_str!("assets/rollouts.js")),
    ("/ui/story.js", SCRIPT, include_str!("assets/story.js")),
];

pub fn files() -> Router {
    // Relative, so that it works behind a proxy that adds a prefix.
    let to_page = get(async || Redirect::temporary("ui/"));
    let mut routes = Router::new().route("/ui", to_page);
    for (path, kind, text) in FILES {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            // An upgrade must not meet the last version's script.
            (CACHE_CONTROL, "no-cache"),
        ];
        routes = routes.route(
            path,
            get(move || std::future::ready((headers.clone(), text))),
        );
    }
    routes
}
