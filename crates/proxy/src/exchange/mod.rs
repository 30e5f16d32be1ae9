//! One request and its response, on any HTTP. Whatever is not an MCP message of a running experiment is only relayed.

mod events;
mod listen;
mod own;
mod post;
mod rewrite;
mod sign_in;
mod transport;
mod watch;
mod whole;

use mcpfault_engine::Rejection;
use mcpfault_wire::{client::Client, encoding::Format, http1::Verb};

pub use self::transport::{Caller, End, Gone, Head, NotWhole, Part, Response, Transport, Watch, pass_rest};

/// What is boxed here is rare and large, and would otherwise take its room in every connection.
pub async fn serve(caller: &Caller, transport: &mut impl Transport) {
    let proxy = &caller.proxy;
    let _under_way = proxy.requests.token();
    if let Some(sign_in) = caller.route.sign_in.as_deref().filter(|sign_in| sign_in.concerns(&transport.client().url))
        && Box::pin(sign_in::serve(caller, transport, sign_in)).await
    {
        return;
    }
    let verb = transport.verb();
    let client = proxy.is_reading().then(|| transport.client());
    if let Some(client) = client.filter(|client| proxy.ask(|engine| engine.reads(client))) {
        if verb == Verb::Post && may_be_json(&client) {
            return post::serve(caller, transport, client).await;
        }
        if let Some(rejection) = proxy.tell(|engine| engine.rejection(&client)) {
            return Box::pin(own::status(transport, rejection)).await;
        }
        if verb == Verb::Delete && proxy.tell(|engine| engine.client_ends_session(&client)) {
            return Box::pin(own::status(transport, Rejection::status(200))).await;
        }
    }
    match verb {
        Verb::Get => Box::pin(listen::serve(caller, transport)).await,
        _ => watch::relay_unread(transport).await,
    }
}

fn may_be_json(client: &Client) -> bool {
    client.headers.get("content-type").is_none_or(|content_type| Format::of(content_type) == Format::Json)
}
