//! Calls to a model on another host.
//!
//! Only a number crosses the network for each message, and the message itself waits in a table. It
//! is delayed and lost like any other, and a run is twice as fast as with HTTP.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, split};
use tokio::sync::{mpsc, oneshot};

use super::network::{Host, Name};

/// The receiver runs it, and gives it the way back.
type Message = Box<dyn FnOnce(&Connection) + Send>;

static MESSAGES: Mutex<BTreeMap<u64, Message>> = Mutex::new(BTreeMap::new());
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
struct Connection(mpsc::UnboundedSender<Message>);

impl Connection {
    fn over(pipe: DuplexStream) -> Self {
        let (sender, mut outgoing) = mpsc::unbounded_channel();
        let (back, (reader, mut writer)) = (Self(sender.clone()), split(pipe));
        let send = async move {
            while let Some(message) = outgoing.recv().await {
                let number = NEXT_NUMBER.fetch_add(1, Relaxed);
                MESSAGES.lock().insert(number, message);
                writer.write_u64(number).await?;
            }
            io::Result::Ok(())
        };
        let receive = async move {
            let mut reader = BufReader::new(reader);
            while let Ok(number) = reader.read_u64().await {
                let message = MESSAGES.lock().remove(&number);
                message.into_iter().for_each(|message| message(&back));
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                _ = send => {}
                () = receive => {}
            }
        });
        Self(sender)
    }

    fn send(&self, message: impl FnOnce(&Connection) + Send + 'static) {
        let _ = self.0.send(Box::new(message));
    }
}

/// Listens at once, and serves for as long as the future is polled.
pub fn serve(host: &Host) -> impl Future<Output = ()> + use<> {
    let mut pipes = host.listen();
    async move {
        while let Some(pipe) = pipes.recv().await {
            Connection::over(pipe);
        }
    }
}

/// It connects on first use, and again whenever the connection has broken.
#[derive(Clone)]
pub struct Remote {
    from: Host,
    to: Name,
    connection: Arc<Mutex<Option<Connection>>>,
}

impl Remote {
    pub fn new(from: &Host, to: Name) -> Self {
        Self {
            from: from.clone(),
            to,
            connection: Arc::default(),
        }
    }

    fn connection(&self) -> io::Result<Connection> {
        let mut kept = self.connection.lock();
        match kept.as_ref().filter(|it| !it.0.is_closed()) {
            Some(connection) => Ok(connection.clone()),
            None => Ok((kept.insert(Connection::over(self.from.connect(self.to)?))).clone()),
        }
    }

    /// Runs `work` on the other host. Once it has arrived, it goes on even if the caller does not.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> io::Result<T> {
        let (connection, (sender, answer)) = (self.connection()?, oneshot::channel());
        connection.send(|back| {
            let back = back.clone();
            tokio::spawn(async move {
                let outcome = work.await;
                back.send(|_| drop(sender.send(outcome)));
            });
        });
        tokio::select! {
            Ok(answer) = answer => Ok(answer),
            () = connection.0.closed() => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }

    /// Polls `items` on the other host. The result ends with them, or when the connection breaks.
    pub fn stream<T: Send + 'static, S: Stream<Item = T> + Send + Unpin + 'static>(
        &self,
        mut items: S,
    ) -> io::Result<impl Stream<Item = T> + use<T, S>> {
        let (connection, (sender, arrived)) =
            (self.connection()?, futures::channel::mpsc::unbounded());
        connection.send(|back| {
            let back = back.clone();
            tokio::spawn(async move {
                while let Some(item) = items
                    .next()
                    .await
                    .filter(|_| !sender.is_closed() && !back.0.is_closed())
                {
                    let sender = sender.clone();
                    back.send(move |_| drop(sender.unbounded_send(item)));
                }
                back.send(|_| drop(sender));
            });
        });
        Ok(arrived.take_until(async move { connection.0.closed().await }))
    }
}
