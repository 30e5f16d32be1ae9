//! What the two directions of one stdio session share.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use mcpfault_wire::client::Client;
use tokio_util::sync::CancellationToken;

use crate::{
    hub::{ChannelHandle, Proxy, StreamStart},
    net::stdio_backchannel::StdioBackchannel,
};

static SESSIONS: AtomicU64 = AtomicU64::new(0);

pub struct StdioSession<'a> {
    pub proxy: &'a Arc<Proxy>,
    pub client: Arc<Client>,
    pub backchannel: Arc<StdioBackchannel>,
    /// Where the server's replies come.
    pub stream: ChannelHandle<'a>,
    /// Whether the client has sent `notifications/initialized`. Only then does it take notices that it did not
    /// subscribe to.
    pub is_initialized: AtomicBool,
    /// The agent has closed its sending side, which is how it says that it is leaving.
    pub agent_left: CancellationToken,
    /// Nothing more reaches the agent: a fault has cut it off, or it has stopped reading.
    pub cut: CancellationToken,
    pub server_input_closed: CancellationToken,
}

impl<'a> StdioSession<'a> {
    pub fn open(proxy: &'a Arc<Proxy>, backchannel: StdioBackchannel) -> StdioSession<'a> {
        let backchannel = Arc::new(backchannel);
        let client =
            Arc::new(Client::on_stdio(format!("stdio-{}", SESSIONS.fetch_add(1, Relaxed)), backchannel.clone()));
        StdioSession {
            stream: ChannelHandle::for_stream(proxy, client.clone(), StreamStart::New),
            proxy,
            client,
            backchannel,
            is_initialized: AtomicBool::new(false),
            agent_left: CancellationToken::new(),
            cut: CancellationToken::new(),
            server_input_closed: CancellationToken::new(),
        }
    }
}
