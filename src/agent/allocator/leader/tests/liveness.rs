//! Allocations that depend on hearing from a sidecar.

use super::*;

fn lobby() -> Cluster {
    let mut lobby = shared_server("a", 2);
    lobby.spec.own.sdk = Some(Sdk::Agones);
    lobby.enter(Allocated);
    Cluster::new([lobby])
}

fn hear(leader: &Leader, confirmed: i64) {
    let heard = Instant::now();
    (leader.allocator().liveness.sidecars).renew("uid-a", SidecarLease::new(heard, confirmed));
}

#[tokio::test(start_paused = true)]
async fn a_server_is_offered_only_while_its_sidecar_is_heard() {
    let mut ready = shared_server("a", 2);
    ready.spec.own.sdk = Some(Sdk::Agones);
    let leader = Cluster::new([ready]).elect();
    let refusal = async || reason(allocate(leader.allocator(), request("match"), "x").await);
    assert_eq!(refusal().await, Some(Reason::Unreachable));
    hear(&leader, 0);
    tokio::time::sleep(SIDECAR_RECONNECT_GRACE).await;
    assert_eq!(refusal().await, Some(Reason::NoCapacity));
    hear(&leader, 0);
    assert_eq!(
        allocate(leader.allocator(), request("match"), "x")
            .await
            .unwrap(),
        "a"
    );
}

#[tokio::test(start_paused = true)]
async fn seats_stand_once_the_sidecar_confirms_them_and_are_given_back_if_it_does_not() {
    let cluster = lobby();
    let leader = cluster.elect();
    hear(&leader, 0);
    let confirm = async {
        cluster.rest().await;
        hear(&leader, 1);
    };
    let allocator = leader.allocator();
    let (first, ()) = tokio::join!(allocate(allocator, seat("match"), "x"), confirm);
    assert_eq!(first.unwrap(), "a");

    let second = allocate(allocator, seat("other"), "y").await;
    assert_eq!(reason(second), Some(Reason::Unreachable));
    assert_eq!(cluster.states(), [(Allocated, 1)]);
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert!(allocator.get(&key(), &attempt("z")).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_confirmation_does_not_count_for_seats_that_gave_way_at_another_replica() {
    let cluster = lobby();
    let leader = cluster.elect();
    hear(&leader, 0);
    let game = async {
        cluster.rest().await;
        cluster.edit("a", |server| {
            server.status_mut().claims.clear();
            server.status_mut().counters.get_mut("seats").unwrap().count = 2;
        });
        hear(&leader, 2);
        cluster.rest().await;
        cluster.catch_up(&leader).await;
    };
    let allocator = leader.allocator();
    let (outcome, ()) = tokio::join!(allocate(allocator, seat("match"), "x"), game);
    assert_eq!(reason(outcome), Some(Reason::NoCapacity));
}
