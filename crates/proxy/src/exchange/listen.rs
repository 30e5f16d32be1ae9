//! A GET, which may open a stream that the client listens on. Such a stream outlasts runs, so it is followed even when
//! there is none.

use mcpfault_engine::Leeway;
use mcpfault_wire::encoding::{Encoding, Format};

use super::{
    events::Events,
    rewrite::Rewrite,
    transport::{Caller, Head, Transport},
};

pub async fn serve(caller: &Caller, transport: &mut impl Transport) {
    let client = transport.client();
    let Ok(response) = transport.forward(None).await else { return };
    let is_stream = response.status == 200 && response.format == Format::Events && client.accepts_events();
    let Some(encoding) = response.encoding.ok().filter(|_| is_stream) else { return transport.relay(&mut ()).await };
    let head = match encoding {
        _ if response.length.is_some() => None,
        Encoding::Identity => Some(Head::AsItCame),
        // A compressed stream can be changed later only if it goes out plain from its start.
        _ if caller.proxy.ask(|engine| engine.may_change_replies(&client)) => {
            Some(Head::Changed { content_type: None, length: None })
        }
        _ => None,
    };
    match head {
        Some(head) => {
            Rewrite::of_server(Events::of_get(caller, client, encoding, Leeway::Message), head).run(transport).await
        }
        None => {
            let mut events = Events::of_get(caller, client, encoding, Leeway::None);
            caller.proxy.draining.run_until_cancelled(transport.relay(&mut events)).await;
        }
    }
}
