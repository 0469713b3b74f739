//! Writes the records of matches for a person.

use jiff::{SignedDuration, Timestamp};
use roadstead_model::matches::{COMPLETED, RELEASED};
use roadstead_proto::v1;

use crate::terminal::{LineStyle, TextRenderer};

pub fn table(list: &v1::ListMatchesResponse, renderer: TextRenderer) -> String {
    if list.matches.is_empty() {
        return "No matches.\n".into();
    }
    let heading = [
        "REQUEST", "STATE", "OUTCOME", "FLEET", "MEMBER", "SERVER", "STARTED", "LASTED",
    ];
    let rows = list.matches.iter().map(|it| {
        let cells = [
            &*it.request_id,
            it.state().as_str_name(),
            &outcome(it),
            &it.fleet,
            &it.cluster,
            &it.game_server,
            &time(it.start_time),
            &length(it),
        ];
        let or_dash = |text: &str| if text.is_empty() { "-" } else { text }.to_owned();
        (style(it), cells.map(or_dash).to_vec())
    });
    let more = match list.next_page_token.is_empty() {
        true => "",
        false => "There are older ones: raise --limit.\n",
    };
    renderer.table(&heading, rows.collect()) + more
}

pub fn change(it: &v1::Match, renderer: TextRenderer) -> String {
    let (time, outcome) = (time(it.end_time.or(it.start_time)), outcome(it));
    let words = [
        &*time,
        &it.request_id,
        it.state().as_str_name(),
        &outcome,
        &it.cluster,
        &it.game_server,
    ];
    let words = Vec::from_iter(words.into_iter().filter(|it| !it.is_empty()));
    renderer.line(style(it), &words.join("  "))
}

pub fn story(it: &v1::Match, renderer: TextRenderer) -> String {
    let plain = |text: &str| renderer.line(LineStyle::Plain, text);
    let facts = [
        ("Request", &*it.request_id),
        ("State", it.state().as_str_name()),
        ("Outcome", &outcome(it)),
        ("Message", &it.message),
        ("Fleet", &it.fleet),
        ("Revision", &it.revision),
        ("Cluster", &it.cluster),
        ("Region", &it.region),
        ("Server", &it.game_server),
        ("Node", &it.node_name),
        ("Started", &time(it.start_time)),
        ("Ended", &time(it.end_time)),
        ("Lasted", &length(it)),
    ];
    let facts = facts.iter().filter(|(_, value)| !value.is_empty());
    let mut text: String = facts
        .map(|(name, value)| plain(&format!("{name:<10}{value}")))
        .collect();
    let annotations = it
        .annotations
        .iter()
        .map(|(key, value)| format!("{key}: {value}"));
    for (heading, lines) in [
        (
            "Decision",
            it.decision.as_ref().map(decision).unwrap_or_default(),
        ),
        ("Annotations", annotations.collect()),
        (
            "Last log lines",
            it.log_tail.lines().map(Into::into).collect(),
        ),
    ] {
        if !lines.is_empty() {
            text += &format!("\n{}", renderer.line(LineStyle::Heading, heading));
            text.extend(lines.iter().map(|line| plain(&format!("  {line}"))));
        }
    }
    text
}

fn decision(it: &v1::Decision) -> Vec<String> {
    let mut lines = vec![match it.retry {
        true => "The id had its server already.".into(),
        false => format!("Under the policy {}:", it.policy),
    }];
    let order = it.order.iter().map(|it| (&it.cluster, &it.message));
    let members = order.chain(it.skipped.iter().map(|it| (&it.cluster, &it.message)));
    lines.extend(members.map(|(member, why)| format!("  {member} {why}")));
    lines.extend(it.attempts.iter().map(|it| {
        let took = it.duration.unwrap_or_default();
        let millis = took.seconds as f64 * 1e3 + f64::from(took.nanos) / 1e6;
        format!(
            "Asked {} to {}: {} after {millis:.0} ms",
            it.cluster, it.call, it.outcome
        )
    }));
    if it.omitted_members + it.omitted_attempts > 0 {
        let (members, attempts) = (it.omitted_members, it.omitted_attempts);
        lines.push(format!(
            "{members} more members and {attempts} more attempts are left out."
        ));
    }
    lines
}

fn outcome(it: &v1::Match) -> String {
    match it.exit_code.filter(|code| *code != 0) {
        Some(code) => format!("{} (exit code {code})", it.outcome),
        None => it.outcome.clone(),
    }
}

fn style(it: &v1::Match) -> LineStyle {
    match &*it.outcome {
        "" | COMPLETED | RELEASED => LineStyle::Plain,
        _ => LineStyle::Warning,
    }
}

fn time(time: Option<pbjson_types::Timestamp>) -> String {
    let time = time.and_then(|it| Timestamp::from_second(it.seconds).ok());
    time.map(|it| it.to_string()).unwrap_or_default()
}

fn length(it: &v1::Match) -> String {
    let times = it
        .start_time
        .zip(it.end_time)
        .filter(|(start, end)| start != end);
    let seconds = times.map(|(start, end)| end.seconds.saturating_sub(start.seconds).max(0));
    seconds
        .map(|it| format!("{:#}", SignedDuration::from_secs(it)))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_games_words_stay_text() {
        let record = serde_json::json!({
            "requestId": "m", "state": "ENDED", "outcome": "CRASHED", "exitCode": 139,
            "startTime": "2030-01-01T00:00:00Z", "endTime": "2030-01-01T00:01:05Z",
            "annotations": {"score": "3\n1"}, "logTail": "one\n\u{1b}[2Jtwo\n",
        });
        let record = serde_json::from_value(record).unwrap();
        let text = story(&record, TextRenderer { coloured: false });
        assert!(
            text.contains("Outcome   CRASHED (exit code 139)\n"),
            "{text}"
        );
        let end =
            "Lasted    1m 5s\n\nAnnotations\n  score: 3 1\n\nLast log lines\n  one\n   [2Jtwo\n";
        assert!(text.ends_with(end), "{text}");
    }
}
