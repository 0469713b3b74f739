//! The SDK over gRPC.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming, service::Routes};

use crate::proto::agones_sdk::{
    Empty, GameServer,
    sdk_server::{Sdk, SdkServer},
};
use crate::sidecar::game::Game;

type Reply<T> = Result<Response<T>, Status>;

pub fn routes(game: Arc<Game>) -> axum::Router {
    Routes::new(SdkServer::new(Service(game))).into_axum_router()
}

struct Service(Arc<Game>);

#[tonic::async_trait]
impl Sdk for Service {
    async fn ready(&self, _: Request<Empty>) -> Reply<Empty> {
        self.0.ready();
        Ok(Response::new(Empty {}))
    }

    async fn shutdown(&self, _: Request<Empty>) -> Reply<Empty> {
        self.0.shutdown();
        Ok(Response::new(Empty {}))
    }

    async fn health(&self, request: Request<Streaming<Empty>>) -> Reply<Empty> {
        let mut pings = request.into_inner();
        while pings.message().await?.is_some() {
            self.0.ping();
        }
        Ok(Response::new(Empty {}))
    }

    async fn get_game_server(&self, _: Request<Empty>) -> Reply<GameServer> {
        super::get(&self.0).await.map(Response::new)
    }

    type WatchGameServerStream = BoxStream<'static, Result<GameServer, Status>>;

    async fn watch_game_server(&self, _: Request<Empty>) -> Reply<Self::WatchGameServerStream> {
        Ok(Response::new(super::watch(&self.0).map(Ok).boxed()))
    }
}
