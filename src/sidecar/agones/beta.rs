//! The calls for counters and lists, which the gRPC and REST adapters share.

use roadstead_model::sdk::{self, Action, CounterChange, ListChange, Refusal};
use roadstead_proto::agones_sdk::beta::{Counter, CounterUpdateRequest, List};

use crate::game::{CallError, Game};

pub async fn counter(game: &Game, name: String) -> Result<Counter, CallError> {
    let server = game.server().await?;
    let counter = sdk::counter(&server, &name)?;
    Ok(Counter {
        count: counter.count,
        capacity: counter.capacity,
        name,
    })
}

pub async fn list(game: &Game, name: String) -> Result<List, CallError> {
    let server = game.server().await?;
    let list = sdk::list(&server, &name)?;
    Ok(List {
        capacity: list.capacity,
        values: list.values.clone(),
        name,
    })
}

pub async fn update_counter(
    game: &Game,
    update: CounterUpdateRequest,
) -> Result<Counter, CallError> {
    let change = CounterChange {
        name: update.name.clone(),
        capacity: update.capacity.map(|it| it.value),
        count: update.count.map(|it| it.value),
        diff: update.count_diff,
    };
    game.server().await?;
    game.change(Action::Counter(change)).await?;
    counter(game, update.name).await
}

pub async fn update_list(game: &Game, list: List, mask: &[String]) -> Result<List, CallError> {
    if !(mask.iter()).all(|path| matches!(path.as_str(), "name" | "capacity" | "values")) {
        let why = "update_mask: may name only capacity and values";
        return Err(Refusal::Invalid(why.into()).into());
    }
    // The Node.js client means to name the capacity, and sends no paths.
    let sets = |field, is_given| mask.iter().any(|it| it == field) || (mask.is_empty() && is_given);
    let change = ListChange {
        name: list.name,
        capacity: sets("capacity", list.capacity != 0).then_some(list.capacity),
        values: sets("values", !list.values.is_empty()).then_some(list.values),
        ..ListChange::default()
    };
    change_list(game, change).await
}

pub async fn add_value(game: &Game, name: String, value: String) -> Result<List, CallError> {
    let change = ListChange {
        name,
        add: Some(value),
        ..ListChange::default()
    };
    change_list(game, change).await
}

pub async fn remove_value(game: &Game, name: String, value: String) -> Result<List, CallError> {
    let change = ListChange {
        name,
        remove: Some(value),
        ..ListChange::default()
    };
    change_list(game, change).await
}

async fn change_list(game: &Game, change: ListChange) -> Result<List, CallError> {
    let name = change.name.clone();
    game.server().await?;
    game.change(Action::List(change)).await?;
    list(game, name).await
}
