//! Counts how many requests ended in each step of the last minutes, and how long they took.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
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

/// Replicas of different releases read each other's steps, so tags and buckets must keep their meaning.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Step {
    #[prost(int64, tag = "1")]
    pub number: i64,
    #[prost(uint32, tag = "2")]
    served: u32,
    #[prost(uint32, tag = "3")]
    full: u32,
    #[prost(uint32, tag = "4")]
    failed: u32,
    /// These are only the buckets that are in use, in order.
    #[prost(bytes = "vec", tag = "5")]
    buckets: Vec<u8>,
    /// How many requests each of those holds.
    #[prost(uint32, repeated, tag = "6")]
    counts: Vec<u32>,
}

/// The sum of some series, over the steps that have ended.
pub struct Totals {
    numbers: Range<i64>,
    steps: Vec<([u64; 3], [u64; BUCKETS])>,
    /// By namespace, the last step that had a request.
    last_busy: BTreeMap<String, i64>,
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
        if self.get(number).is_none() {
            // Later steps remain only from a clock that was set back.
            self.retain(number - STEPS..number + 2);
        }
        self.entry(number).count(outcome, took);
    }

    pub fn get(&self, number: i64) -> Option<&Step> {
        let index = self.0.binary_search_by_key(&number, |step| step.number);
        index.ok().map(|index| &self.0[index])
    }

    /// Adds an empty step if there is none with this number.
    pub fn entry(&mut self, number: i64) -> &mut Step {
        let index = self.0.partition_point(|step| step.number < number);
        if self.0.get(index).is_none_or(|step| step.number != number) {
            let step = Step {
                number,
                ..Default::default()
            };
            self.0.insert(index, step);
        }
        &mut self.0[index]
    }

    pub fn retain(&mut self, numbers: Range<i64>) {
        self.0.retain(|step| numbers.contains(&step.number));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Step {
    fn count(&mut self, outcome: Outcome, took: Duration) {
        match outcome {
            Outcome::Served => self.served += 1,
            Outcome::Full => self.full += 1,
            Outcome::Failed => self.failed += 1,
        }
        let doublings = (took.as_secs_f64() * 1000.0 / MIN_MS).log2();
        let bucket = (doublings * BUCKETS_PER_DOUBLING).clamp(0.0, (BUCKETS - 1) as f64) as u8;
        match self.buckets.binary_search(&bucket) {
            Ok(index) => self.counts[index] += 1,
            Err(index) => {
                self.buckets.insert(index, bucket);
                self.counts.insert(index, 1);
            }
        }
    }
}

impl Totals {
    /// Covers the steps before `end`.
    pub fn until(end: i64) -> Self {
        Self {
            numbers: end - STEPS..end,
            steps: vec![([0; 3], [0; BUCKETS]); STEPS as usize],
            last_busy: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, namespace: &str, series: &Series) {
        let mut last = None;
        for step in (series.0.iter()).filter(|step| self.numbers.contains(&step.number)) {
            let (counts, latencies) = &mut self.steps[(step.number - self.numbers.start) as usize];
            for (total, count) in counts.iter_mut().zip([step.served, step.full, step.failed]) {
                *total += u64::from(count);
            }
            for (&bucket, &count) in step.buckets.iter().zip(&step.counts) {
                latencies[usize::from(bucket).min(BUCKETS - 1)] += u64::from(count);
            }
            last = Some(step.number);
        }
        if let Some(last) = last {
            let known = self.last_busy.entry(namespace.to_owned()).or_insert(last);
            *known = last.max(*known);
        }
    }

    /// Returns the namespaces that had requests, beginning with those that had one last.
    pub fn namespaces(&self) -> Vec<String> {
        let mut namespaces = Vec::from_iter(self.last_busy.keys().cloned());
        namespaces.sort_by_key(|name| Reverse(self.last_busy[name]));
        namespaces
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
