//! Checks the syntax of names. An API server accepts whatever passes here.

use super::Error;

const MAX_LABEL: usize = 63;
const MAX_SUBDOMAIN: usize = 253;
const MAX_REQUEST_ID: usize = 128;

/// How much of a caller's text an error repeats. gRPC carries errors in a header, which is small.
const MAX_QUOTED: usize = 64;

pub fn namespace(field: &str, text: &str) -> Result<(), Error> {
    let rule = "1 to 63 lower-case letters, digits and '-', with a letter or digit at each end";
    check(
        text.len() <= MAX_LABEL && is_dns_label(text),
        field,
        text,
        rule,
    )
}

pub fn object_name(field: &str, text: &str) -> Result<(), Error> {
    let rule = "a Kubernetes name: up to 253 lower-case letters, digits, '-' and '.'";
    check(is_subdomain(text), field, text, rule)
}

pub fn request_id(field: &str, text: &str) -> Result<(), Error> {
    let spelled = (1..=MAX_REQUEST_ID).contains(&text.len()) && text.bytes().all(is_name_byte);
    check(
        spelled,
        field,
        text,
        "1 to 128 letters, digits, '-', '_' and '.'",
    )?;
    // HTTP clients resolve these in a path, so the allocation could never be found or released.
    check(
        !matches!(text, "." | ".."),
        field,
        text,
        "usable in a URL's path",
    )
}

pub fn label_key(field: &str, text: &str) -> Result<(), Error> {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_name(name),
        None => is_label_name(text),
    };
    let rule = "a key: an optional DNS prefix and '/', then 1 to 63 letters, digits, '-', '_' \
                and '.', with a letter or digit at each end";
    check(valid, field, text, rule)
}

pub fn label_value(field: &str, text: &str) -> Result<(), Error> {
    let rule = "a label value: up to 63 letters, digits, '-', '_' and '.', with a letter or \
                digit at each end";
    check(text.is_empty() || is_label_name(text), field, text, rule)
}

pub fn at_most(field: &str, count: usize, limit: usize, what: &str) -> Result<(), Error> {
    if count > limit {
        return Err(Error::invalid(
            field,
            format!("has {count} {what}; the limit is {limit}"),
        ));
    }
    Ok(())
}

/// Returns the choice that is spelled `text`.
pub fn one_of<T: Copy>(
    field: &str,
    text: &str,
    choices: &[T],
    spelling: impl Fn(T) -> &'static str,
) -> Result<T, Error> {
    let found = choices.iter().find(|choice| spelling(**choice) == text);
    found.copied().ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|choice| spelling(*choice)).collect();
        let (text, names) = (quote(text), names.join(", "));
        Error::invalid(field, format!("{text} must be one of {names}"))
    })
}

/// Checks free text that names something, such as a counter, a list or a region.
pub fn short_text(field: &str, text: &str) -> Result<(), Error> {
    let valid = (1..=MAX_SUBDOMAIN).contains(&text.len());
    check(valid, field, text, "1 to 253 bytes long")
}

pub fn not_negative(field: &str, number: i64) -> Result<(), Error> {
    if number < 0 {
        return Err(Error::invalid(field, format!("{number} is below 0")));
    }
    Ok(())
}

pub fn quote(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(MAX_QUOTED)];
    let ellipsis = if shown.len() < text.len() { "..." } else { "" };
    format!("{shown:?}{ellipsis}")
}

fn check(valid: bool, field: &str, text: &str, rule: &str) -> Result<(), Error> {
    if valid {
        return Ok(());
    }
    Err(Error::invalid(
        field,
        format!("{} must be {rule}", quote(text)),
    ))
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}

fn has_alphanumeric_ends(text: &str) -> bool {
    let alphanumeric = |letter: char| letter.is_ascii_alphanumeric();
    text.starts_with(alphanumeric) && text.ends_with(alphanumeric)
}

fn is_label_name(text: &str) -> bool {
    text.len() <= MAX_LABEL && has_alphanumeric_ends(text) && text.bytes().all(is_name_byte)
}

fn is_dns_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    has_alphanumeric_ends(text) && text.bytes().all(allowed)
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN && text.split('.').all(is_dns_label)
}
