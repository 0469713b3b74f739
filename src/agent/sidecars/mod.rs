//! The endpoint for sidecars. Every replica serves it, leader or not: a game's call is a
//! conditional write to its own server, which needs no coordination.

mod batch;
pub mod container;
mod identity;
mod pace;
mod session;

use futures::stream::{self, BoxStream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::liveness::Liveness;
use super::store::Store;
use crate::proto::sidecar::sessions_server::{Sessions, SessionsServer};
use crate::proto::sidecar::{self as wire, Report};
use crate::session::{ACKS_HEADER, MAX_CALL_BYTES};
use batch::Target;
use identity::Reviewer;
use pace::Paces;
use session::{Session, no_server};

pub fn routes(
    client: kube::Client,
    store: Store,
    liveness: Liveness,
    stop: CancellationToken,
) -> axum::Router {
    let service = SessionsServer::new(Service {
        reviewer: Reviewer::new(client),
        store,
        liveness,
        paces: Paces::default(),
        stop,
    });
    crate::api::mount(service.max_decoding_message_size(MAX_CALL_BYTES))
}

struct Service {
    reviewer: Reviewer,
    store: Store,
    liveness: Liveness,
    paces: Paces,
    stop: CancellationToken,
}

#[tonic::async_trait]
impl Sessions for Service {
    type AttachStream = BoxStream<'static, Result<Report, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<wire::Call>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let (headers, _, incoming) = request.into_parts();
        let identity::Pod { key, uid } = self.reviewer.pod(&headers).await?;
        let versions = self.store.subscribe(&key).ok_or_else(|| no_server(&key))?;
        // Names are reused, so the token must be this very pod's, and the pod this very server's.
        let server_uid = versions.borrow().metadata.uid.clone();
        let pod = self.liveness.pods.get(&key);
        if !pod.is_some_and(|pod| pod.uid == uid && pod.owner == server_uid) {
            return Err(no_server(&key));
        }
        let target = Target {
            store: self.store.clone(),
            key,
            uid: server_uid,
        };
        let (paces, acks) = (self.paces.clone(), headers.contains_key(ACKS_HEADER));
        let session = Session::new(target, versions, incoming, &self.liveness, paces, acks);
        let reports = stream::try_unfold(Box::new(session), async |mut session| {
            let report = session.next_report().await?;
            Ok(report.map(|report| (report, session)))
        });
        let stopped = self.stop.clone().cancelled_owned();
        Ok(Response::new(reports.take_until(stopped).boxed()))
    }
}
