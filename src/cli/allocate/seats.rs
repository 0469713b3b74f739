//! The flags that take seats.

use roadstead_model::allocation::{Request, Selector, ServerState};

use crate::flags::parse_pair;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Seats")]
pub struct Args {
    /// Join a match that has room for the seats, and begin one only if there is none
    #[arg(long)]
    share: bool,
    /// Add to a counter, or take from it with a number below 0: seats=2; may be repeated
    #[arg(long = "counter", value_name = "NAME=NUMBER", value_parser = parse_change)]
    counters: Vec<(String, i64)>,
    /// Add a value to a list; may be repeated
    #[arg(long = "list-add", value_name = "NAME=VALUE", value_parser = parse_pair)]
    additions: Vec<(String, String)>,
    /// Take a value out of a list; may be repeated
    #[arg(long = "list-delete", value_name = "NAME=VALUE", value_parser = parse_pair)]
    deletions: Vec<(String, String)>,
}

impl Args {
    pub fn add_to(self, request: &mut Request) {
        if self.share {
            let fresh = request.selectors_or_any();
            let in_match = fresh.iter().map(|selector| Selector {
                state: ServerState::Allocated,
                ..selector.clone()
            });
            request.selectors = in_match.chain(fresh.iter().cloned()).collect();
        }
        for (name, change) in self.counters {
            let action = request.counters.entry(name).or_default();
            action.change = action.change.saturating_add(change);
        }
        for (name, value) in self.additions {
            request
                .lists
                .entry(name)
                .or_default()
                .add_values
                .push(value);
        }
        for (name, value) in self.deletions {
            request
                .lists
                .entry(name)
                .or_default()
                .delete_values
                .push(value);
        }
    }
}

fn parse_change(text: &str) -> Result<(String, i64), &'static str> {
    let change =
        (text.split_once('=')).and_then(|(name, it)| Some((name.into(), it.parse().ok()?)));
    change.ok_or("expected NAME=NUMBER, such as seats=2")
}
