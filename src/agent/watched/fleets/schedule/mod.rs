//! Which of a fleet's schedules are active, and when that next changes.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use roadstead_model::resources::fleet::{ActivePeriod, Schedule};

/// No clock change moves the time of day by more.
const LARGEST_CLOCK_CHANGE: SignedDuration = SignedDuration::from_hours(2);
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScheduledBuffer {
    /// The largest of the active schedules' buffers.
    pub buffer: u32,
    pub until: Option<Timestamp>,
    /// What is wrong with the first schedule that had to be left out.
    pub problem: Option<String>,
}

pub fn scheduled_buffer(schedules: &[Schedule], now: Timestamp) -> ScheduledBuffer {
    let mut scheduled_buffer = ScheduledBuffer::default();
    for (index, schedule) in schedules.iter().enumerate() {
        match phase(schedule, now) {
            Ok((active, until)) => {
                scheduled_buffer.buffer =
                    scheduled_buffer
                        .buffer
                        .max(if active { schedule.buffer } else { 0 });
                scheduled_buffer.until = earlier(scheduled_buffer.until, until);
            }
            Err(problem) => {
                let problem = format!("spec.autoscaling.schedules[{index}].{problem}");
                scheduled_buffer.problem.get_or_insert(problem);
            }
        }
    }
    scheduled_buffer
}

fn earlier(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    a.into_iter().chain(b).min()
}

/// Says whether the schedule is active, and until when at least. An error begins with the field's
/// name.
fn phase(schedule: &Schedule, now: Timestamp) -> Result<(bool, Option<Timestamp>), String> {
    let between = schedule.between.clone().unwrap_or_default();
    let time = |field: &str, text: Option<String>| {
        let parsed = text.map(|text| text.parse::<Timestamp>()).transpose();
        parsed.map_err(|error| format!("between.{field}: {error}"))
    };
    let (start, end) = (time("start", between.start)?, time("end", between.end)?);
    let (open, until) = match &schedule.active_period {
        Some(period) => window(period, now).map_err(|it| format!("activePeriod.{it}"))?,
        None => (true, None),
    };
    Ok(if end.is_some_and(|end| end <= now) {
        (false, None)
    } else if start.is_some_and(|start| now < start) {
        (false, start)
    } else {
        (open, earlier(until, end))
    })
}

fn window(period: &ActivePeriod, now: Timestamp) -> Result<(bool, Option<Timestamp>), String> {
    let zone = TimeZone::get(period.timezone.as_deref().unwrap_or("UTC"))
        .map_err(|error| format!("timezone: {error}"))?;
    let length = (period.duration.parse::<SignedDuration>().ok())
        .filter(SignedDuration::is_positive)
        .ok_or("duration: must be longer than zero")?;
    let since = now
        .checked_sub(length)
        .map_err(|error| format!("duration: {error}"))?;
    let crons = parse_cron(&period.start_cron).map_err(|it| format!("startCron: {it}"))?;
    // Find the first window that has not closed.
    let opens = (crons
        .iter()
        .filter_map(|cron| first_after(cron, &zone, since))
        .min())
    .ok_or("startCron: names no time that will come")?;
    Ok(match opens <= now {
        true => (true, opens.checked_add(length).ok()),
        false => (false, Some(opens)),
    })
}

/// The library adds real hours to a time of day, which goes wrong across a clock change. So it is
/// given the wall clock as if that were UTC. A skipped time then comes late, and a repeated one
/// once.
fn first_after(cron: &jiff_cron::Schedule, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
    // The library would ignore the day of the week if it started from a fraction of a second.
    let from = Timestamp::from_second(after.as_second() - LARGEST_CLOCK_CHANGE.as_secs()).ok()?;
    cron.after(zone.to_datetime(from).to_zoned(TimeZone::UTC).ok()?)
        .map_while(|wall| zone.to_timestamp(wall.datetime()).ok())
        .find(|time| *time > after)
}

/// Reads the five fields as crontab and CronJob do. The library counts weekdays from 1 and needs
/// both kinds of day to match, where crontab counts from 0 and needs either.
fn parse_cron(text: &str) -> Result<Vec<jiff_cron::Schedule>, String> {
    let fields: Vec<_> = text.split_whitespace().collect();
    let [minute, hour, day, month, weekday] = fields[..] else {
        return Err("must have five fields".into());
    };
    let named = weekdays(weekday).ok_or_else(|| format!("{weekday:?} is no day of the week"))?;
    let days = match day.starts_with('*') || weekday.starts_with('*') {
        true => vec![(day, &*named)],
        false => vec![(day, "*"), ("*", &*named)],
    };
    (days.iter())
        .map(|(day, weekday)| format!("0 {minute} {hour} {day} {month} {weekday}").parse())
        .collect::<Result<_, _>>()
        .map_err(|_| format!("{text:?} has a minute, hour, day or month that does not exist"))
}

fn weekdays(field: &str) -> Option<String> {
    let number = |day: &str| {
        let by_name = WEEKDAYS.iter().position(|it| it.eq_ignore_ascii_case(day));
        by_name.or_else(|| day.parse().ok().filter(|number| *number <= 7))
    };
    let mut names = Vec::new();
    for item in field.split(',') {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let step: usize = step.parse().ok().filter(|step| *step > 0)?;
        let (first, last) = match range.split_once('-') {
            _ if range == "*" => (0, 6),
            Some((first, last)) => (number(first)?, number(last)?),
            None if range == item => (number(range)?, number(range)?),
            None => (number(range)?, 6),
        };
        // A range may run over the end of the week, as Fri-Sun does.
        let last = if last < first { last + 7 } else { last };
        names.extend((first..=last).step_by(step).map(|day| WEEKDAYS[day % 7]));
    }
    Some(names.join(","))
}

#[cfg(test)]
mod tests;
