//! The transports: they carry bytes between clients and the server, and carry out the engine's actions.
//!
//! `accept` takes a connection and finds out what it speaks. `http1` or `http2` then serves it to its end, and gives each
//! request to `exchange`, which is the same for both. `stdio` serves a server's pipes. A [`Proxy`] is the `hub` that joins
//! them all to the engine.

mod accept;
mod exchange;
mod http1;
mod http2;
mod hub;
mod net;
mod own_request;
mod recorder;
pub mod scrapes;
pub mod stdio;
mod uplink;

pub use mcpfault_engine::{CallReader, ProxyLimits, Sources};

pub use self::{
    accept::{Router, serve, serve_connection},
    hub::{HandBack, OnRun, Proxy},
    net::{
        BoxError, raise_file_limit,
        route::{BadUpstream, MARK, Route},
        sign_in::{SignInHandler, SignInRequest, SignInResponse},
        tls::TlsIdentity,
    },
    own_request::send_to_remote,
    recorder::{BypassReport, ProxyRun, RecordObserver},
};
