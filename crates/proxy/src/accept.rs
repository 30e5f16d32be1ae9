//! Accepts each connection, dials the server for it, and hands both to the relay for their protocol.
//!
//! Each client connection has one of its own to the server, so that the server sees the connections that it would have
//! seen, and closes them when it would have.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use mcpfault_protocol::link::UnreadReason;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};

use crate::{
    exchange::Caller,
    http1, http2,
    hub::Proxy,
    net::{
        HttpVersion,
        bridge::TlsBridge,
        peer::{Peer, tunnel},
        route::Route,
        sniff::{self, DetectedProtocol},
        stream::{MaybeTlsStream, Socket},
    },
};

const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(300);

/// Says where a connection goes. None refuses it.
pub type Router = Box<dyn Fn(&TcpStream) -> Option<Arc<Route>> + Send + Sync>;

/// Proxies each connection by the route that `router` gives it, until dropped. Connections then live on.
///
/// Boxed, so that the whole data path is compiled in this crate, with its optimisations.
#[inline(never)]
pub fn serve(proxy: Arc<Proxy>, listener: TcpListener, router: Router) -> BoxFuture<'static, ()> {
    Box::pin(accept(proxy, listener, router))
}

/// Proxies one connection, in a task of its own.
#[inline(never)]
pub fn serve_connection(proxy: &Arc<Proxy>, client: TcpStream, peer: SocketAddr, route: Arc<Route>) {
    proxy.connections.spawn(connect(proxy.clone(), Socket::new(client), peer, route));
}

async fn accept(proxy: Arc<Proxy>, listener: TcpListener, router: Router) {
    loop {
        match listener.accept().await {
            Ok((client, peer)) => match router(&client) {
                Some(route) => serve_connection(&proxy, client, peer, route),
                None => Socket::new(client).reset(),
            },
            Err(error) => {
                tracing::warn!(%error, "cannot take a connection");
                proxy.turn_away(&error, None);
                tokio::time::sleep(ACCEPT_AGAIN_AFTER).await;
            }
        }
    }
}

/// A client's connection and ours to the server, with any TLS set up.
struct OpenedConnection {
    /// None if the traffic cannot be read, and is only passed through.
    http: Option<HttpVersion>,
    client: MaybeTlsStream,
    server: MaybeTlsStream,
}

/// The futures that are boxed here are large, and would otherwise take their room in every connection.
async fn connect(proxy: Arc<Proxy>, client: Socket, peer: SocketAddr, route: Arc<Route>) {
    let mut caller = Caller { proxy, address: peer.ip().to_canonical(), route };
    let Some(OpenedConnection { http, client, server }) = Box::pin(open(&mut caller, client)).await else { return };
    match http {
        Some(HttpVersion::One) => http1::serve(&caller, Peer::new(client), Peer::new(server)).await,
        Some(HttpVersion::Two) => Box::pin(http2::serve(caller, client, server)).await,
        None => Box::pin(tunnel(&mut Peer::new(client), &mut Peer::new(server))).await,
    }
}

/// Dials the server and finds out the client's protocol. None if either connection fails.
async fn open(caller: &mut Caller, mut client: Socket) -> Option<OpenedConnection> {
    _ = client.tcp.set_nodelay(true);
    // The server's own keep-alive probes reach only as far as us.
    _ = SockRef::from(&client.tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE_AFTER));
    let server = or_turn_away(caller.route.dial().await, caller, &client)?;
    let unread = match sniff::detect_protocol(&mut client, &server).await {
        DetectedProtocol::Http(http) => {
            let server = or_turn_away(Box::pin(caller.route.secure(server, http)).await, caller, &client)?;
            return Some(OpenedConnection { http: Some(http), client: MaybeTlsStream::Plain(client), server });
        }
        DetectedProtocol::Tls => match Box::pin(TlsBridge::prepare(&caller.route, &client.ahead, &server)).await {
            Some(bridge) => {
                drop(server);
                caller.route = bridge.route;
                let client = Box::pin(bridge.acceptor.accept(client)).await.ok()?;
                let client = MaybeTlsStream::Tls(Box::new(client.into()));
                return Some(OpenedConnection { http: Some(bridge.http), client, server: bridge.server });
            }
            None => Some(UnreadReason::Tls),
        },
        DetectedProtocol::Other => Some(UnreadReason::NotHttp),
        DetectedProtocol::Nothing => None,
    };
    if let Some(why) = unread {
        caller.note_unread(why);
    }
    Some(OpenedConnection {
        http: None,
        client: MaybeTlsStream::Plain(client),
        server: MaybeTlsStream::Plain(Socket::new(server)),
    })
}

/// If the server could not be reached, counts that and resets the client's connection.
fn or_turn_away<T>(server: io::Result<T>, caller: &Caller, client: &Socket) -> Option<T> {
    if let Err(error) = &server {
        caller.proxy.turn_away(error, Some(caller.address));
        client.reset();
    }
    server.ok()
}
