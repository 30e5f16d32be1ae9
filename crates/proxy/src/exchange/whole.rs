//! A response that is one JSON body, where a fault or the guard has a part in it.

use bytes::Bytes;
use mcpfault_engine::{CallId, Delivery, Fate, Leeway, NoReply, Rejection, Step};
use mcpfault_protocol::link::Unread;
use mcpfault_wire::{
    encoding::Encoding,
    envelope::{self, Text},
};

use super::{
    events::Events,
    own,
    rewrite::Rewrite,
    transport::{Caller, End, Head, Part, Transport, pass_rest, unless_client_leaves},
    watch::lose_sight,
};
use crate::hub::Channel;

#[derive(Clone, Copy)]
pub struct Shape {
    pub is_batch: bool,
    /// The replies are to go out as events, each when it is ready.
    pub needs_stream: bool,
}

/// Whose messages the response has.
enum Source {
    Proxy,
    /// With the server's body, which goes out if no message of it is changed.
    Server(Bytes),
    Both,
}

/// One message of the response.
enum Slot {
    Awaited(CallId),
    Filled(Delivery),
}

/// Responds with the engine's own replies alone.
pub async fn from_proxy(caller: &Caller, transport: &mut impl Transport, channel: &Channel<'_>, shape: Shape) {
    let slots = own_slots(channel);
    if slots.is_empty() {
        // The replies go down the stream of an HTTP+SSE session instead.
        return own::status(transport, Rejection::status(202)).await;
    }
    respond(caller, transport, channel, shape, slots, Source::Proxy).await;
}

/// Responds with the server's messages, and then any of the engine's own.
pub async fn from_server<T: Transport>(
    caller: &Caller,
    transport: &mut T,
    channel: &Channel<'_>,
    shape: Shape,
    encoding: Encoding,
    length: Option<u64>,
) {
    let Some(original) = read_or_relay(caller, transport, channel, length).await else { return };
    match take_replies(caller, channel, &original, encoding) {
        Ok(mut slots) => {
            let own = own_slots(channel);
            let source = if own.is_empty() { Source::Server(original) } else { Source::Both };
            slots.extend(own);
            respond(caller, transport, channel, shape, slots, source).await;
        }
        Err(why) => {
            lose_sight(caller, channel, why);
            send_as_it_came(transport, original).await;
        }
    }
}

/// The server's whole body. None if it could not be had, and has been relayed instead.
async fn read_or_relay<T: Transport>(
    caller: &Caller,
    transport: &mut T,
    channel: &Channel<'_>,
    length: Option<u64>,
) -> Option<Bytes> {
    let mut buffer = caller.proxy.budget.buffer();
    // Room is reserved for all of it or none. If many large replies each took a part, none might have room to be whole.
    let fits = length.is_none_or(|length| buffer.reserve(length.try_into().unwrap_or(usize::MAX)));
    if !fits {
        lose_sight(caller, channel, Unread::TooLarge);
        transport.relay(&mut ()).await;
        return None;
    }
    let unkept = loop {
        match unless_client_leaves(transport, T::poll_response).await? {
            Part::Data(data) if buffer.push(&data) => {}
            Part::Last(data) if buffer.push(&data) => return Some(buffer.take()),
            part => break part,
        }
    };
    match unkept {
        Part::BrokenOff => channel.no_more_replies(NoReply::BrokenOff),
        Part::Data(_) | Part::Last(_) => lose_sight(caller, channel, Unread::TooLarge),
    }
    transport.begin(Head::AsItCame);
    transport.send(buffer.take());
    match unkept {
        Part::Data(data) => {
            transport.send(data);
            pass_rest(transport, &mut ()).await;
        }
        Part::Last(data) => {
            transport.send(data);
            transport.end(End::Whole).await;
        }
        Part::BrokenOff => transport.end(End::Cut).await,
    }
    None
}

fn take_replies(caller: &Caller, channel: &Channel, original: &Bytes, encoding: Encoding) -> Result<Vec<Slot>, Unread> {
    let body = Text::of(encoding.decoder(&caller.proxy.budget).decode(original)?)?;
    let (messages, _) = envelope::messages(&body)?;
    let mut slots = Vec::new();
    for message in &messages {
        slots.push(match channel.tell(|engine, id| engine.server_sent(id, &body, message, Leeway::Status)) {
            Fate::Taken { id, .. } => Slot::Awaited(id),
            Fate::Passes | Fate::Dropped => {
                Slot::Filled(Delivery::Message { text: body.part(message.text), changed: false })
            }
        });
    }
    channel.no_more_replies(NoReply::BrokenOff);
    Ok(slots)
}

fn own_slots(channel: &Channel) -> Vec<Slot> {
    channel.tell(|engine, id| engine.answer_own(id, Leeway::Status)).into_iter().map(Slot::Awaited).collect()
}

async fn respond(
    caller: &Caller,
    transport: &mut impl Transport,
    channel: &Channel<'_>,
    shape: Shape,
    mut slots: Vec<Slot>,
    source: Source,
) {
    if shape.needs_stream {
        let head = match source {
            Source::Proxy => own::success(own::EVENTS, None),
            Source::Server(_) | Source::Both => Head::Changed { content_type: Some(own::EVENTS), length: None },
        };
        return Box::pin(Rewrite::of_proxy(as_events(caller, channel, slots), head).run(transport)).await;
    }
    if !fill_slots(transport, channel, &mut slots).await {
        return;
    }
    send_json(transport, shape, slots, source).await;
}

/// Waits until the engine has delivered every awaited message. False if the client leaves first.
async fn fill_slots(transport: &mut impl Transport, channel: &Channel<'_>, slots: &mut [Slot]) -> bool {
    while slots.iter().any(|slot| matches!(slot, Slot::Awaited(_))) {
        let Some(step) = unless_client_leaves(transport, |_, cx| channel.poll_step(cx)).await else { return false };
        if let Step::Deliver(id, delivery) = step
            && let Some(slot) = slots.iter_mut().find(|slot| matches!(slot, Slot::Awaited(own) if *own == id))
        {
            *slot = Slot::Filled(delivery);
        }
    }
    true
}

/// Sends the delivered messages as one body, unless one of them calls for a status or a cut.
async fn send_json(transport: &mut impl Transport, shape: Shape, slots: Vec<Slot>, source: Source) {
    let mut texts = Vec::new();
    let mut is_changed = false;
    let mut end = End::Whole;
    for slot in slots {
        match slot {
            Slot::Filled(Delivery::Message { text, changed }) => {
                is_changed |= changed;
                texts.push(text);
            }
            Slot::Filled(Delivery::Cut(Some(text))) => {
                end = End::Cut;
                texts.push(text);
            }
            Slot::Filled(Delivery::Cut(None)) => return,
            Slot::Filled(Delivery::Reject(rejection)) => return own::status(transport, rejection).await,
            Slot::Filled(Delivery::Nothing) | Slot::Awaited(_) => is_changed = true,
        }
    }
    if let Source::Server(original) = &source
        && !is_changed
        && end == End::Whole
    {
        return send_as_it_came(transport, original.clone()).await;
    }
    let body = match &texts[..] {
        [only] if !shape.is_batch => only.bytes().clone(),
        texts => format!("[{}]", texts.iter().map(Text::as_str).collect::<Vec<_>>().join(",")).into(),
    };
    let length = Some(body.len());
    transport.begin(match source {
        Source::Proxy => own::success(own::JSON, length),
        Source::Server(_) | Source::Both => Head::Changed { content_type: None, length },
    });
    transport.send(if end == End::Cut { own::first_half(body) } else { body });
    transport.end(end).await;
}

fn as_events<'a>(caller: &'a Caller, channel: &'a Channel<'a>, slots: Vec<Slot>) -> Events<'a> {
    let mut events = Events::of_proxy(caller, channel);
    for slot in slots {
        match slot {
            Slot::Awaited(id) => events.await_deliveries([id]),
            Slot::Filled(delivery) => events.add(delivery),
        }
    }
    events
}

async fn send_as_it_came(transport: &mut impl Transport, body: Bytes) {
    transport.begin(Head::AsItCame);
    transport.send(body);
    transport.end(End::Whole).await;
}
