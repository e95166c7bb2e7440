//! Passes on the news of other processes, which arrives by `LISTEN` on a connection of its own.

use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::select;
use tokio::runtime::Builder;
use tokio_postgres::Client;

use crate::gateway::journal::libpq::Server;
use crate::gateway::journal::news::News;

/// How soon a lost connection is made again.
const RETRY: Duration = Duration::from_secs(1);

/// Listens until the sender is dropped. Whatever fails here only makes a waiter hear later.
pub(super) fn start(url: &str, news: Arc<News>) -> oneshot::Sender<()> {
    let ((stop, stopped), url) = (oneshot::channel(), url.to_owned());
    let _ = thread::Builder::new().name("agent-boundary news".into()).spawn(move || {
        let (server, runtime) =
            (Server::parse(&url), Builder::new_current_thread().enable_all().build());
        let (Ok(server), Ok(runtime)) = (server, runtime) else { return };
        let listening = async {
            while listen(&server, &news).await != Some(Ended::BehindAPooler) {
                news.set_hears_others(false);
                tokio::time::sleep(RETRY).await;
            }
        };
        runtime.block_on(select(pin!(listening), stopped));
    });
    stop
}

#[derive(PartialEq)]
enum Ended {
    Disconnected,
    BehindAPooler,
}

async fn listen(server: &Server, news: &Arc<News>) -> Option<Ended> {
    let own = news.clone();
    let (client, traffic) = server.connect(move |topic| own.publish(topic)).await.ok()?;
    let traffic = tokio::spawn(traffic);
    if !has_own_session(server, &client).await? {
        return Some(Ended::BehindAPooler);
    }
    client.batch_execute("LISTEN agent_boundary").await.ok()?;
    news.set_hears_others(true);
    traffic.await.ok().map(|()| Ended::Disconnected)
}

/// A pooler in transaction mode would deliver nothing, and would leave the `LISTEN` to other programs. It
/// gives itself away by changing this client's server process, or by lending that to another client.
async fn has_own_session(server: &Server, client: &Client) -> Option<bool> {
    let process = async |client: &Client| {
        let rows = client.query_typed("SELECT pg_backend_pid()", &[]).await.ok()?;
        rows.first()?.try_get::<_, i32>(0).ok()
    };
    let (other, traffic) = server.connect(|_| {}).await.ok()?;
    tokio::spawn(traffic);
    let first = process(client).await?;
    Some(
        process(client).await? == first
            && process(&other).await? != first
            && process(client).await? == first,
    )
}
