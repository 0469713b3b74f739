//! The whole sidecar on loopback, against an agent that each test plays.

use futures::{StreamExt, stream::BoxStream};
use roadstead_model::resources::game_server::State;
use roadstead_model::sdk::{Action, Call, LEVEL};
use roadstead_platform::transport::pki::{Authority, Identity};
use roadstead_platform::transport::{self, ServerTls};
use roadstead_proto::agones_sdk::{Empty, sdk_client::SdkClient};
use roadstead_proto::sidecar::sessions_server::{Sessions, SessionsServer};
use roadstead_proto::sidecar::{self as wire, Report};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use super::*;

/// The agent's end of one stream.
struct Session {
    bearer: String,
    calls: Streaming<wire::Call>,
    reports: mpsc::UnboundedSender<Result<Report, Status>>,
}

struct Agent(mpsc::UnboundedSender<Session>);

#[tonic::async_trait]
impl Sessions for Agent {
    type AttachStream = BoxStream<'static, Result<Report, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<wire::Call>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let bearer = request.metadata().get("authorization").unwrap();
        let bearer = bearer.to_str().unwrap().to_owned();
        let (reports, outgoing) = mpsc::unbounded_channel();
        let calls = request.into_inner();
        let _ = self.0.send(Session {
            bearer,
            calls,
            reports,
        });
        Ok(Response::new(
            UnboundedReceiverStream::new(outgoing).boxed(),
        ))
    }
}

impl Session {
    fn report(&self, generation: i64, state: &str, handled: u64) {
        let server = json!({
            "metadata": {"name": "arena-1", "generation": generation, "labels": {"mode": "duel"},
                         "creationTimestamp": "1970-01-01T00:01:00Z"},
            "spec": {},
            "status": {"state": state, "address": "192.0.2.1",
                       "ports": [{"name": "game", "port": 7001}]},
        });
        let game_server = server.to_string();
        let report = Report {
            game_server,
            handled,
            level: LEVEL,
            ..Report::default()
        };
        self.reports.send(Ok(report)).unwrap();
    }

    async fn call(&mut self) -> Call {
        let call = soon(self.calls.message()).await.unwrap().unwrap();
        call.try_into().unwrap()
    }
}

struct TestSidecar {
    sessions: mpsc::UnboundedReceiver<Session>,
    game: Arc<Game>,
    grpc: String,
    rest: String,
    token: tempfile::NamedTempFile,
    stop: CancellationToken,
    sidecar: JoinHandle<anyhow::Result<()>>,
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), future).await.unwrap()
}

async fn any_port() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").await.unwrap()
}

impl TestSidecar {
    async fn start() -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let ca = Authority::generate("test").unwrap();
        let tls = ServerTls::default();
        let credentials = ca.issue(Identity::Local, &[]).unwrap();
        tls.set_local(credentials, ca.cert_pem()).unwrap();
        let (arrivals, sessions) = mpsc::unbounded_channel();
        let routes = Routes::new(SessionsServer::new(Agent(arrivals))).into_axum_router();
        let listener = any_port().await;
        let agent = listener.local_addr().unwrap().to_string();
        tokio::spawn(transport::serve(
            listener,
            tls,
            routes,
            CancellationToken::new(),
        ));

        let token = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&token, "first\n").unwrap();
        let stop = CancellationToken::new();
        let game = Arc::new(Game::new(stop.clone(), None));
        let link = AgentLink::new(
            agent,
            ca.cert_pem().into(),
            token.path().into(),
            game.clone(),
        );
        let (grpc, http) = (any_port().await, any_port().await);
        let url = |listener: &TcpListener| format!("http://{}", listener.local_addr().unwrap());
        Self {
            sessions,
            game: game.clone(),
            grpc: url(&grpc),
            rest: url(&http),
            token,
            stop: stop.clone(),
            sidecar: tokio::spawn(async move {
                let listeners = SdkListeners {
                    grpc,
                    http,
                    gsdk: None,
                };
                serve(&game, &link?, listeners, || (), &stop).await
            }),
        }
    }

    async fn session(&mut self) -> Session {
        soon(self.sessions.recv()).await.unwrap()
    }

    async fn post(&self, path: &str, body: &str) -> (u16, Value) {
        let request = http_client().post(format!("{}{path}", self.rest));
        let reply = request.body(body.to_owned()).send().await.unwrap();
        (reply.status().as_u16(), reply.json().await.unwrap())
    }

    async fn get(&self, path: &str) -> reqwest::Response {
        let request = http_client().get(format!("{}{path}", self.rest));
        soon(request.send()).await.unwrap()
    }
}

fn http_client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy();
    builder.tls_certs_only([]).build().unwrap()
}

#[tokio::test]
async fn a_call_is_resent_until_the_agent_has_stored_it() {
    let mut fixture = TestSidecar::start().await;
    let mut sdk = SdkClient::connect(fixture.grpc.clone()).await.unwrap();
    sdk.ready(Empty {}).await.unwrap();

    let mut first = fixture.session().await;
    assert_eq!(first.bearer, "Bearer first");
    first.report(1, "Starting", 0);
    let call = first.call().await;
    assert_eq!(
        call.action,
        Action::Ready {
            seen_allocation: None
        }
    );
    std::fs::write(&fixture.token, "rotated").unwrap();
    drop(first);

    let mut second = fixture.session().await;
    assert_eq!(second.bearer, "Bearer rotated");
    let known = sdk.get_game_server(Empty {}).await.unwrap().into_inner();
    assert_eq!(known.status.unwrap().state, "Scheduled");
    second.report(1, "Starting", 0);
    assert_eq!(second.call().await, call);
    second.report(2, "Ready", call.sequence);
    soon(fixture.game.all_handled()).await;
}

#[tokio::test]
async fn a_shutdown_does_not_wait_behind_a_large_call() {
    let mut fixture = TestSidecar::start().await;
    let mut session = fixture.session().await;
    session.report(1, "Ready", 0);
    fixture.game.server().await.unwrap();
    let (key, value) = ("state".into(), "x".repeat(120 * 1024));
    fixture.game.queue(Action::Annotation { key, value });
    session.call().await;
    fixture.game.shutdown();
    assert_eq!(session.call().await.action, Action::Shutdown);
}

#[tokio::test]
async fn a_stop_waits_until_the_last_shutdown_is_stored() {
    let mut fixture = TestSidecar::start().await;
    let away = fixture.session().await;
    assert_eq!(fixture.post("/shutdown", "").await, (200, json!({})));
    fixture.stop.cancel();
    drop(away);

    let mut session = fixture.session().await;
    session.report(1, "Allocated", 0);
    let call = session.call().await;
    assert_eq!(call.action, Action::Shutdown);
    assert!(!fixture.sidecar.is_finished());
    session.report(2, "Shutdown", call.sequence);
    soon(fixture.sidecar).await.unwrap().unwrap();
    assert_eq!(fixture.game.pending_calls.get(), 0);
}

#[tokio::test]
async fn a_stop_alone_does_not_end_the_match() {
    let mut fixture = TestSidecar::start().await;
    let mut session = fixture.session().await;
    session.report(1, "Allocated", 0);
    let mut sdk = SdkClient::connect(fixture.grpc.clone()).await.unwrap();
    let mut watch = sdk.watch_game_server(Empty {}).await.unwrap().into_inner();
    soon(watch.message()).await.unwrap().unwrap();
    // A health stream never ends, and must not hold up the stop.
    let pings = futures::stream::iter([Empty {}]).chain(futures::stream::pending());
    tokio::spawn(async move { sdk.health(pings).await });
    while !fixture.game.take_ping() {
        tokio::task::yield_now().await;
    }

    fixture.stop.cancel();
    soon(fixture.sidecar).await.unwrap().unwrap();
    assert!(!matches!(soon(session.calls.message()).await, Ok(Some(_))));
}

#[tokio::test]
async fn the_rest_watch_sends_lines_and_never_goes_back() {
    let mut fixture = TestSidecar::start().await;
    let session = fixture.session().await;
    session.report(2, "Ready", 0);
    let expected = json!({
        "object_meta": {
            "name": "arena-1", "namespace": "", "uid": "", "resource_version": "",
            "generation": "2", "creation_timestamp": "60", "deletion_timestamp": "0",
            "annotations": {}, "labels": {"mode": "duel"},
        },
        "spec": {"health": {
            "disabled": false, "period_seconds": 5, "failure_threshold": 3,
            "initial_delay_seconds": 5,
        }},
        "status": {
            "state": "Ready", "address": "192.0.2.1", "ports": [{"name": "game", "port": 7001}],
            "counters": {}, "lists": {}, "addresses": [],
        },
    });
    assert_eq!(
        fixture
            .get("/gameserver")
            .await
            .json::<Value>()
            .await
            .unwrap(),
        expected
    );

    let mut watch = fixture.get("/watch/gameserver").await;
    let mut line = async || {
        let chunk = soon(watch.chunk()).await.unwrap().unwrap();
        serde_json::from_slice::<Value>(chunk.strip_suffix(b"\n").unwrap()).unwrap()
    };
    assert_eq!(line().await, json!({"result": expected}));
    session.report(4, "Allocated", 0);
    assert_eq!(line().await["result"]["status"]["state"], "Allocated");

    // A lagging replica acknowledges a call, which shows that its report has been read.
    fixture.game.ready();
    session.report(2, "Ready", fixture.game.call_after(0).await.sequence);
    soon(fixture.game.all_handled()).await;
    let known: Value = fixture.get("/gameserver").await.json().await.unwrap();
    assert_eq!(known["status"]["state"], "Allocated");
}

#[tokio::test]
async fn rest_bodies_are_checked() {
    let fixture = TestSidecar::start().await;
    let endless = format!("{{\"a\": \"{}", "x".repeat(300_000));
    for (path, body, status, pinged) in [
        ("/health", "{}", 200, true),
        ("/health", "{}\n{\"unknown\": 1} {}\n", 200, true),
        ("/health", "", 400, false),
        ("/health", "{", 400, false),
        ("/health", "ping", 400, false),
        ("/health", &endless, 400, false),
        ("/shutdown", "{", 400, false),
        ("/ready", "[1]", 400, false),
        ("/nothing", "{}", 404, false),
    ] {
        let (got, reply) = fixture.post(path, body).await;
        assert_eq!(
            (got, fixture.game.take_ping()),
            (status, pinged),
            "{path}: {reply}"
        );
        assert_eq!(reply["message"].is_string(), status != 200);
    }
    assert_eq!(fixture.game.pending_calls.get(), 0);
    assert_eq!(fixture.post("/ready", "{}").await, (200, json!({})));
    assert_eq!(fixture.game.pending_calls.get(), 1);
}

#[tokio::test]
async fn the_watch_is_also_a_websocket() {
    let mut fixture = TestSidecar::start().await;
    let session = fixture.session().await;
    let url = format!("{}/watch/gameserver", fixture.rest.replace("http", "ws"));
    let (mut socket, _) = tokio_tungstenite::connect_async(url).await.unwrap();
    for (generation, state) in [(1, "Ready"), (2, "Allocated")] {
        session.report(generation, state, 0);
        let frame = soon(socket.next()).await.unwrap().unwrap();
        assert!(frame.is_text() && frame.to_text().unwrap().ends_with('}'));
        let event: Value = serde_json::from_str(frame.to_text().unwrap()).unwrap();
        assert_eq!(event["result"]["status"]["state"], state);
    }
    fixture.stop.cancel();
    assert!(soon(socket.next()).await.unwrap().unwrap().is_close());
}

#[tokio::test]
async fn calls_travel_a_window_at_a_time_and_in_order() {
    let mut fixture = TestSidecar::start().await;
    let mut session = fixture.session().await;
    session.report(1, "Ready", 0);
    let label = |number: usize| Action::Label {
        key: number.to_string(),
        value: String::new(),
    };
    let numbers: Vec<usize> = (0..3 * roadstead_model::sdk::WINDOW).collect();
    numbers.iter().for_each(|&it| fixture.game.queue(label(it)));
    for window in numbers.chunks(roadstead_model::sdk::WINDOW) {
        let mut last = 0;
        for &number in window {
            let call = session.call().await;
            assert_eq!(call.action, label(number));
            last = call.sequence;
        }
        session.report(1, "Ready", last);
    }
    soon(fixture.game.all_handled()).await;
}

#[tokio::test(start_paused = true)]
async fn five_minutes_without_the_agent_end_no_match() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let silent_agent = any_port().await;
    let agent = silent_agent.local_addr().unwrap().to_string();
    let (ca, stop) = (
        Authority::generate("test").unwrap(),
        CancellationToken::new(),
    );
    let token = tempfile::NamedTempFile::new().unwrap();
    let game = Arc::new(Game::new(stop.clone(), None));
    let link = AgentLink::new(
        agent,
        ca.cert_pem().into(),
        token.path().into(),
        game.clone(),
    )
    .unwrap();
    let status = json!({"state": "Allocated", "counters": {"kills": {}}});
    let server = json!({"metadata": {}, "spec": {}, "status": status});
    let progress = game::CallProgress {
        level: LEVEL,
        ..Default::default()
    };
    game.report(serde_json::from_value(server).unwrap(), true, &progress);

    // One thread does everything, so a call that waits also holds up the pings.
    let play = async {
        for second in 1..=300 {
            game.ping();
            let change = roadstead_model::sdk::CounterChange {
                name: "kills".into(),
                diff: 1,
                ..Default::default()
            };
            game.change(Action::Counter(change)).await.unwrap();
            if second == 100 {
                assert!(game.allocate().await.is_err());
            }
            let server = game.server().await.unwrap();
            assert_eq!(server.status().counters["kills"].count, second);
            assert_eq!(server.status().state, Some(State::Allocated));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let listeners = SdkListeners {
        grpc: any_port().await,
        http: any_port().await,
        gsdk: None,
    };
    tokio::select! {
        () = play => {}
        outcome = serve(&game, &link, listeners, || (), &stop) => panic!("it stopped: {outcome:?}"),
    }
    let mut last = 0;
    for _ in 0..301 {
        let call = soon(game.call_after(last)).await;
        assert!(!call.action.ends_server());
        last = call.sequence;
    }
    assert_eq!(game.pending_calls.get(), 301);
}
