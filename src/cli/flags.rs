//! Values that several commands take.

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = pair.ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn parse_short_name(name: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if !(1..=43).contains(&name.len())
        || !name.chars().all(allowed)
        || name.trim_matches('-') != name
    {
        return Err("use at most 43 lower-case letters, digits and inner hyphens");
    }
    Ok(name.to_owned())
}
