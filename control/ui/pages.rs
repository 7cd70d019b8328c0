//! Serves the web UI's files. They hold no data: the application is one more client of the public API.

use axum::Router;
use axum::http::header;
use axum::routing::get;
use include_dir::{Dir, DirEntry, include_dir};

static FILES: Dir<'_> = include_dir!("$OUT_DIR/dist");

/// Nothing is loaded from other hosts, no text can run as a script, and no other site can frame the page.
const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; object-src 'none'";

pub fn pages() -> Router {
    let assets = FILES.get_dir("assets").into_iter().flat_map(Dir::entries);
    FILES.entries().iter().chain(assets).filter_map(DirEntry::as_file).fold(Router::new(), |router, file| {
        let path = file.path().to_str().expect("names that Vite has made");
        // An asset's name has a hash of its contents.
        let caching = if path.starts_with("assets/") { "max-age=31536000, immutable" } else { "no-cache" };
        let headers = [
            (header::CONTENT_TYPE, mime_guess::from_path(path).first_raw().unwrap_or("text/plain")),
            (header::CACHE_CONTROL, caching),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        router.route(&format!("/{}", path.trim_end_matches("index.html")), get((headers, file.contents())))
    })
}
