//! Connections: takes each one, dials the server for it, and finds out what it speaks.

mod prefixed;
mod sniff;
pub mod tls;
mod upstream;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use mcpfault_protocol::link::Unread;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

pub use self::upstream::{BadUpstream, Route};
pub(crate) use self::upstream::{MARK, MAX_HEADERS, Upstream};
use self::{
    prefixed::Prefixed,
    sniff::Speech,
    upstream::{Fresh, Http, MAX_HEADER_BYTES},
};
use crate::{
    Sidecar,
    exchange::{Connection, lane},
};

trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

pub type Router = Box<dyn Fn(&TcpStream) -> Option<Arc<Route>> + Send + Sync>;

/// Each connection takes two files, and many systems allow a process only 256 or 1,024 until it asks for more.
pub fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    /// What macOS grants, where the hard limit may be "unlimited".
    const MAC_OPEN_MAX: u64 = 10_240;
    let files = getrlimit(Resource::Nofile);
    let most = files.maximum.or(files.current.map(|current| current.max(MAC_OPEN_MAX)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: most, ..files }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// Proxies each connection by the route that `route` gives it, until dropped. Connections then live on.
///
/// Boxed, so that the whole data path is compiled in this crate, with its optimisations.
#[inline(never)]
pub fn serve(sidecar: Arc<Sidecar>, listener: TcpListener, route: Router) -> futures::future::BoxFuture<'static, ()> {
    Box::pin(accept(sidecar, listener, route))
}

async fn accept(sidecar: Arc<Sidecar>, listener: TcpListener, route: Router) {
    loop {
        match listener.accept().await {
            Ok((client, peer)) => match route(&client) {
                Some(route) => drop(sidecar.connections.spawn(connect(sidecar.clone(), client, peer, route))),
                None => reset(client),
            },
            Err(error) => {
                tracing::warn!(%error, "cannot take a connection");
                sidecar.turn_away(&error, None);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// The nearest that an accepted connection can come to being refused.
fn reset(client: TcpStream) {
    drop(SockRef::from(&client).set_linger(Some(Duration::ZERO)));
}

async fn connect(sidecar: Arc<Sidecar>, mut client: TcpStream, peer: SocketAddr, route: Arc<Route>) {
    let source = peer.ip().to_canonical();
    drop(client.set_nodelay(true));
    // The server's own keep-alive probes reach only as far as us.
    drop(SockRef::from(&client).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(300))));
    let mut server = match route.dial().await {
        Ok(server) => server,
        Err(error) => {
            sidecar.turn_away(&error, Some(source));
            return reset(client);
        }
    };
    let (speech, opening) = sniff::opening(&mut client, &server).await;
    let connection = |http, route| Connection::new(sidecar.clone(), source, Upstream::new(route, http));
    // What is boxed is large, and would otherwise take its room in every connection.
    let why = match speech {
        Speech::Http(http) => {
            let (has_lane, connection) = (http == Http::One && route.tls.is_none(), connection(http, route));
            let opening = match has_lane {
                true => Box::pin(lane::serve(&connection, &mut client, &mut server, opening)).await,
                false => Some(opening),
            };
            let Some(opening) = opening else { return };
            return Box::pin(serve_http(Prefixed::new(opening, client), server.into(), http, connection)).await;
        }
        Speech::Tls => match Box::pin(tls::Bridge::prepare(&route, &opening, &mut server)).await {
            Some(bridge) => {
                let (http, route, server) = (bridge.http, bridge.route, bridge.server);
                let Ok(client) = Box::pin(bridge.acceptor.accept(Prefixed::new(opening, client))).await else { return };
                return Box::pin(serve_http(Box::new(client), server, http, connection(http, route))).await;
            }
            None => Some(Unread::Tls),
        },
        Speech::Other => Some(Unread::NotHttp),
        Speech::Nothing => None,
    };
    why.inspect(|why| sidecar.note_unread(*why, source));
    if server.write_all(&opening).await.is_err()
        || tokio::io::copy_bidirectional(&mut client, &mut server).await.is_err()
    {
        [client, server].into_iter().for_each(reset);
    }
}

async fn serve_http(client: impl Io, server: Fresh, http: Http, connection: Arc<Connection>) {
    let upstream = &connection.upstream;
    if let Err(error) = Box::pin(upstream.start(server)).await {
        return connection.sidecar.turn_away(&std::io::Error::other(error), Some(connection.source));
    }
    let (client, service) = (TokioIo::new(client), service_fn(|request| connection.clone().exchange(request)));
    macro_rules! serve_until_server_closes {
        ($serving:expr) => {{
            let mut serving = std::pin::pin!($serving);
            tokio::select! {
                biased;
                _ = serving.as_mut() => return,
                () = upstream.closed_by_server() => {}
                () = connection.sidecar.draining.cancelled() => {}
            }
            serving.as_mut().graceful_shutdown();
            drop(serving.await);
        }};
    }
    match http {
        Http::One => serve_until_server_closes!(
            http1::Builder::new()
                .preserve_header_case(true)
                .auto_date_header(false)
                .header_read_timeout(None)
                .max_headers(MAX_HEADERS)
                .serve_connection(client, service)
                .with_upgrades()
        ),
        Http::Two => serve_until_server_closes!(
            http2::Builder::new(TokioExecutor::new())
                .auto_date_header(false)
                .max_concurrent_streams(None)
                .max_header_list_size(MAX_HEADER_BYTES)
                .serve_connection(client, service)
        ),
    }
}
