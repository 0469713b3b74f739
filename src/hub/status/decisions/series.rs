//! Counts how many requests ended in each step of the last minutes, and how long they took.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

pub const STEP_SECONDS: i64 = 2;
/// This makes ten minutes. Prometheus is the place for more.
pub const STEPS: i64 = 300;

/// Buckets grow by 19 % each, from the shortest time to beyond the longest deadline.
const MIN_MS: f64 = 0.1;
const BUCKETS_PER_DOUBLING: f64 = 4.0;
const BUCKETS: usize = 88;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Served,
    Full,
    Failed,
}

/// The oldest step comes first. A step without requests is left out.
#[derive(Default)]
pub struct Series(VecDeque<Step>);

#[derive(Default)]
struct Step {
    number: i64,
    /// The index is an `Outcome`.
    counts: [u32; 3],
    /// This holds only the buckets that are in use, in order, with their counts.
    latencies: Vec<(u8, u32)>,
}

/// The sum of some series, over the steps that have ended.
pub struct Totals {
    numbers: Range<i64>,
    steps: Vec<([u64; 3], [u64; BUCKETS])>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    /// This is the step's start, in Unix seconds.
    pub time: i64,
    pub served: u64,
    pub full: u64,
    pub failed: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

pub fn step_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(STEP_SECONDS)
}

impl Series {
    pub fn count(&mut self, now: Timestamp, outcome: Outcome, took: Duration) {
        let number = step_of(now);
        // The step is not always the last one, since threads arrive a little out of order and a
        // clock may be set back.
        if let Ok(index) = self.0.binary_search_by_key(&number, |step| step.number) {
            return self.0[index].count(outcome, took);
        }
        (self.0).retain(|step| (number - STEPS..=number + 1).contains(&step.number));
        let mut step = Step {
            number,
            ..Default::default()
        };
        step.count(outcome, took);
        let index = self.0.partition_point(|step| step.number < number);
        self.0.insert(index, step);
    }
}

impl Step {
    fn count(&mut self, outcome: Outcome, took: Duration) {
        self.counts[outcome as usize] += 1;
        let doublings = (took.as_secs_f64() * 1000.0 / MIN_MS).log2();
        let bucket = (doublings * BUCKETS_PER_DOUBLING).clamp(0.0, (BUCKETS - 1) as f64) as u8;
        match self.latencies.binary_search_by_key(&bucket, |it| it.0) {
            Ok(index) => self.latencies[index].1 += 1,
            Err(index) => self.latencies.insert(index, (bucket, 1)),
        }
    }
}

impl Totals {
    pub fn until(now: Timestamp) -> Self {
        let current = step_of(now);
        Self {
            numbers: current - STEPS..current,
            steps: vec![([0; 3], [0; BUCKETS]); STEPS as usize],
        }
    }

    pub fn add(&mut self, series: &Series) {
        for step in (series.0.iter()).filter(|step| self.numbers.contains(&step.number)) {
            let (counts, latencies) = &mut self.steps[(step.number - self.numbers.start) as usize];
            for (total, count) in counts.iter_mut().zip(step.counts) {
                *total += u64::from(count);
            }
            for &(bucket, count) in &step.latencies {
                latencies[usize::from(bucket)] += u64::from(count);
            }
        }
    }

    pub fn points(self) -> Vec<Point> {
        let steps = self.numbers.zip(self.steps);
        let busy = steps.filter(|(_, (counts, _))| *counts != [0; 3]);
        busy.map(|(number, ([served, full, failed], latencies))| Point {
            time: number * STEP_SECONDS,
            served,
            full,
            failed,
            p50_ms: percentile(&latencies, 0.5),
            p99_ms: percentile(&latencies, 0.99),
        })
        .collect()
    }
}

/// Returns milliseconds, supposing that a bucket's requests are spread evenly over it.
fn percentile(buckets: &[u64], share: f64) -> f64 {
    let mut rank = (buckets.iter().sum::<u64>() as f64 * share).ceil();
    for (bucket, &count) in buckets.iter().enumerate() {
        let count = count as f64;
        if count > 0.0 && rank <= count {
            let position = bucket as f64 + (rank - 0.5) / count;
            let millis = MIN_MS * (position / BUCKETS_PER_DOUBLING).exp2();
            return (millis * 100.0).round() / 100.0;
        }
        rank -= count;
    }
    0.0
}
