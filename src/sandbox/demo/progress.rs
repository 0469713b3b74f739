//! Shows the demo's steps and how long each took, with a spinner on a terminal and plain lines in a
//! pipe.

use std::io::{IsTerminal, Write, stdout};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const TICK: Duration = Duration::from_millis(100);

pub struct Progress {
    animated: bool,
    current: Option<Step>,
}

struct Step {
    title: String,
    began: Instant,
    spinner: Option<ProgressBar>,
}

impl Progress {
    pub fn new() -> Self {
        let animated = stdout().is_terminal() && !ProgressDrawTarget::stdout().is_hidden();
        Self {
            animated,
            current: None,
        }
    }

    /// Begins a step, and ends the previous one if that is still open.
    pub fn begin(&mut self, title: &str) {
        self.end(None);
        let spinner = self.animated.then(|| spinner(title));
        if spinner.is_none() {
            self.say(title);
        }
        self.current = Some(Step {
            title: title.to_owned(),
            began: Instant::now(),
            spinner,
        });
    }

    pub fn end(&mut self, result: Option<&str>) {
        let Some(step) = self.current.take() else {
            return;
        };
        let took = readable(step.began.elapsed());
        let Some(spinner) = step.spinner else {
            return self.say(&format!("  {} ({took})", result.unwrap_or("done")));
        };
        spinner.finish_and_clear();
        self.say(&format!("✓ {} ({took})", step.title));
        if let Some(result) = result {
            self.say(&format!("    {result}"));
        }
    }

    /// Closes a step that will not finish.
    pub fn abandon(&mut self) {
        if let Some(Step {
            title,
            spinner: Some(spinner),
            ..
        }) = self.current.take()
        {
            spinner.finish_and_clear();
            self.say(&format!("✗ {title}"));
        }
    }

    pub fn say(&self, text: &str) {
        // A reader that has gone away, such as `head`, must not cut the clean-up short.
        let _ = writeln!(stdout(), "{text}");
    }
}

fn spinner(title: &str) -> ProgressBar {
    // The text does not fill the line, so that the terminal's echo of Ctrl-C does not wrap it.
    let style = ProgressStyle::with_template("{spinner:.cyan} {msg} {elapsed:.dim}");
    let spinner = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_message(title.to_owned());
    spinner.enable_steady_tick(TICK);
    spinner
}

fn readable(time: Duration) -> String {
    let seconds = time.as_secs_f64();
    match time.as_millis() {
        0..10 => format!("{:.1} ms", seconds * 1000.0),
        millis @ 10..1000 => format!("{millis} ms"),
        _ => format!("{seconds:.1} s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_two_or_three_digits() {
        for (micros, expected) in [
            (420, "0.4 ms"),
            (12_900, "12 ms"),
            (999_999, "999 ms"),
            (4_240_000, "4.2 s"),
        ] {
            assert_eq!(readable(Duration::from_micros(micros)), expected);
        }
    }
}
