//! What the table has of one server: the stored version, the queued changes, and their result.

use std::sync::Arc;

use roadstead_model::claims::Edit;
use roadstead_model::resources::game_server::GameServer;
use tokio::sync::{oneshot, watch};
use tracing::Span;

use crate::store::change::Outcome;

pub struct TableEntry {
    /// This has no resourceVersion while its creation is unconfirmed.
    pub stored: Arc<GameServer>,
    pub projected: Arc<GameServer>,
    pub queue: Vec<Queued>,
    /// The watch has shown this server, and so will also show its end.
    pub watched: bool,
    pub subscribers: Option<watch::Sender<Arc<GameServer>>>,
    /// The projection without the last queued change. Applying that again is far cheaper than
    /// copying a server with hundreds of claims for each seat.
    previous: Option<Arc<GameServer>>,
}

pub struct Queued {
    pub edit: Edit,
    pub reply: oneshot::Sender<Outcome>,
    pub cause: Span,
}

impl TableEntry {
    pub fn new(server: Arc<GameServer>) -> Self {
        Self {
            stored: server.clone(),
            projected: server,
            queue: Vec::new(),
            watched: false,
            subscribers: None,
            previous: None,
        }
    }

    /// Queues a change, and returns the next projection.
    pub fn push(&mut self, change: Queued) -> Arc<GameServer> {
        let previous = self.previous.replace(self.projected.clone());
        // A refusal changes nothing, and the writer reports it.
        let mut next = match previous.and_then(Arc::into_inner).zip(self.queue.last()) {
            Some((mut server, last)) => {
                let _ = (last.edit)(&mut server);
                server
            }
            None => GameServer::clone(&self.projected),
        };
        let _ = (change.edit)(&mut next);
        self.queue.push(change);
        Arc::new(next)
    }

    /// Returns the projection afresh, once the stored version or the queue has changed.
    pub fn reproject(&mut self) -> Arc<GameServer> {
        self.previous = None;
        let mut projected = self.stored.clone();
        for queued in &self.queue {
            let _ = (queued.edit)(Arc::make_mut(&mut projected));
        }
        projected
    }
}
