//! Sockets, TLS, and the route to the server. Nothing here reads the messages on a connection.

pub mod bridge;
pub mod peer;
pub mod read_buffer;
pub mod route;
pub mod sign_in;
pub mod sniff;
pub mod stdio_backchannel;
pub mod stream;
pub mod tls;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HttpVersion {
    One,
    Two,
}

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
