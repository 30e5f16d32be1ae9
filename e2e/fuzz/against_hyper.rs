//! What must hold of our HTTP/1.1 beside hyper's, for any bytes that a client sends: where both take a request, they
//! agree on where it ends. If they did not, a request could be smuggled past the proxy.

use std::{
    convert::Infallible,
    io,
    pin::{Pin, pin},
    sync::Mutex,
    task::{Context, Poll, Waker},
};

use http_body_util::BodyExt;
use hyper::{
    Request, Response,
    body::Incoming,
    rt::{Read, ReadBufCursor, Write},
    server::conn::http1,
    service::service_fn,
};
use mcpfault_wire::http1::{BodyParser, Parsed, RequestHead, Verb};

/// A request's method, and its body.
type ParsedRequest = (Verb, Vec<u8>);

/// Returns how many requests both took.
pub fn exercise(input: &[u8]) -> usize {
    let (ours, is_cut_short) = parse_with_ours(input);
    let hypers = parse_with_hyper(input);
    for (ours, hypers) in ours.iter().zip(&hypers) {
        assert_eq!(ours, hypers, "{}", input.escape_ascii());
    }
    // Either may refuse what the other takes. But if we wait for more of a request, hyper has not seen its end.
    assert!(!is_cut_short || hypers.len() <= ours.len(), "{}", input.escape_ascii());
    ours.len().min(hypers.len())
}

/// The requests that we accept, and whether we then wait for more bytes. Otherwise we refuse or stop reading.
fn parse_with_ours(mut input: &[u8]) -> (Vec<ParsedRequest>, bool) {
    let mut requests = Vec::new();
    loop {
        let head = match RequestHead::parse(input) {
            Parsed::Complete(head) => head,
            other => return (requests, other == Parsed::Partial),
        };
        let (mut body, mut data) = (BodyParser::of_request(head.framing), Vec::new());
        match body.take(&input[head.length..], |more| data.extend(more)) {
            Ok(taken) if body.has_ended() => input = &input[head.length + taken..],
            taken => return (requests, taken.is_ok()),
        }
        requests.push((head.verb, data));
    }
}

fn parse_with_hyper(input: &[u8]) -> Vec<ParsedRequest> {
    let requests = Mutex::new(Vec::new());
    let service = service_fn(|request: Request<Incoming>| async {
        let (head, body) = request.into_parts();
        if let (Ok(body), Ok(mut requests)) = (body.collect().await, requests.lock()) {
            requests.push((Verb::of(head.method.as_str()), body.to_bytes().to_vec()));
        }
        Ok::<_, Infallible>(Response::new(String::new()))
    });
    {
        let mut builder = http1::Builder::new();
        let mut serving =
            pin!(builder.half_close(true).header_read_timeout(None).serve_connection(ScriptedClient(input), service));
        // Nothing here waits for I/O, so a poll is all that hyper needs to go on.
        for _ in 0..4 * input.len() + 8 {
            if serving.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
                break;
            }
        }
    }
    requests.into_inner().unwrap_or_default()
}

/// A client that sends these bytes, closes, and takes whatever it is sent.
struct ScriptedClient<'a>(&'a [u8]);

impl Read for ScriptedClient<'_> {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context, mut buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        let (now, later) = self.0.split_at(self.0.len().min(buffer.remaining()));
        buffer.put_slice(now);
        self.0 = later;
        Poll::Ready(Ok(()))
    }
}

impl Write for ScriptedClient<'_> {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
