//! The server's side. Each client connection has one of its own there, so that the server sees the connections it
//! would have seen, and closes them when it would have.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::{HeaderValue, Request, Response, Uri, header, uri::Authority};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::{
    net::{TcpSocket, TcpStream},
    sync::Notify,
};

use super::{Io, tls};
use crate::{BoxError, exchange::Body};

/// Far above what servers accept, so that any refusal is the server's own.
pub const MAX_HEADERS: usize = 256;
pub const MAX_HEADER_BYTES: u32 = 1 << 20;
/// Marks the sidecar's own connections, so that the redirect lets them by. It keeps clear of the bits that Istio,
/// Cilium and kube-proxy use.
pub const MARK: u32 = 0x006d_0000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Http {
    One,
    Two,
}

/// Where a connection goes, and how.
#[derive(Clone)]
pub struct Route {
    place: Place,
    pub(super) tls: Option<tls::Client>,
    /// In a pod: the server's own certificate and key, with which its clients' TLS can be read.
    pub(super) identity: Option<Arc<tls::Identity>>,
}

#[derive(Clone)]
enum Place {
    /// The address that the client dialled. `marked`: our own connections need the mark, to get past the redirect.
    InPod { address: SocketAddr, marked: bool },
    /// A local run's upstream, and where the proxy listens for it.
    Remote { url: Uri, listening: SocketAddr },
}

#[derive(Debug, thiserror::Error)]
pub enum BadUpstream {
    #[error("must be a URL such as http://127.0.0.1:8080")]
    NotHttp,
    #[error("must not hold credentials; have the client send them")]
    Credentials,
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}

impl Route {
    pub fn in_pod(address: SocketAddr, marked: bool, identity: Option<Arc<tls::Identity>>) -> Route {
        Route { place: Place::InPod { address, marked }, tls: None, identity }
    }

    pub fn remote(url: &str, listening: SocketAddr) -> Result<Route, BadUpstream> {
        let url: Uri = url.parse().map_err(|_| BadUpstream::NotHttp)?;
        let authority = url
            .authority()
            .filter(|authority| authority.port().is_some() || authority.as_str().ends_with(authority.host()));
        let tls = match (url.scheme_str(), authority) {
            (_, Some(authority)) if authority.as_str().contains('@') => return Err(BadUpstream::Credentials),
            (Some("http"), Some(_)) => None,
            (Some("https"), Some(_)) => {
                Some(tls::Client::verifying(host(&url)).map_err(|error| BadUpstream::Tls(error.to_string()))?)
            }
            _ => return Err(BadUpstream::NotHttp),
        };
        Ok(Route { place: Place::Remote { url, listening }, tls, identity: None })
    }

    pub async fn dial(&self) -> io::Result<TcpStream> {
        let stream = match &self.place {
            Place::Remote { url, .. } => TcpStream::connect((host(url), port(url))).await?,
            Place::InPod { address, marked } => {
                let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                if *marked {
                    #[cfg(target_os = "linux")]
                    socket2::SockRef::from(&socket).set_mark(MARK)?;
                }
                socket.connect(*address).await?
            }
        };
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// In a local run the client names the proxy, where the server expects its own name: that of this URL.
    ///
    /// Any other name is left for the server to judge, or its defence against DNS rebinding would be lost.
    fn url_for(&self, named: &[u8]) -> Option<&Uri> {
        let Place::Remote { url, listening } = &self.place else { return None };
        let named = Authority::try_from(named).ok()?;
        let by_address =
            named.host() == "localhost" || named.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
        (by_address || !listening.ip().is_loopback()).then_some(url)
    }

    /// Gives a request the server's own name, and returns the one that it had.
    fn readdress(&self, request: &mut Request<Body>) -> Option<String> {
        let named = request.uri().authority().map(Authority::as_str);
        let named = named.or_else(|| request.headers().get(header::HOST)?.to_str().ok())?;
        let (url, named) = (self.url_for(named.as_bytes())?, named.to_owned());
        let (scheme, authority) = url.scheme().zip(url.authority())?;
        if request.uri().authority().is_some() {
            let mut parts = request.uri().clone().into_parts();
            (parts.scheme, parts.authority) = (Some(scheme.clone()), Some(authority.clone()));
            *request.uri_mut() = Uri::from_parts(parts).ok()?;
        }
        if let Some(host) = request.headers_mut().get_mut(header::HOST) {
            *host = HeaderValue::from_str(authority.as_str()).ok()?;
        }
        if let Some(origin) =
            request.headers_mut().get_mut(header::ORIGIN).filter(|origin| **origin == *format!("http://{named}"))
        {
            *origin = HeaderValue::from_str(&format!("{scheme}://{authority}")).ok()?;
        }
        Some(named)
    }
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 })
}

/// A connection to the server on which no HTTP has been spoken yet.
pub enum Fresh {
    Tcp(TcpStream),
    Tls(Box<tokio_rustls::client::TlsStream<TcpStream>>),
}

impl From<TcpStream> for Fresh {
    fn from(stream: TcpStream) -> Fresh {
        Fresh::Tcp(stream)
    }
}

enum Sender {
    One(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

pub struct Upstream {
    route: Arc<Route>,
    http: Http,
    sender: Mutex<Option<Sender>>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    closed: Notify,
    /// Set while the server's idea of the connection differs from the client's, because a fault answered or held a call.
    diverged: AtomicBool,
}

impl Upstream {
    pub fn new(route: Arc<Route>, http: Http) -> Upstream {
        Upstream { route, http, sender: Mutex::default(), state: Arc::default() }
    }

    /// The same server, on a connection of its own that is dialled when first used.
    pub fn another(&self) -> Upstream {
        Upstream::new(self.route.clone(), self.http)
    }

    /// Until the next request, the server closing its side no longer closes the client's.
    pub fn diverge(&self) {
        self.state.diverged.store(true, Relaxed);
    }

    pub fn converge(&self) {
        self.state.diverged.store(false, Relaxed);
    }

    pub async fn closed_by_server(&self) {
        self.state.closed.notified().await;
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.route.place, Place::Remote { .. })
    }

    /// In a local run: the `Host` that the server is to get in place of this one.
    pub fn own_name(&self, host: &[u8]) -> Option<&str> {
        self.route.url_for(host)?.authority().map(Authority::as_str)
    }

    /// In a local run: an absolute URL of the server's, as the client must spell it to go through the proxy.
    pub fn through_proxy(&self, url: &str, proxy: &str) -> Option<String> {
        let (Place::Remote { url: own, .. }, url) = (&self.route.place, url.parse::<Uri>().ok()?) else { return None };
        let is_local = |url: &Uri| {
            host(url) == "localhost"
                || host(url).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback() || ip.is_unspecified())
        };
        let same = url.scheme().is_some() && port(&url) == port(own) && (host(&url) == host(own) || is_local(&url));
        same.then(|| format!("http://{proxy}{}", url.path_and_query().map_or("/", |path| path.as_str())))
    }

    pub async fn start(&self, fresh: Fresh) -> Result<(), BoxError> {
        let sender = self.open(fresh).await?;
        *self.sender.lock() = Some(sender);
        Ok(())
    }

    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let proxy = self.route.readdress(&mut request);
        let existing = match &mut *self.sender.lock() {
            Some(Sender::Two(sender)) => Some(Sender::Two(sender.clone())),
            slot => slot.take(),
        };
        let sent = match existing {
            Some(sender) => self.send_on(sender, request).await,
            None => Err(Unsent::Whole(request)),
        };
        // Only a request of which the server has seen nothing is sent again.
        let sent = match sent {
            Err(Unsent::Whole(request)) => {
                let sender = Box::pin(async { self.open(self.route.dial().await?.into()).await }).await?;
                self.send_on(sender, request).await
            }
            sent => sent,
        };
        let mut response = sent.map_err(|unsent| match unsent {
            Unsent::Whole(_) => "the server closed the connection".into(),
            Unsent::Failed(error) => BoxError::from(error),
        })?;
        if let Some((proxy, location)) = proxy.zip(response.headers_mut().get_mut(header::LOCATION)) {
            let moved = location.to_str().ok().and_then(|url| self.through_proxy(url, &proxy));
            *location = moved.and_then(|url| url.parse().ok()).unwrap_or_else(|| location.clone());
        }
        Ok(response)
    }

    async fn send_on(&self, sender: Sender, request: Request<Body>) -> Result<Response<Incoming>, Unsent> {
        let sent = match sender {
            Sender::One(mut sender) => {
                if sender.ready().await.is_err() {
                    return Err(Unsent::Whole(request));
                }
                let sent = sender.try_send_request(request);
                *self.sender.lock() = Some(Sender::One(sender));
                sent.await
            }
            Sender::Two(mut sender) => {
                *self.sender.lock() = Some(Sender::Two(sender.clone()));
                sender.try_send_request(request).await
            }
        };
        sent.map_err(|mut error| error.take_message().map_or_else(|| Unsent::Failed(error.into_error()), Unsent::Whole))
    }

    async fn open(&self, fresh: Fresh) -> Result<Sender, BoxError> {
        match (fresh, &self.route.tls) {
            (Fresh::Tcp(stream), None) => self.handshake(stream).await,
            (Fresh::Tcp(stream), Some(tls)) => self.handshake(tls.connect(stream, self.http).await?).await,
            (Fresh::Tls(stream), _) => self.handshake(*stream).await,
        }
    }

    async fn handshake(&self, stream: impl Io) -> Result<Sender, BoxError> {
        let state = self.state.clone();
        let closed = move || {
            if !state.diverged.load(Relaxed) {
                state.closed.notify_one();
            }
        };
        Ok(match self.http {
            Http::One => {
                let (sender, connection) = http1::Builder::new()
                    .preserve_header_case(true)
                    .max_headers(MAX_HEADERS)
                    .allow_obsolete_multiline_headers_in_responses(true)
                    .allow_spaces_after_header_name_in_responses(true)
                    .handshake(TokioIo::new(stream))
                    .await?;
                tokio::spawn(futures::FutureExt::map(connection.with_upgrades(), move |_| closed()));
                Sender::One(sender)
            }
            Http::Two => {
                let mut builder = http2::Builder::new(TokioExecutor::new());
                let (sender, connection) =
                    builder.max_header_list_size(MAX_HEADER_BYTES).handshake(TokioIo::new(stream)).await?;
                tokio::spawn(futures::FutureExt::map(connection, move |_| closed()));
                Sender::Two(sender)
            }
        })
    }
}

#[expect(clippy::large_enum_variant, reason = "made once and matched at once")]
enum Unsent {
    Whole(Request<Body>),
    Failed(hyper::Error),
}
