//! The commands with which a player makes the game call its SDK.
//!
//! | Command | Answer |
//! |---|---|
//! | `COUNT seats`, `COUNT seats 2`, `COUNT seats -1` | `COUNT 1` |
//! | `LIST players`, `ADD players a`, `REMOVE players a` | `LIST a,b` |
//! | `STATE` | `STATE Allocated` |
//! | `DRAIN` | `DRAIN TimeLimit`, or `DRAIN` alone |
//! | `READY` | `OK` |
//!
//! A refusal is answered with `ERROR` and the reason. Anything else gets no answer.

use roadstead_model::resources::game_server::DRAIN_ANNOTATION;
use roadstead_proto::agones_sdk::Empty;
use roadstead_proto::agones_sdk::beta::sdk_client::SdkClient as Beta;
use roadstead_proto::agones_sdk::beta::{
    AddListValueRequest, Counter, CounterUpdateRequest, GetCounterRequest, GetListRequest, List,
    RemoveListValueRequest, UpdateCounterRequest,
};
use roadstead_proto::agones_sdk::sdk_client::SdkClient;
use tonic::transport::Channel;
use tonic::{Response, Status};

pub async fn execute(command: &str, sdk: Channel) -> Option<String> {
    let count = |reply: Response<Counter>| format!("COUNT {}", reply.into_inner().count);
    let list = |reply: Response<List>| format!("LIST {}", reply.into_inner().values.join(","));
    let mut words = command.split_whitespace();
    let verb = words.next()?;
    let name = words.next().unwrap_or_default().to_owned();
    let value = words.next().map(str::to_owned);
    let mut beta = Beta::new(sdk.clone());
    let outcome = match (verb, value) {
        ("COUNT", None) => (beta.get_counter(GetCounterRequest { name }).await).map(count),
        ("COUNT", Some(diff)) => add(&mut beta, name, &diff).await.map(count),
        ("LIST", None) => beta.get_list(GetListRequest { name }).await.map(list),
        ("ADD", Some(value)) => {
            let request = AddListValueRequest { name, value };
            beta.add_list_value(request).await.map(list)
        }
        ("REMOVE", Some(value)) => {
            let request = RemoveListValueRequest { name, value };
            beta.remove_list_value(request).await.map(list)
        }
        ("STATE", None) => {
            let server = SdkClient::new(sdk).get_game_server(Empty {}).await;
            let status = server.map(|it| it.into_inner().status.unwrap_or_default());
            status.map(|status| format!("STATE {}", status.state))
        }
        ("DRAIN", None) => {
            let server = SdkClient::new(sdk).get_game_server(Empty {}).await;
            let meta = server.map(|it| it.into_inner().object_meta.unwrap_or_default());
            meta.map(|meta| match meta.annotations.get(DRAIN_ANNOTATION) {
                Some(why) => format!("DRAIN {why}"),
                None => "DRAIN".into(),
            })
        }
        ("READY", None) => (SdkClient::new(sdk).ready(Empty {}).await).map(|_| "OK".into()),
        _ => return None,
    };
    Some(outcome.unwrap_or_else(|status| format!("ERROR {}", status.message())))
}

async fn add(
    beta: &mut Beta<Channel>,
    name: String,
    diff: &str,
) -> Result<Response<Counter>, Status> {
    let not_a_number = |_| Status::invalid_argument("the difference must be a whole number");
    let counter_update_request = Some(CounterUpdateRequest {
        name,
        count_diff: diff.parse().map_err(not_a_number)?,
        ..CounterUpdateRequest::default()
    });
    let request = UpdateCounterRequest {
        counter_update_request,
    };
    beta.update_counter(request).await
}
