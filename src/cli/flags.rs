//! Parses the flag values that several commands share.

use roadstead_model::resources::member_cluster::is_member_name;

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = pair.ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn parse_short_name(name: &str) -> Result<String, &'static str> {
    if !is_member_name(name) {
        return Err("use at most 43 lower-case letters, digits and inner hyphens");
    }
    Ok(name.to_owned())
}
