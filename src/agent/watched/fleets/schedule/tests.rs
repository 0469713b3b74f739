use serde_json::{Value, json};

use super::*;

fn at(schedules: Value, now: &str) -> ScheduledBuffer {
    let schedules: Vec<Schedule> = serde_json::from_value(schedules).unwrap();
    scheduled_buffer(&schedules, now.parse().unwrap())
}

fn berlin(cron: &str, duration: &str) -> Value {
    let period = json!({"startCron": cron, "duration": duration, "timezone": "Europe/Berlin"});
    json!({"buffer": 9, "activePeriod": period})
}

#[test]
fn windows_follow_the_wall_clock() {
    // 2027-01-08 is a Friday. Berlin's clocks go forward on 03-28 and back on 10-31.
    #[rustfmt::skip]
    let cases = [
        ("0 18 * * Fri", "4h", "2027-01-08T16:59:59.5Z", 0, "2027-01-08T17:00:00Z"),
        ("0 18 * * 5", "4h", "2027-01-08T17:00:00Z", 9, "2027-01-08T21:00:00Z"),
        ("0 18 * * 5", "4h", "2027-01-08T21:00:00Z", 0, "2027-01-15T17:00:00Z"),
        ("0 18 * * 5", "4h", "2027-01-07T20:59:59.5Z", 0, "2027-01-08T17:00:00Z"),
        ("0 18 * * 0", "1h30m", "2027-01-08T00:00:00Z", 0, "2027-01-10T17:00:00Z"),
        ("0 18 * * 7", "1h30m", "2027-01-10T18:00:00Z", 9, "2027-01-10T18:30:00Z"),
        ("0 22 * * sat-sun", "6h", "2027-01-11T01:00:00Z", 9, "2027-01-11T03:00:00Z"),
        ("0 18 * * 1-5/2", "1h", "2027-01-05T00:00:00Z", 0, "2027-01-06T17:00:00Z"),
        ("0 18 9 * Mon", "1h", "2027-01-08T00:00:00Z", 0, "2027-01-09T17:00:00Z"),
        ("0 18 20 * Mon", "1h", "2027-01-08T00:00:00Z", 0, "2027-01-11T17:00:00Z"),
        ("0 0 29 2 *", "1h", "2027-01-31T00:00:00Z", 0, "2028-02-28T23:00:00Z"),
        ("0 18 * * *", "1h", "2027-03-28T00:30:00Z", 0, "2027-03-28T16:00:00Z"),
        ("30 2 * * *", "1h", "2027-03-28T02:10:00Z", 9, "2027-03-28T02:30:00Z"),
        ("30 2 * * *", "10m", "2027-10-31T00:35:00Z", 9, "2027-10-31T00:40:00Z"),
        ("30 2 * * *", "10m", "2027-10-31T01:20:00Z", 0, "2027-11-01T01:30:00Z"),
    ];
    for (cron, duration, now, buffer, until) in cases {
        let expected = ScheduledBuffer {
            buffer,
            until: until.parse().ok(),
            problem: None,
        };
        assert_eq!(
            at(json!([berlin(cron, duration)]), now),
            expected,
            "{cron} at {now}"
        );
    }
}

#[test]
fn between_bounds_a_schedule_and_the_largest_buffer_decides() {
    let between = json!({"start": "2027-01-08T18:00:00Z", "end": "2027-01-08T21:00:00+01:00"});
    let mut evenings = berlin("0 18 * * *", "4h");
    evenings["between"] = json!({"end": "2027-01-08T20:30:00Z"});
    let schedules = json!([{"buffer": 50, "between": between}, evenings]);
    for (now, buffer, until) in [
        ("17:30", 9, Some("18:00")),
        ("18:00", 50, Some("20:00")),
        ("20:00", 9, Some("20:30")),
        ("20:30", 0, None),
    ] {
        let time = |it: &str| format!("2027-01-08T{it}:00Z");
        let scheduled_buffer = at(schedules.clone(), &time(now));
        assert_eq!(scheduled_buffer.buffer, buffer, "{now}");
        assert_eq!(
            scheduled_buffer.until.map(|it| it.to_string()),
            until.map(time)
        );
    }
}

#[test]
fn a_bad_schedule_is_named_and_the_others_hold() {
    let mut nowhere = berlin("0 18 * * *", "1h");
    nowhere["activePeriod"]["timezone"] = json!("Mars/Olympus");
    for (schedule, field) in [
        (berlin("61 18 * * *", "1h"), "activePeriod.startCron"),
        (berlin("*/0 18 * * *", "1h"), "activePeriod.startCron"),
        (berlin("0 18 * * 8", "1h"), "activePeriod.startCron"),
        (berlin("0 18 * * */0", "1h"), "activePeriod.startCron"),
        (berlin("0 18 30 2 *", "1h"), "activePeriod.startCron"),
        (berlin("0 18 * * *", "0s"), "activePeriod.duration"),
        (nowhere, "activePeriod.timezone"),
        (
            json!({"buffer": 9, "between": {"end": "9999-12-31T23:59:59Z"}}),
            "between.end",
        ),
    ] {
        let scheduled_buffer = at(
            json!([schedule, {"buffer": 3, "between": {}}]),
            "2027-01-08T17:30:00Z",
        );
        let problem = scheduled_buffer.problem.unwrap();
        assert!(
            problem.starts_with(&format!("spec.autoscaling.schedules[0].{field}: ")),
            "{problem}"
        );
        assert_eq!(scheduled_buffer.buffer, 3);
    }
}
