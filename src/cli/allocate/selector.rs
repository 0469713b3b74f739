//! Parses label selectors in kubectl's syntax. The API checks the keys and values.

use std::collections::BTreeSet;

use roadstead_model::allocation::{Expression, Operator, Selector};

pub fn parse(text: &str) -> Result<Selector, String> {
    let mut selector = Selector::default();
    let mut in_list = false;
    let terms = text.split(|letter| {
        in_list = (in_list || letter == '(') && letter != ')';
        letter == ',' && !in_list
    });
    for term in terms.map(str::trim) {
        let (key, operator, values) = parse_term(term).ok_or_else(|| {
            format!(
                "{term:?} is none of KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY \
                 and !KEY"
            )
        })?;
        // A matchmaker would use `matchLabels` here. We do the same, so that its request and ours
        // count as retries of each other.
        if let (Operator::In, [value], false) = (operator, &values[..], term.ends_with(')'))
            && !selector.match_labels.contains_key(key)
        {
            selector.match_labels.insert(key.into(), (*value).into());
            continue;
        }
        let values: BTreeSet<String> = values.into_iter().map(Into::into).collect();
        selector.match_expressions.push(Expression {
            key: key.into(),
            operator,
            values,
        });
    }
    Ok(selector)
}

fn parse_term(term: &str) -> Option<(&str, Operator, Vec<&str>)> {
    let (key, operator, values) = if let Some((head, list)) = term.split_once('(') {
        let (key, operator) = match head.trim_end().rsplit_once(' ')? {
            (key, "in") => (key, Operator::In),
            (key, "notin") => (key, Operator::NotIn),
            _ => return None,
        };
        (key, operator, list.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Operator::DoesNotExist, Vec::new())
    } else {
        (term, Operator::Exists, Vec::new())
    };
    let key = key.trim();
    let values: Vec<&str> = values.into_iter().map(str::trim).collect();
    let is_word = |text: &&str| !text.contains([' ', '(', ')', '=', '!', '<', '>']);
    (!key.is_empty() && is_word(&key) && values.iter().all(is_word))
        .then_some((key, operator, values))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn selects_as_kubectl_does() {
        let labels = [("mode", "duel"), ("map", "dust"), ("empty", "")];
        let labels = labels
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into();
        for (text, matches) in [
            ("mode=duel", true),
            ("mode==duel, map = dust", true),
            ("mode=duel,map=snow", false),
            ("mode=team,mode=duel", false),
            ("mode!=duel", false),
            ("tier!=gold", true),
            ("map in (snow, dust),mode", true),
            ("map in(snow)", false),
            ("map notin (snow,dust)", false),
            ("tier", false),
            ("!tier,empty=", true),
            ("!mode", false),
        ] {
            assert_eq!(
                parse(text).unwrap().matches_labels(&labels),
                matches,
                "{text}"
            );
        }
    }

    #[test]
    fn refuses_what_is_no_selector() {
        for text in [
            "",
            "a,",
            "=b",
            "a in (b",
            "a within (b)",
            "a b",
            "a=b=c",
            "a>1",
            "(a)",
            "!",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
