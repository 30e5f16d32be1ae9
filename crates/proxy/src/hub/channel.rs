//! A transport's handle on one of the engine's channels.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use mcpfault_engine::{ChannelId, ChannelStep, Engine, ModelRequest, NoReply, Submission};
use mcpfault_wire::client::Client;

use super::Proxy;

/// Dropping it closes the channel, which ends any call that is still open on it as one whose client has left.
pub struct ChannelHandle<'a> {
    proxy: &'a Arc<Proxy>,
    pub id: ChannelId,
}

/// Whether a stream picks up from an earlier one, by `Last-SseEvent-ID`.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamStart {
    New,
    Resumed,
}

impl<'a> ChannelHandle<'a> {
    /// For the response to a request. None if no run reads it.
    pub fn for_request(proxy: &'a Arc<Proxy>, submission: &Submission) -> Option<ChannelHandle<'a>> {
        proxy.tell(|engine| engine.client_sent(submission)).map(|id| ChannelHandle { proxy, id })
    }

    /// The same for a request to a model.
    pub fn for_model(proxy: &'a Arc<Proxy>, request: ModelRequest) -> Option<ChannelHandle<'a>> {
        proxy.tell(|engine| engine.model_asked(request)).map(|id| ChannelHandle { proxy, id })
    }

    pub fn for_stream(proxy: &'a Arc<Proxy>, client: Arc<Client>, start: StreamStart) -> ChannelHandle<'a> {
        let is_resumed = start == StreamStart::Resumed;
        ChannelHandle { proxy, id: proxy.tell(|engine| engine.open_stream(client, is_resumed)) }
    }

    pub fn tell<T>(&self, event: impl FnOnce(&mut Engine, ChannelId) -> T) -> T {
        self.proxy.tell(|engine| event(engine, self.id))
    }

    pub fn no_more_replies(&self, why: NoReply) {
        self.tell(|engine, id| engine.no_more_replies(id, why));
    }

    pub fn replies_expected(&self) -> usize {
        self.proxy.ask(|engine| engine.replies_expected(self.id))
    }

    pub fn is_settled(&self) -> bool {
        self.proxy.ask(|engine| engine.is_settled(self.id))
    }

    pub fn take_step(&self) -> Option<ChannelStep> {
        self.proxy.state.lock().mailboxes.get_mut(&self.id)?.steps.pop_front()
    }

    pub async fn next_step(&self) -> ChannelStep {
        std::future::poll_fn(|cx| self.poll_step(cx)).await
    }

    pub fn poll_step(&self, cx: &mut Context) -> Poll<ChannelStep> {
        let mut state = self.proxy.state.lock();
        let mailbox = state.mailboxes.entry(self.id).or_default();
        match mailbox.steps.pop_front() {
            Some(step) => Poll::Ready(step),
            None => {
                mailbox.waker = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Drop for ChannelHandle<'_> {
    fn drop(&mut self) {
        let mut state = self.proxy.state.lock();
        self.proxy.tell_locked(&mut state, |engine| engine.close_channel(self.id));
        state.mailboxes.remove(&self.id);
    }
}
