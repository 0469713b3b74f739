//! Kubernetes's quantities, read exactly: a float would get 0.1 + 0.2 CPUs wrong.

/// In thousandths, rounded up as the API server does. What is beyond `i64` (8 PiB) saturates.
/// `None` for a negative one, and for what is no quantity.
pub fn thousandths(text: &str) -> Option<i64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - suffix.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let position = |units: &[&str]| {
        units
            .iter()
            .zip(0_u8..)
            .find(|it| *it.0 == suffix)
            .map(|it| it.1)
    };
    let decimal = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let (twos, tens) = match (position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]), decimal) {
        (Some(step), _) => (10 * (step + 1), 0),
        (_, Some(step)) => (0, 3 * i32::from(step) - 9),
        _ => (
            0,
            suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into(),
        ),
    };
    let tens = tens + 3 - i32::from(u16::try_from(fraction.len()).ok()?);
    let (amount, scale) = (
        digits.saturating_mul(1 << twos),
        10_u128.saturating_pow(tens.unsigned_abs()),
    );
    let amount = match tens < 0 {
        true => amount.div_ceil(scale),
        false => amount.saturating_mul(scale),
    };
    Some(i64::try_from(amount).unwrap_or(i64::MAX))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_notation_is_read_exactly() {
        for (text, expected) in [
            ("0", Some(0)),
            ("100m", Some(100)),
            ("0.1", Some(100)),
            (".5", Some(500)),
            ("+2.", Some(2000)),
            ("1n", Some(1)),
            ("1500u", Some(2)),
            ("1k", Some(1_000_000)),
            ("1.5Ki", Some(1_536_000)),
            ("0.1Gi", Some(107_374_182_400)),
            ("12e2", Some(1_200_000)),
            ("5E-3", Some(5)),
            ("1E", Some(i64::MAX)),
            ("9e999", Some(i64::MAX)),
            ("", None),
            ("Mi", None),
            ("-1", None),
            ("1.2.3", None),
            ("64MB", None),
            ("1e", None),
            ("1é", None),
        ] {
            assert_eq!(super::thousandths(text), expected, "{text}");
        }
    }
}
