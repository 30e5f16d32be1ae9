//! A GET, which may open a stream that the client listens on. Such a stream outlasts runs, so it is followed even when
//! there is none.

use mcpfault_engine::Leeway;
use mcpfault_wire::{
    client::Client,
    encoding::{Encoding, Format},
};

use super::{
    events::Events,
    rewrite::Rewrite,
    transport::{Caller, Head, Transport},
};

pub async fn serve(caller: &Caller, transport: &mut impl Transport) {
    let client = transport.client();
    let Ok(response) = transport.forward(None).await else { return };
    let is_stream = response.status == 200 && response.format == Format::Events && client.accepts_events();
    let encoding = match response.encoding {
        Ok(encoding) if is_stream => encoding,
        _ => return transport.relay(&mut ()).await,
    };
    match head_for_rewriting(caller, &client, response.length, encoding) {
        Some(head) => {
            let events = Events::of_get(caller, client, encoding, Leeway::Message);
            Rewrite::of_server(events, head).run(transport).await;
        }
        None => {
            let mut events = Events::of_get(caller, client, encoding, Leeway::None);
            caller.proxy.draining.run_until_cancelled(transport.relay(&mut events)).await;
        }
    }
}

/// The head to send if the stream's events may be changed. None if the stream can only be read in passing.
fn head_for_rewriting(caller: &Caller, client: &Client, length: Option<u64>, encoding: Encoding) -> Option<Head> {
    if length.is_some() {
        return None;
    }
    if encoding == Encoding::Identity {
        return Some(Head::AsItCame);
    }
    // A compressed stream can be changed later only if it goes out plain from its start.
    if caller.proxy.ask(|engine| engine.may_change_replies(client)) {
        return Some(Head::Changed { content_type: None, length: None });
    }
    None
}
