use futures::FutureExt;
use futures::future::join_all;
use roadstead_model::allocation::Request;
use roadstead_model::fixtures::{held, request, shared_server};
use roadstead_model::resources::game_server::State::{Allocated, Ready, Shutdown};
use roadstead_model::resources::server_spec::MatchLimits;
use roadstead_model::sdk::Action;

use super::*;
use crate::allocator::leader::tests::cluster::{Cluster, Fault};
use crate::allocator::router::{LeaderLocation, LeaderRouter};
use crate::keys::ServerKey;

fn two_replicas() -> (Cluster, [DirectAllocator; 2]) {
    let cluster = Cluster::new([shared_server("a", 4), shared_server("b", 4)]);
    let router = Arc::new(LeaderRouter::default());
    let leader = Arc::new(cluster.elect().into_allocator());
    router.leader.send_replace(LeaderLocation::Here(leader));
    let replicas = [(); 2].map(|()| DirectAllocator::new(router.clone(), MAX_CALLS));
    (cluster, replicas)
}

async fn call(replica: &DirectAllocator, operation: Operation) -> Result<String, Reason> {
    let outcome = replica.perform(operation, Instant::now() + Duration::from_secs(10));
    outcome
        .await
        .map(|it| it.game_server)
        .map_err(|it| it.reason)
}

fn allocate() -> Operation {
    Operation::Allocate(request("match"))
}

fn get() -> Operation {
    Operation::Get(request("match").key())
}

#[tokio::test(start_paused = true)]
async fn gets_and_retries_write_once_for_each_replica() {
    let (cluster, replicas) = two_replicas();
    for (replica, writes) in replicas.iter().zip(1..) {
        let calls = (0..50).flat_map(|_| [allocate(), get()]);
        for server in join_all(calls.map(|it| call(replica, it))).await {
            assert_eq!(server.unwrap(), "a");
        }
        assert_eq!(cluster.writes(), writes);
        assert_eq!(cluster.claim("a").attempts.len() as u64, writes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_records_no_attempt() {
    let (cluster, [replica, _]) = two_replicas();
    let hold = Operation::Allocate(held(request("match")));
    let commit = Operation::Commit {
        key: request("match").key(),
        cluster: String::new(),
        game_server: call(&replica, hold).await.unwrap(),
    };
    call(&replica, commit).await.unwrap();
    let claim = cluster.claim("a");
    assert_eq!((claim.attempts.len(), claim.hold), (1, None));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_a_get_named_outlives_the_revocation_of_its_allocation() {
    for is_read in [true, false] {
        let (cluster, [first, second]) = two_replicas();
        cluster.fail_next([Fault::Delay]);
        let mut lost = call(&first, allocate()).boxed();
        let mut read = call(&second, get()).boxed();
        assert!((&mut lost).now_or_never().is_none());
        cluster.failed().await;
        assert!(!is_read || (&mut read).now_or_never().is_none());
        cluster.rest().await;
        drop(lost);
        cluster.rest().await;
        cluster.deliver();
        let expected = match is_read {
            true => (Ok("a".into()), Allocated),
            false => (Err(Reason::NotFound), Shutdown),
        };
        assert_eq!((read.await, cluster.states()[0].0), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_that_is_used_again_is_found_on_its_new_server() {
    let (cluster, [first, second]) = two_replicas();
    call(&first, allocate()).await.unwrap();
    let another = Request {
        fleet: Some("other".into()),
        ..request("match")
    };
    let reused = call(&first, Operation::Allocate(another)).await;
    assert_eq!(reused, Err(Reason::RequestIdReused));

    let release = Operation::release(request("match").key());
    call(&second, release).await.unwrap();
    assert_eq!(call(&first, get()).await, Err(Reason::NotFound));
    assert_eq!(cluster.states(), [(Shutdown, 0), (Ready, 0)]);
    assert_eq!(call(&second, allocate()).await.unwrap(), "b");
    assert_eq!(call(&first, allocate()).await.unwrap(), "b");
}

#[tokio::test(start_paused = true)]
async fn a_namespace_at_its_limit_leaves_room_for_another() {
    let direct = DirectAllocator::new(Arc::new(LeaderRouter::default()), 2);
    let get = |namespace: &str| {
        let key = Key {
            namespace: namespace.into(),
            request_id: "match".into(),
        };
        direct.perform(Operation::Get(key), Instant::now() + Duration::from_secs(1))
    };
    let (first, second, other) = tokio::join!(get("a"), get("a"), get("b"));
    assert_eq!(
        [first, second, other].map(|it| it.unwrap_err().reason),
        [Reason::Deadline, Reason::Overloaded, Reason::Deadline]
    );
}

#[tokio::test(start_paused = true)]
async fn many_games_load_at_once_and_each_costs_two_writes_and_its_word() {
    let names = Vec::from_iter((0..500).map(|n| format!("s{n}")));
    let cluster = Cluster::new(names.iter().map(|name| {
        let mut server = shared_server(name, 4);
        server.spec.own.match_limits = Some(Box::new(MatchLimits {
            load_timeout_seconds: Some(20),
            ..MatchLimits::default()
        }));
        server
    }));
    let (router, leader) = (LeaderRouter::default(), cluster.elect().into_allocator());
    let store = leader.store.clone();
    (router.leader).send_replace(LeaderLocation::Here(Arc::new(leader)));
    let (direct, began) = (
        DirectAllocator::new(Arc::new(router), MAX_CALLS),
        Instant::now(),
    );
    let calls = names.iter().map(async |id| {
        call(&direct, Operation::Allocate(request(id)))
            .await
            .unwrap();
        assert_eq!(began.elapsed().as_secs(), 3);
    });
    let games = names.iter().map(async |name| {
        tokio::time::sleep(Duration::from_secs(3)).await;
        let (key, value) = ("loaded".into(), "true".into());
        let word = Action::Annotation { key, value };
        let say = move |server: &mut _| {
            word.apply(server).unwrap();
            Ok(())
        };
        let server = ServerKey::new("default", name);
        store.change(&server, say).await.unwrap();
    });
    tokio::join!(join_all(calls), join_all(games));
    assert_eq!(cluster.writes(), 1500);
    let lapses = Vec::from_iter(cluster.claim("s0").attempts.iter().map(|it| it.lapses));
    assert_eq!(lapses, [true, false]);
}
