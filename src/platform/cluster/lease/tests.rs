//! The timing rules, on a paused clock. The sandbox's tests elect on a real API server.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use axum::body::Body;
use http::{Method, Request, Response};
use serde_json::{Value, json};
use tokio_stream::wrappers::WatchStream;

use super::*;

/// The one Lease of a pretend API server; null while there is none.
type Stored = watch::Sender<Value>;

static VERSION: AtomicU64 = AtomicU64::new(2);

fn free_lease() -> Value {
    json!({"metadata": {"name": "lease", "resourceVersion": "1"}})
}

async fn answer(stored: Stored, request: Request<kube::client::Body>) -> Response<Body> {
    let reply = |code, body: Value| {
        Response::builder()
            .status(code)
            .body(body.to_string().into())
            .unwrap()
    };
    let query = request.uri().query().unwrap_or_default().to_owned();
    let is_read = request.method() == Method::GET;
    let body = request.into_body().collect_bytes().await.unwrap();
    let current = stored.borrow().clone();
    if query.contains("watch=true") {
        let versions = WatchStream::from_changes(stored.subscribe()).map(|lease| {
            let event = match lease {
                Value::Null => json!({"type": "DELETED", "object": free_lease()}),
                lease => json!({"type": "MODIFIED", "object": lease}),
            };
            Ok::<_, Infallible>(format!("{event}\n"))
        });
        return Response::new(Body::from_stream(versions));
    }
    if query.contains("fieldSelector") {
        let items = Vec::from_iter((!current.is_null()).then_some(current));
        return reply(
            200,
            json!({"metadata": {"resourceVersion": "1"}, "items": items}),
        );
    }
    if is_read && current.is_null() {
        return reply(
            404,
            json!({"code": 404, "status": "Failure", "reason": "NotFound"}),
        );
    }
    if is_read {
        return reply(200, current);
    }
    let mut lease: Value = serde_json::from_slice(&body).unwrap();
    if lease["metadata"]["resourceVersion"] != current["metadata"]["resourceVersion"] {
        return reply(409, json!({"code": 409, "status": "Failure"}));
    }
    lease["metadata"]["resourceVersion"] =
        VERSION.fetch_add(1, Ordering::SeqCst).to_string().into();
    stored.send_replace(lease.clone());
    reply(200, lease)
}

struct Replica {
    election: Election,
    /// While set, its new requests are never answered.
    cut: Arc<AtomicBool>,
    stop: CancellationToken,
}

impl Replica {
    fn start(stored: &Stored, name: &str) -> Self {
        let (cut, stop) = (Arc::new(AtomicBool::new(false)), CancellationToken::new());
        let (stored, is_cut) = (stored.clone(), cut.clone());
        let server = tower::service_fn(move |request| {
            let (stored, is_cut) = (stored.clone(), is_cut.load(Ordering::SeqCst));
            async move {
                if is_cut {
                    std::future::pending::<()>().await;
                }
                Ok::<_, Infallible>(answer(stored, request).await)
            }
        });
        let client = Client::new(server, "default");
        let election = Election::start(client, "default", "lease", name.into(), stop.clone());
        Self {
            election,
            cut,
            stop,
        }
    }

    async fn becomes(&self, wanted: Leadership) {
        let mut leadership = self.election.subscribe();
        let reached = timeout(LEASE * 5, leadership.wait_for(|now| *now == wanted));
        assert!(reached.await.is_ok(), "never became {wanted:?}");
    }

    /// Gives the epoch.
    async fn comes_to_lead(&self) -> u64 {
        let mut leadership = self.election.subscribe();
        let leads = leadership.wait_for(|now| matches!(now, Leadership::Leading { .. }));
        match *timeout(LEASE * 5, leads).await.unwrap().unwrap() {
            Leadership::Leading { epoch } => epoch,
            _ => unreachable!(),
        }
    }
}

/// Also gives the leader's epoch.
async fn leader_and_follower() -> (Replica, Replica, u64) {
    let stored = Stored::new(free_lease());
    let a = Replica::start(&stored, "a");
    let epoch = a.comes_to_lead().await;
    let b = Replica::start(&stored, "b");
    b.becomes(Leadership::Following { holder: "a".into() })
        .await;
    sleep(LEASE * 3).await;
    assert!(a.election.is_leader(epoch), "renewals keep the term");
    (a, b, epoch)
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_before_its_successor_starts() {
    let (a, b, first) = leader_and_follower().await;
    a.cut.store(true, Ordering::SeqCst);
    a.becomes(Leadership::Unknown).await;
    assert!(!a.election.is_leader(first) && b.election.term.lock().is_none());
    assert!(b.comes_to_lead().await > first);
    a.cut.store(false, Ordering::SeqCst);
    a.becomes(Leadership::Following { holder: "b".into() })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_is_never_answered_does_not_end_the_term() {
    let (a, _b, epoch) = leader_and_follower().await;
    a.cut.store(true, Ordering::SeqCst);
    sleep(RENEWAL + RETRY).await;
    a.cut.store(false, Ordering::SeqCst);
    sleep(LEASE * 2).await;
    assert!(a.election.is_leader(epoch));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_stops_hands_over_at_once() {
    let (a, b, first) = leader_and_follower().await;
    let start = Instant::now();
    a.election.hand_over(first, || 7);
    a.stop.cancel();
    a.election.released().await;
    let second = b.comes_to_lead().await;
    assert!(second > first && b.election.inherited(second) == Some(7));
    assert!(start.elapsed() < RENEWAL && !a.election.is_leader(first));
    a.becomes(Leadership::Following { holder: "b".into() })
        .await;
}

#[tokio::test(start_paused = true)]
async fn what_an_earlier_term_would_have_left_is_not_handed_over() {
    let (a, b, epoch) = leader_and_follower().await;
    a.election.hand_over(epoch - 1, || 7);
    a.stop.cancel();
    assert_eq!(b.election.inherited(b.comes_to_lead().await), None);
}

#[tokio::test(start_paused = true)]
async fn a_lapsed_term_is_never_resumed() {
    let a = Replica::start(&Stored::new(free_lease()), "a");
    let first = a.comes_to_lead().await;
    a.cut.store(true, Ordering::SeqCst);
    a.becomes(Leadership::Unknown).await;
    a.cut.store(false, Ordering::SeqCst);
    assert!(a.comes_to_lead().await > first);
    assert!(!a.election.is_leader(first));
}

#[tokio::test(start_paused = true)]
async fn a_namesake_does_not_take_a_live_lease() {
    let stored = Stored::new(free_lease());
    let first = Replica::start(&stored, "a");
    let epoch = first.comes_to_lead().await;
    let second = Replica::start(&stored, "a");
    sleep(LEASE * 3).await;
    assert!(first.election.is_leader(epoch));
    assert_eq!(*second.election.subscribe().borrow(), Leadership::Unknown);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_that_finds_no_lease_leads_after_its_holder_and_in_a_later_epoch() {
    let stored = Stored::new(free_lease());
    let a = Replica::start(&stored, "a");
    let first = a.comes_to_lead().await;
    // It cannot learn of the deletion, so it leads to the end of its term.
    a.cut.store(true, Ordering::SeqCst);
    stored.send_replace(Value::Null);
    let second = Replica::start(&stored, "b").comes_to_lead().await;
    assert!(second > first && !a.election.is_leader(first));
}
