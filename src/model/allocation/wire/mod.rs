//! Converts between the messages of `roadstead.v1` and the allocation model. What comes in is
//! validated.

pub mod member;
mod reply;
mod request;

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::allocation::Error;

/// proto3 sends an unset string as an empty one.
pub fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

pub fn write_time(time: Timestamp) -> pbjson_types::Timestamp {
    pbjson_types::Timestamp {
        seconds: time.as_second(),
        nanos: time.subsec_nanosecond(),
    }
}

pub fn read_time(field: &str, time: Option<pbjson_types::Timestamp>) -> Result<Timestamp, Error> {
    time.and_then(|time| Timestamp::new(time.seconds, time.nanos).ok())
        .ok_or_else(|| Error::invalid(field, "must be a time"))
}

pub fn map_values<A, B>(map: BTreeMap<String, A>, convert: impl Fn(A) -> B) -> BTreeMap<String, B> {
    (map.into_iter().map(|(name, value)| (name, convert(value)))).collect()
}
