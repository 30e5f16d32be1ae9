//! One request and its response, on any HTTP. Only the MCP messages and the requests to a model of a running
//! experiment are read. All else is only relayed.

mod events;
mod json_response;
mod listen;
mod model;
mod own_response;
mod post;
mod rewrite;
mod sign_in;
mod transport;
mod watch;

use std::sync::Arc;

use mcpfault_crds::spec::Protocol;
use mcpfault_engine::Rejection;
use mcpfault_wire::{client::Client, encoding::BodyFormat, http1::Verb, model::format_of};

pub use self::{
    own_response::reason_phrase,
    transport::{
        BodyEnd, BodyPart, BodyWatcher, Caller, HttpTransport, OutgoingHead, PeerGone, RequestBodyError,
        ResponseSummary, pass_rest,
    },
};

/// The futures that are boxed here are rare and large, and would otherwise take their room in every connection.
pub async fn serve(caller: &Caller, transport: &mut impl HttpTransport) {
    let proxy = &caller.proxy;
    let _under_way = proxy.requests.token();
    if let Some(sign_in) = caller.route.sign_in.as_deref()
        && sign_in.concerns(&transport.client().url)
        && Box::pin(sign_in::serve(caller, transport, sign_in)).await
    {
        return;
    }
    let verb = transport.verb();
    if let Some((client, protocol)) = client_to_read(caller, transport) {
        if protocol == Protocol::Model {
            return match format_of(&client.url) {
                Some(format) if verb == Verb::Post => Box::pin(model::serve(caller, transport, client, format)).await,
                _ => watch::relay_unread(transport).await,
            };
        }
        if verb == Verb::Post && may_be_json(&client) {
            return post::serve(caller, transport, client).await;
        }
        if let Some(rejection) = proxy.tell(|engine| engine.rejection(&client)) {
            return Box::pin(own_response::status(transport, rejection)).await;
        }
        if verb == Verb::Delete && proxy.tell(|engine| engine.client_ends_session(&client)) {
            return Box::pin(own_response::status(transport, Rejection::status(200))).await;
        }
    }
    match verb {
        Verb::Get => Box::pin(listen::serve(caller, transport)).await,
        _ => watch::relay_unread(transport).await,
    }
}

/// The request's client and what it speaks, if a run reads its traffic.
fn client_to_read(caller: &Caller, transport: &mut impl HttpTransport) -> Option<(Arc<Client>, Protocol)> {
    if !caller.proxy.is_reading() {
        return None;
    }
    let client = transport.client();
    let protocol = caller.proxy.ask(|engine| engine.protocol_of(&client))?;
    Some((client, protocol))
}

fn may_be_json(client: &Client) -> bool {
    client.headers.get("content-type").is_none_or(|content_type| BodyFormat::of(content_type) == BodyFormat::Json)
}
