//! Where a connection goes, and what the server is called there.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use http::{HeaderMap, HeaderValue, Uri, header, uri::Authority};
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use mcpfault_wire::client::Client;
use tokio::net::{TcpSocket, TcpStream};
use tower_service::Service;

use super::{
    HttpVersion,
    sign_in::SignInHandler,
    stream::{MaybeTlsStream, Socket},
    tls,
};

/// Marks the sidecar's own connections, so that the redirect lets them by. It keeps clear of the bits that Istio,
/// Cilium and kube-proxy use.
pub const MARK: u32 = 0x006d_0000;

/// Where a connection goes, and how.
#[derive(Clone)]
pub struct Route {
    location: ServerLocation,
    pub(crate) tls: Option<tls::TlsClient>,
    /// In a pod: the server's own certificate and key, with which its clients' TLS can be read.
    pub(crate) identity: Option<Arc<tls::TlsIdentity>>,
    pub(crate) sign_in: Option<Arc<dyn SignInHandler>>,
    /// The HTTP proxy through which the server is dialled.
    http_proxy: Option<Intercept>,
    /// Whether each request gets the query of the server's URL.
    adds_its_query: bool,
}

#[derive(Clone)]
enum ServerLocation {
    /// The address that the client dialled. `marked`: our own connections need the mark, to get past the redirect.
    InPod { address: SocketAddr, marked: bool },
    /// The upstream of a local run or a gateway, and where the proxy listens for it.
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
    pub fn in_pod(address: SocketAddr, marked: bool, identity: Option<Arc<tls::TlsIdentity>>) -> Route {
        Route {
            location: ServerLocation::InPod { address, marked },
            tls: None,
            identity,
            sign_in: None,
            http_proxy: None,
            adds_its_query: false,
        }
    }

    pub fn remote(url: &str, listening: SocketAddr) -> Result<Route, BadUpstream> {
        let url: Uri = url.parse().map_err(|_| BadUpstream::NotHttp)?;
        // `Uri` accepts a port that is not a number, and then reports no port.
        let has_valid_port =
            |authority: &&Authority| authority.port().is_some() || authority.as_str().ends_with(authority.host());
        let authority = url.authority().filter(has_valid_port);
        let tls = match (url.scheme_str(), authority) {
            (_, Some(authority)) if authority.as_str().contains('@') => return Err(BadUpstream::Credentials),
            (Some("http"), Some(_)) => None,
            (Some("https"), Some(_)) => {
                Some(tls::TlsClient::verifying(host(&url)).map_err(|error| BadUpstream::Tls(error.to_string()))?)
            }
            _ => return Err(BadUpstream::NotHttp),
        };
        Ok(Route {
            location: ServerLocation::Remote { url, listening },
            tls,
            identity: None,
            sign_in: None,
            http_proxy: None,
            adds_its_query: false,
        })
    }

    /// Reaches an https server as its own clients would: through `HTTPS_PROXY`, unless `NO_PROXY` has it.
    pub fn through_https_proxy(self) -> Route {
        let http_proxy = match &self.location {
            ServerLocation::Remote { url, .. } if self.tls.is_some() => Matcher::from_env().intercept(url),
            _ => None,
        };
        Route { http_proxy, ..self }
    }

    /// For a base URL, to whose path the clients add their own, so that they cannot be given its query.
    pub fn adding_its_query(self) -> Route {
        Route { adds_its_query: true, ..self }
    }

    pub fn with_sign_in(self, sign_in: Arc<dyn SignInHandler>) -> Route {
        Route { sign_in: Some(sign_in), ..self }
    }

    /// For a route to a stand-in, whose clients sign in as they do for the real server.
    pub fn with_sign_in_of(self, real: &Route) -> Route {
        Route { sign_in: real.sign_in.clone(), ..self }
    }

    /// Rewrites any challenge to sign in, in this part of a response's head, so that it leads to the proxy. None if
    /// there is nothing to rewrite.
    pub(crate) fn challenge_through_proxy(
        &self,
        status: u16,
        text: &[u8],
        host_rewrite: &HostRewrite,
    ) -> Option<String> {
        if !matches!(status, 401 | 403) {
            return None;
        }
        let sign_in = self.sign_in.as_ref()?;
        sign_in.rewrite_challenge(str::from_utf8(text).ok()?, host_rewrite.proxy.as_str())
    }

    pub(crate) async fn dial(&self) -> io::Result<TcpStream> {
        let stream = match &self.location {
            ServerLocation::Remote { url, .. } => match &self.http_proxy {
                Some(http_proxy) => Box::pin(tunnel(http_proxy, url)).await?,
                None => TcpStream::connect((host(url), port(url))).await?,
            },
            ServerLocation::InPod { address, marked } => {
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

    /// Sets up TLS on a new connection, if the server needs that.
    pub(crate) async fn secure(&self, tcp: TcpStream, http: HttpVersion) -> io::Result<MaybeTlsStream> {
        match &self.tls {
            Some(tls) => tls.connect(tcp, http).await,
            None => Ok(MaybeTlsStream::Plain(Socket::new(tcp))),
        }
    }

    pub(crate) async fn connect(&self, http: HttpVersion) -> io::Result<MaybeTlsStream> {
        self.secure(self.dial().await?, http).await
    }

    /// Connects once, to tell a person early that the server is down or its certificate is not trusted.
    pub async fn probe(&self) -> io::Result<()> {
        let tcp = self.dial().await?;
        match &self.tls {
            Some(tls) => tls.offering(Vec::new(), tcp).await.map(drop),
            None => Ok(()),
        }
    }

    /// In a local run the client names the proxy, where the server expects its own name: that of its URL.
    ///
    /// Any other name is left for the server to judge, or its defence against DNS rebinding would be lost.
    pub(crate) fn host_rewrite(&self, named: &[u8]) -> Option<HostRewrite> {
        let ServerLocation::Remote { url, listening } = &self.location else { return None };
        let named = Authority::try_from(named).ok()?;
        let is_an_address = named.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        if named.host() != "localhost" && !is_an_address && listening.ip().is_loopback() {
            return None;
        }
        let (scheme, server) = url.scheme().zip(url.authority())?;
        let query = url.query().filter(|_| self.adds_its_query).map(String::from);
        Some(HostRewrite { proxy: named, server: server.clone(), server_origin: format!("{scheme}://{server}"), query })
    }

    /// Gives a request the server's own name.
    pub(crate) fn rename(&self, uri: &mut Uri, headers: &mut HeaderMap) -> Option<HostRewrite> {
        let in_uri = uri.authority().map(|named| named.as_str().as_bytes());
        let named = match in_uri {
            Some(named) => named,
            None => headers.get(header::HOST)?.as_bytes(),
        };
        let host_rewrite = self.host_rewrite(named)?;
        if in_uri.is_some()
            && let ServerLocation::Remote { url, .. } = &self.location
        {
            let mut parts = url.clone().into_parts();
            let with_query =
                uri.path_and_query().and_then(|target| host_rewrite.with_query(target.as_str())?.parse().ok());
            parts.path_and_query = with_query.or_else(|| uri.path_and_query().cloned());
            *uri = Uri::from_parts(parts).ok()?;
        }
        if let Some(host) = headers.get_mut(header::HOST) {
            *host = HeaderValue::from_str(host_rewrite.server.as_str()).ok()?;
        }
        if let Some(origin) = headers.get_mut(header::ORIGIN)
            && host_rewrite.is_proxy_origin(origin.as_bytes())
        {
            *origin = HeaderValue::from_str(&host_rewrite.server_origin).ok()?;
        }
        Some(host_rewrite)
    }

    /// In a local run: an absolute URL of the server's, as the client must spell it to go through the proxy.
    pub(crate) fn through_proxy(&self, url: &[u8], proxy: &str) -> Option<String> {
        let ServerLocation::Remote { url: server, .. } = &self.location else { return None };
        let url = Uri::try_from(url).ok()?;
        let is_local = host(&url) == "localhost"
            || host(&url).parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified());
        let is_the_server =
            url.scheme().is_some() && port(&url) == port(server) && (host(&url) == host(server) || is_local);
        if !is_the_server {
            return None;
        }
        let path = url.path_and_query().map_or("/", |path| path.as_str());
        Some(format!("http://{proxy}{path}"))
    }
}

/// In a local run: what a client calls the proxy, and the name that the server is to get in its place.
pub(crate) struct HostRewrite {
    pub proxy: Authority,
    pub server: Authority,
    pub server_origin: String,
    /// What each request's query is to have.
    pub query: Option<String>,
}

impl HostRewrite {
    /// A request's target, with each parameter of `query` that it does not set itself. None if there is no `query`.
    pub fn with_query(&self, target: &str) -> Option<String> {
        let wanted = self.query.as_deref()?;
        let (path, own) = target.split_once('?').unwrap_or((target, ""));
        let own = own.split('&').filter(|parameter| !parameter.is_empty());
        let is_set = |parameter: &str| own.clone().any(|set| set.split('=').next() == parameter.split('=').next());
        let all = Vec::from_iter(own.clone().chain(wanted.split('&').filter(|parameter| !is_set(parameter))));
        Some(format!("{path}?{}", all.join("&")))
    }

    pub fn is_proxy_origin(&self, origin: &[u8]) -> bool {
        origin.strip_prefix(b"http://") == Some(self.proxy.as_str().as_bytes())
    }
}

/// What it takes to send the server a message in a client's name.
pub(crate) struct HttpBackchannel {
    pub route: Arc<Route>,
    pub http: HttpVersion,
    /// On HTTP/2: the URL of the client's request, whose host is in no header.
    pub uri: Option<Uri>,
}

/// The host and port by which the client calls the proxy.
pub(crate) fn name_of_proxy(client: &Client) -> Option<String> {
    let backchannel: &HttpBackchannel = client.transport.downcast_ref()?;
    let in_uri = backchannel.uri.as_ref().and_then(|uri| uri.authority()).map(|name| name.to_string());
    in_uri.or_else(|| client.headers.text("host").map(String::from))
}

async fn tunnel(http_proxy: &Intercept, server: &Uri) -> io::Result<TcpStream> {
    let mut tunnel = Tunnel::new(http_proxy.uri().clone(), HttpConnector::new());
    if let Some(credentials) = http_proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let connected = tunnel.call(server.clone()).await;
    Ok(connected.map_err(|error| io::Error::other(format!("HTTPS_PROXY: {error}")))?.into_inner())
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 })
}
