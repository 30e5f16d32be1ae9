//! Sends a response that is one JSON body, when a fault or the guard has a part in it.

use bytes::Bytes;
use mcpfault_engine::{CallId, ChannelStep, Delivery, EditScope, MessageDisposition, NoReply, Rejection};
use mcpfault_protocol::link::UnreadReason;
use mcpfault_wire::{
    encoding::Encoding,
    envelope::{self, Text},
};

use super::{
    events::EventStream,
    own_response,
    rewrite::StreamRewriter,
    transport::{BodyEnd, BodyPart, Caller, HttpTransport, OutgoingHead, pass_rest, unless_client_leaves},
    watch::end_calls_unread,
};
use crate::hub::ChannelHandle;

#[derive(Clone, Copy)]
pub struct ResponseShape {
    pub is_batch: bool,
    /// The replies are to go out as events, each when it is ready.
    pub needs_stream: bool,
}

/// Whose messages the response has.
enum MessageSource {
    Proxy,
    /// With the server's body, which goes out if no message of it is changed.
    Server(Bytes),
    Both,
}

/// One message of the response.
enum MessageSlot {
    Awaited(CallId),
    Filled(Delivery),
}

/// Responds with the engine's own replies alone.
pub async fn from_proxy(
    caller: &Caller,
    transport: &mut impl HttpTransport,
    channel: &ChannelHandle<'_>,
    shape: ResponseShape,
) {
    let slots = own_slots(channel);
    if slots.is_empty() {
        // The replies go down the stream of an HTTP+SSE session instead.
        return own_response::status(transport, Rejection::status(202)).await;
    }
    respond(caller, transport, channel, shape, slots, MessageSource::Proxy).await;
}

/// Responds with the server's messages, and then any of the engine's own.
pub async fn from_server<T: HttpTransport>(
    caller: &Caller,
    transport: &mut T,
    channel: &ChannelHandle<'_>,
    shape: ResponseShape,
    encoding: Encoding,
    length: Option<u64>,
) {
    let Some(original) = read_or_relay(caller, transport, channel, length).await else { return };
    match take_replies(caller, channel, &original, encoding) {
        Ok(mut slots) => {
            let own = own_slots(channel);
            let source = if own.is_empty() { MessageSource::Server(original) } else { MessageSource::Both };
            slots.extend(own);
            respond(caller, transport, channel, shape, slots, source).await;
        }
        Err(why) => {
            end_calls_unread(caller, channel, why);
            send_as_it_came(transport, original).await;
        }
    }
}

/// The server's whole body. None if it could not be had, and has been relayed instead.
pub async fn read_or_relay<T: HttpTransport>(
    caller: &Caller,
    transport: &mut T,
    channel: &ChannelHandle<'_>,
    length: Option<u64>,
) -> Option<Bytes> {
    let mut buffer = caller.proxy.budget.buffer();
    // Room is reserved for all of it or none. If many large replies each took a part, none might have room to be whole.
    let fits = length.is_none_or(|length| buffer.reserve(length.try_into().unwrap_or(usize::MAX)));
    if !fits {
        end_calls_unread(caller, channel, UnreadReason::TooLarge);
        transport.relay(&mut ()).await;
        return None;
    }
    let overflow = loop {
        match unless_client_leaves(transport, T::poll_response).await? {
            BodyPart::Data(data) if buffer.push(&data) => {}
            BodyPart::Last(data) if buffer.push(&data) => return Some(buffer.take()),
            part => break part,
        }
    };
    match overflow {
        BodyPart::BrokenOff => channel.no_more_replies(NoReply::BrokenOff),
        BodyPart::Data(_) | BodyPart::Last(_) => end_calls_unread(caller, channel, UnreadReason::TooLarge),
    }
    transport.begin(OutgoingHead::AsItCame);
    transport.send(buffer.take());
    match overflow {
        BodyPart::Data(data) => {
            transport.send(data);
            pass_rest(transport, &mut ()).await;
        }
        BodyPart::Last(data) => {
            transport.send(data);
            transport.end(BodyEnd::Whole).await;
        }
        BodyPart::BrokenOff => transport.end(BodyEnd::Cut).await,
    }
    None
}

fn take_replies(
    caller: &Caller,
    channel: &ChannelHandle,
    original: &Bytes,
    encoding: Encoding,
) -> Result<Vec<MessageSlot>, UnreadReason> {
    let body = Text::of(encoding.decoder(&caller.proxy.budget).decode(original)?)?;
    let (messages, _) = envelope::messages(&body)?;
    let mut slots = Vec::new();
    for message in &messages {
        slots.push(match channel.tell(|engine, id| engine.server_sent(id, &body, message, EditScope::Status)) {
            MessageDisposition::Taken { id, .. } => MessageSlot::Awaited(id),
            MessageDisposition::Passes | MessageDisposition::Dropped => {
                MessageSlot::Filled(Delivery::Message { text: body.part(message.text), changed: false })
            }
        });
    }
    channel.no_more_replies(NoReply::BrokenOff);
    Ok(slots)
}

fn own_slots(channel: &ChannelHandle) -> Vec<MessageSlot> {
    channel
        .tell(|engine, id| engine.answer_stopped_calls(id, EditScope::Status))
        .into_iter()
        .map(MessageSlot::Awaited)
        .collect()
}

async fn respond(
    caller: &Caller,
    transport: &mut impl HttpTransport,
    channel: &ChannelHandle<'_>,
    shape: ResponseShape,
    mut slots: Vec<MessageSlot>,
    source: MessageSource,
) {
    if shape.needs_stream {
        let head = match source {
            MessageSource::Proxy => own_response::success(own_response::EVENTS, None),
            MessageSource::Server(_) | MessageSource::Both => {
                OutgoingHead::Changed { content_type: Some(own_response::EVENTS), length: None }
            }
        };
        return Box::pin(StreamRewriter::of_proxy(as_events(caller, channel, slots), head).run(transport)).await;
    }
    if !fill_slots(transport, channel, &mut slots).await {
        return;
    }
    send_json(transport, shape, slots, source).await;
}

/// Waits until the engine has delivered every awaited message. False if the client leaves first.
async fn fill_slots(
    transport: &mut impl HttpTransport,
    channel: &ChannelHandle<'_>,
    slots: &mut [MessageSlot],
) -> bool {
    while slots.iter().any(|slot| matches!(slot, MessageSlot::Awaited(_))) {
        let Some(step) = unless_client_leaves(transport, |_, cx| channel.poll_step(cx)).await else { return false };
        if let ChannelStep::Deliver(id, delivery) = step
            && let Some(slot) = slots.iter_mut().find(|slot| matches!(slot, MessageSlot::Awaited(own) if *own == id))
        {
            *slot = MessageSlot::Filled(delivery);
        }
    }
    true
}

/// Sends the delivered messages as one body, unless one of them calls for a status or a cut.
async fn send_json(
    transport: &mut impl HttpTransport,
    shape: ResponseShape,
    slots: Vec<MessageSlot>,
    source: MessageSource,
) {
    let mut texts = Vec::new();
    let mut is_changed = false;
    let mut end = BodyEnd::Whole;
    for slot in slots {
        match slot {
            MessageSlot::Filled(Delivery::Message { text, changed }) => {
                is_changed |= changed;
                texts.push(text);
            }
            MessageSlot::Filled(Delivery::Cut(Some(text))) => {
                end = BodyEnd::Cut;
                texts.push(text);
            }
            MessageSlot::Filled(Delivery::Cut(None)) => return,
            MessageSlot::Filled(Delivery::Reject(rejection)) => {
                return own_response::status(transport, rejection).await;
            }
            MessageSlot::Filled(Delivery::Nothing) | MessageSlot::Awaited(_) => is_changed = true,
        }
    }
    if let MessageSource::Server(original) = &source
        && !is_changed
        && end == BodyEnd::Whole
    {
        return send_as_it_came(transport, original.clone()).await;
    }
    let body = match &texts[..] {
        [only] if !shape.is_batch => only.bytes().clone(),
        texts => format!("[{}]", texts.iter().map(Text::as_str).collect::<Vec<_>>().join(",")).into(),
    };
    let length = Some(body.len());
    transport.begin(match source {
        MessageSource::Proxy => own_response::success(own_response::JSON, length),
        MessageSource::Server(_) | MessageSource::Both => OutgoingHead::Changed { content_type: None, length },
    });
    transport.send(if end == BodyEnd::Cut { own_response::first_half(body) } else { body });
    transport.end(end).await;
}

fn as_events<'a>(caller: &'a Caller, channel: &'a ChannelHandle<'a>, slots: Vec<MessageSlot>) -> EventStream<'a> {
    let mut events = EventStream::of_proxy(caller, channel);
    for slot in slots {
        match slot {
            MessageSlot::Awaited(id) => events.await_deliveries([id]),
            MessageSlot::Filled(delivery) => events.add(delivery),
        }
    }
    events
}

pub async fn send_as_it_came(transport: &mut impl HttpTransport, body: Bytes) {
    transport.begin(OutgoingHead::AsItCame);
    transport.send(body);
    transport.end(BodyEnd::Whole).await;
}
