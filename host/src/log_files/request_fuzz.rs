//! The entry function that the property test of requests shares with their target in `fuzz/`.

use std::path::{Component, Path};

use super::request::{Request, is_plain_name};

/// Takes any bytes as a request, which it returns, and as a file's name. It panics only if it has found a bug.
pub fn requests(input: &[u8]) -> Option<Request> {
    check_name(&String::from_utf8_lossy(input));
    let request = postcard::from_bytes(input).ok()?;
    assert_eq!(postcard::from_bytes::<Request>(&postcard::to_stdvec(&request).unwrap()).unwrap(), request);
    if let Request::Read { name, .. } = &request {
        check_name(name);
    }
    Some(request)
}

fn check_name(name: &str) {
    assert_eq!(is_plain_name(name), !name.contains(['/', '\0']) && !["", ".", ".."].contains(&name), "{name:?}");
    if is_plain_name(name) {
        assert!(Path::new("logs").join(name).components().eq(["logs", name].map(|it| Component::Normal(it.as_ref()))));
    }
}
