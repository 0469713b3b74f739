//! Runs the hub and the agent under simulated faults, and checks their promises.
//!
//! ```text
//! seed ─► plan ─► world ─► history ─► checker
//!                   ├─ hubs, agents: the product's code
//!                   ├─ api_server, store: models
//!                   └─ callers, member: stand-ins
//! ```
//!
//! This file runs each seed in a process of its own, since libraries keep random state in statics.

mod api_server;
mod callers;
mod checker;
mod history;
mod member;
mod plan;
#[cfg(test)]
mod real;
mod roles;
mod runtime;
mod store;
mod unreliable;
mod world;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::{ExitCode, Stdio};
use std::time::Instant;

use anyhow::Context;
use clap::Parser;
use futures::StreamExt;
use serde::{Deserialize, Serialize};

#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Go on to the next seed until there have been this many allocations
    #[arg(long, value_name = "N", default_value_t = 20_000)]
    allocations: u64,
    /// How many seeds run at once
    #[arg(long, value_name = "N", default_value = "1")]
    jobs: std::num::NonZeroUsize,
    /// Do not stop at the first seed that has a violation
    #[arg(long)]
    keep_going: bool,
    /// Run only this seed, and print its faults, its calls and the product's log
    #[arg(long, value_name = "SEED")]
    replay: Option<u64>,
    /// Run only this seed, and print its report as JSON
    #[arg(long, value_name = "SEED", hide = true)]
    worker: Option<u64>,
}

/// What came of one seed.
#[derive(Default, Serialize, Deserialize)]
struct Report {
    /// A hash of the whole history.
    trace: String,
    faults: usize,
    calls: usize,
    allocations: u64,
    reclaimed: u64,
    left_by_callers: u64,
    violations: usize,
    /// The first violation of each rule, and what led to it.
    details: Vec<String>,
}

pub fn run() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let violations = if let Some(seed) = args.worker {
        println!("{}", serde_json::to_string(&run_here(seed, false)?)?);
        0
    } else if let Some(seed) = args.replay {
        let report = run_here(seed, true)?;
        print(seed, &report);
        report.violations
    } else {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build()?.block_on(run_seeds(&args))?
    };
    Ok(ExitCode::from(u8::from(violations > 0)))
}

async fn run_seeds(args: &Args) -> anyhow::Result<usize> {
    let (began, mut total, mut seeds) = (Instant::now(), Report::default(), 0);
    let mut reports = futures::stream::iter(args.seed..)
        .map(async |seed| (seed, run_in_worker(seed).await))
        .buffered(args.jobs.get());
    while let Some((seed, report)) = reports.next().await {
        let report = report.with_context(|| format!("seed {seed}"))?;
        print(seed, &report);
        seeds += 1;
        total.faults += report.faults;
        total.calls += report.calls;
        total.allocations += report.allocations;
        total.reclaimed += report.reclaimed;
        total.left_by_callers += report.left_by_callers;
        total.violations += report.violations;
        if total.allocations >= args.allocations || (total.violations > 0 && !args.keep_going) {
            break;
        }
    }
    println!(
        "{seeds} seeds in {:.0?}: {}",
        began.elapsed(),
        counts(&total)
    );
    Ok(total.violations)
}

async fn run_in_worker(seed: u64) -> anyhow::Result<Report> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.arg(format!("--worker={seed}")).kill_on_drop(true);
    let output = command
        .stdout(Stdio::piped())
        .spawn()?
        .wait_with_output()
        .await?;
    anyhow::ensure!(output.status.success(), "ended with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn run_here(seed: u64, logs: bool) -> anyhow::Result<Report> {
    runtime::system::take_over(seed);
    // tokio would let the rest go on after a task of the product has panicked.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::exit(101);
    }));
    runtime::log::start(logs)?;
    let plan = plan::Plan::new(seed);
    let history = world::run(&plan)?;
    let mut verdict = checker::check(&history);
    let mut trace = DefaultHasher::new();
    history.hash(&mut trace);
    let (violations, mut details) = (verdict.violations.len(), Vec::new());
    verdict.violations.sort_by_key(|it| it.rule);
    verdict.violations.dedup_by_key(|it| it.rule);
    for it in &verdict.violations {
        details.push(format!(
            "{:?} at {} of {:?}: {}",
            it.rule, it.time, it.id, it.message
        ));
        details.extend(checker::explain(&history, it));
    }
    Ok(Report {
        trace: format!("{:016x}", trace.finish()),
        faults: plan.faults.len(),
        calls: history.calls.len(),
        allocations: verdict.allocations,
        reclaimed: verdict.reclaimed,
        left_by_callers: verdict.left_by_callers,
        violations,
        details,
    })
}

fn print(seed: u64, report: &Report) {
    println!("seed {seed}, trace {}: {}", report.trace, counts(report));
    report.details.iter().for_each(|line| println!("  {line}"));
}

fn counts(it: &Report) -> String {
    format!(
        "{} faults, {} calls, {} allocations, {} reclaimed, {} left by callers, {} violations",
        it.faults, it.calls, it.allocations, it.reclaimed, it.left_by_callers, it.violations
    )
}
