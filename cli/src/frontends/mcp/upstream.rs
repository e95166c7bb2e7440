//! The relay's side that faces the server, and the orderly end of a relay.

use std::io::{PipeReader, PipeWriter};
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, LocalBoxStream};
use tokio::io::BufReader;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::timeout;

use super::eras;
use super::frames::{self, Frame};
use super::live_policy::LivePolicy;
use super::relay::{Outgoing, Relay};
use crate::support::Failure;
use crate::support::mcp::address::Address;
use crate::support::mcp::process::ServerProcess;
use crate::support::mcp::transport;

/// The longest that one step of the shutdown may take once no call is under way. Many clients wait
/// about two seconds after they close the connection, and then kill the proxy.
pub(super) const STEP: Duration = Duration::from_millis(600);

/// A server that has been started or can be reached.
pub(crate) struct Upstream {
    to_server: mpsc::Sender<String>,
    from_server: LocalBoxStream<'static, Frame>,
    process: Option<ServerProcess>,
}

/// What a relay has to wait for before it has ended.
pub(crate) struct Ending {
    relay: Rc<Relay>,
    from_server: LocalBoxStream<'static, Frame>,
    process: Option<ServerProcess>,
}

impl Upstream {
    pub(crate) fn on_stdio(
        (process, input, output): (ServerProcess, PipeWriter, PipeReader),
    ) -> Result<Self, Failure> {
        let mut input = pipe::Sender::from_owned_fd(input.into())?;
        let output = BufReader::new(pipe::Receiver::from_owned_fd(output.into())?);
        let (to_server, mut lines) = mpsc::channel(64);
        spawn_local(async move {
            while let Some(line) = lines.recv().await {
                frames::write(&mut input, line).await.ok()?;
            }
            Some(())
        });
        let frames = stream::unfold(output, async |mut output| {
            Some((frames::next(&mut output).await?, output))
        });
        Ok(Self { to_server, from_server: frames.boxed_local(), process: Some(process) })
    }

    pub(crate) fn over_http(address: Address) -> Result<Self, Failure> {
        let (to_server, mut lines) = transport::connect(address)?;
        let frames = stream::poll_fn(move |context| lines.poll_recv(context))
            .map(|line| frames::parse(line.into()));
        Ok(Self { to_server, from_server: frames.boxed_local(), process: None })
    }

    /// Builds the relay to this server. Nothing comes from the server until the ending is awaited.
    pub(crate) fn relay(
        self,
        policy: LivePolicy,
        to_client: mpsc::Sender<Outgoing>,
    ) -> (Rc<Relay>, Ending) {
        // Between two programs on stdio, every message but a call passes as it is.
        let (to_server, from_server) = match policy.settings.uses_http {
            true => eras::translating(self.to_server, self.from_server),
            false => (self.to_server, self.from_server),
        };
        let relay = Rc::new(Relay::new(policy, to_client, to_server));
        (relay.clone(), Ending { relay, from_server, process: self.process })
    }
}

impl Ending {
    /// Relays until the server ends or `client_leaves` completes. Returns whether the client was first.
    pub(crate) async fn after(self, client_leaves: impl Future<Output = ()>) -> bool {
        let Self { relay, from_server, process } = self;
        let mut from_server = spawn_local(relay.clone().listen_to_server(from_server));
        let client_ended = tokio::select! {
            () = client_leaves => true,
            _ = &mut from_server => false,
        };
        if client_ended {
            // Let the running calls finish, then close the server's stdin and give it time to exit by itself.
            relay.client_has_left.send_replace(true);
            let server_is_up = tokio::select! {
                _ = timeout(relay.grace().max(STEP), relay.calls_have_ended()) => true,
                _ = &mut from_server => false,
            };
            relay.close_server();
            if server_is_up {
                let _ = timeout(STEP, &mut from_server).await;
            }
        }
        from_server.abort();
        relay.close_server();
        let _ = spawn_blocking(|| drop(process)).await;
        // No reply can come any more. Each write that the server still had now records its outcome as
        // unknown, and each unanswered call tells the client.
        relay.forget_replies();
        let _ = timeout(STEP, relay.calls_have_ended()).await;
        relay.close_client();
        client_ended
    }
}
