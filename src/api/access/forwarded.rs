//! The user on whose behalf the cluster's API server calls.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderValue};
use roadstead_platform::transport::UserHeaders;

use super::User;

/// Anyone can send these headers, so call this only for a request from the API server.
pub fn user(names: &UserHeaders, headers: &HeaderMap) -> Option<User> {
    let all = |names: &[String]| -> Vec<String> {
        let values = names.iter().flat_map(|name| headers.get_all(name.as_str()));
        values.filter_map(text).collect()
    };
    let mut extra = BTreeMap::<String, Vec<String>>::new();
    for prefix in names.extra_prefixes.iter().map(|it| it.to_lowercase()) {
        for (header, value) in headers {
            if let Some(key) = header.as_str().strip_prefix(&prefix) {
                extra.entry(unescape(key)).or_default().extend(text(value));
            }
        }
    }
    Some(User {
        name: all(&names.name).into_iter().next()?,
        uid: all(&names.uid).into_iter().next(),
        groups: all(&names.groups),
        extra: Some(extra),
    })
}

fn text(value: &HeaderValue) -> Option<String> {
    let text = str::from_utf8(value.as_bytes()).ok()?;
    (!text.is_empty()).then(|| text.to_owned())
}

/// The API server percent-encodes the characters that a header's name cannot hold.
fn unescape(key: &str) -> String {
    let mut parts = key.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let escaped = part.split_at_checked(2);
        let escaped =
            escaped.and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)));
        let (byte, rest) = escaped.unwrap_or((b'%', part));
        bytes.push(byte);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_published_headers_name_the_user() {
        let names = UserHeaders {
            name: vec!["X-Remote-User".into()],
            groups: vec!["X-Remote-Group".into()],
            extra_prefixes: vec!["X-Remote-Extra-".into()],
            ..Default::default()
        };
        let mut headers = HeaderMap::new();
        for (name, value) in [
            ("x-remote-group", "a, b"),
            ("x-remote-group", "c"),
            ("x-remote-uid", "unpublished"),
            ("x-remote-extra-example.com%2fshare-100%", "d"),
            ("x-remote-user", "zoë"),
        ] {
            assert_eq!(user(&names, &headers), None);
            headers.append(name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        }
        let expected = User {
            name: "zoë".into(),
            uid: None,
            groups: vec!["a, b".into(), "c".into()],
            extra: Some([("example.com/share-100%".into(), vec!["d".into()])].into()),
        };
        assert_eq!(user(&names, &headers), Some(expected));
    }
}
