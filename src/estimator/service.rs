//! Serves updates, room and matches over gRPC. Only the hub may call, since the updates name every live
//! request id.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use roadstead_platform::transport::Peer;
use roadstead_proto::estimator::estimator_server::{Estimator, EstimatorServer};
use roadstead_proto::estimator::{Room, RoomRequest, Update, WatchRequest};
use roadstead_proto::member::{Endings, ListLiveMatchesRequest, LiveMatches, TakeEndingsRequest};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, service::Routes};

use super::matches::Matches;
use super::publisher::UpdatePublisher;
use super::room::RoomEstimator;

pub fn routes(
    publisher: Arc<UpdatePublisher>,
    room_estimator: Arc<RoomEstimator>,
    matches: Arc<Matches>,
    stop: CancellationToken,
) -> axum::Router {
    Routes::new(EstimatorServer::new(Service {
        publisher,
        room_estimator,
        matches,
        stop,
    }))
    .into_axum_router()
}

struct Service {
    publisher: Arc<UpdatePublisher>,
    room_estimator: Arc<RoomEstimator>,
    matches: Arc<Matches>,
    stop: CancellationToken,
}

#[tonic::async_trait]
impl Estimator for Service {
    type WatchStream = BoxStream<'static, Result<Update, Status>>;

    async fn watch(
        &self,
        request: Request<WatchRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        from_hub(request)?;
        let stopped = self.stop.clone().cancelled_owned();
        Ok(Response::new(
            self.publisher.subscribe().take_until(stopped).boxed(),
        ))
    }

    async fn get_room(&self, request: Request<RoomRequest>) -> Result<Response<Room>, Status> {
        let request = from_hub(request)?;
        Ok(Response::new(self.room_estimator.estimate(request).await?))
    }

    async fn take_endings(
        &self,
        request: Request<TakeEndingsRequest>,
    ) -> Result<Response<Endings>, Status> {
        let taking = self.matches.take_endings(from_hub(request)?);
        let endings = self.stop.run_until_cancelled(taking).await;
        let endings = endings.ok_or_else(|| Status::unavailable("the estimator is stopping"))?;
        Ok(Response::new(Endings { endings }))
    }

    async fn list_live_matches(
        &self,
        request: Request<ListLiveMatchesRequest>,
    ) -> Result<Response<LiveMatches>, Status> {
        let page = self.matches.live(&from_hub(request)?.page_token);
        let unknown = || Status::failed_precondition("the member's servers are not being watched");
        page.map(Response::new).ok_or_else(unknown)
    }
}

fn from_hub<T>(request: Request<T>) -> Result<T, Status> {
    match request.extensions().get() {
        Some(Peer::Hub) => Ok(request.into_inner()),
        _ => Err(Status::permission_denied(
            "an estimator answers only the hub",
        )),
    }
}

#[cfg(test)]
mod tests {
    use roadstead_platform::transport::pki::{Authority, Identity};
    use roadstead_platform::transport::{self, ServerTls};
    use roadstead_proto::estimator::estimator_client::EstimatorClient;
    use tonic::Code;

    use super::*;

    #[tokio::test]
    async fn only_the_hub_is_answered() {
        let ca = Authority::generate("test").unwrap();
        let issue = |identity| ca.issue(identity, &[]).unwrap();
        let own = Identity::Estimator("eu".into());
        let tls = ServerTls::default();
        tls.set_federation(issue(own.clone()), ca.cert_pem())
            .unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let stop = CancellationToken::new();
        let routes = routes(Arc::default(), Arc::default(), Arc::default(), stop.clone());
        tokio::spawn(transport::serve(listener, tls, routes, stop));

        let refused = Some(Code::PermissionDenied);
        for (identity, expected) in [
            (Some(Identity::Hub), None),
            (Some(Identity::Caller("matchmaker".into())), refused),
            (Some(Identity::Agent("us".into())), refused),
            (None, refused),
        ] {
            let credentials = identity.clone().map(issue);
            let name = own.server_name();
            let channel = transport::connect(&address, &name, ca.cert_pem(), credentials.as_ref());
            let mut client = EstimatorClient::new(channel.unwrap());
            let unknown = client.get_room(RoomRequest::default()).await.unwrap_err();
            assert_eq!(unknown.code(), expected.unwrap_or(Code::FailedPrecondition));
            let unknown = client.list_live_matches(ListLiveMatchesRequest::default());
            assert_eq!(
                unknown.await.unwrap_err().code(),
                expected.unwrap_or(Code::FailedPrecondition)
            );
            let at_once = TakeEndingsRequest {
                stored: Vec::new(),
                without_waiting: true,
            };
            let endings = client.take_endings(at_once).await;
            assert_eq!(endings.err().map(|status| status.code()), expected);
            let reply = client.watch(WatchRequest {}).await;
            assert_eq!(
                reply.err().map(|status| status.code()),
                expected,
                "{identity:?}"
            );
        }
    }
}
