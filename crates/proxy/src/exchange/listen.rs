//! A GET, which may open a stream that the client listens on. Such a stream outlasts runs, so it is followed even when
//! there is none.

use mcpfault_engine::EditScope;
use mcpfault_wire::{
    client::Client,
    encoding::{BodyFormat, Encoding},
};

use super::{
    events::EventStream,
    rewrite::StreamRewriter,
    transport::{Caller, HttpTransport, OutgoingHead},
};

pub async fn serve(caller: &Caller, transport: &mut impl HttpTransport) {
    let client = transport.client();
    let Ok(response) = transport.forward(None).await else { return };
    let is_stream = response.status == 200 && response.format == BodyFormat::Events && client.accepts_events();
    let encoding = match response.encoding {
        Ok(encoding) if is_stream => encoding,
        _ => return transport.relay(&mut ()).await,
    };
    match head_for_rewriting(caller, &client, response.length, encoding) {
        Some(head) => {
            let events = EventStream::of_get(caller, client, encoding, EditScope::Message);
            StreamRewriter::of_server(events, head).run(transport).await;
        }
        None => {
            let mut events = EventStream::of_get(caller, client, encoding, EditScope::None);
            caller.proxy.draining.run_until_cancelled(transport.relay(&mut events)).await;
        }
    }
}

/// The head to send if the stream's events may be changed. None if the stream can only be read in passing.
fn head_for_rewriting(
    caller: &Caller,
    client: &Client,
    length: Option<u64>,
    encoding: Encoding,
) -> Option<OutgoingHead> {
    if length.is_some() {
        return None;
    }
    if encoding == Encoding::Identity {
        return Some(OutgoingHead::AsItCame);
    }
    // A compressed stream can be changed later only if it goes out plain from its start.
    if caller.proxy.ask(|engine| engine.may_change_replies(client)) {
        return Some(OutgoingHead::Changed { content_type: None, length: None });
    }
    None
}
