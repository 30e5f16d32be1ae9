//! Room to read into, lent only while bytes are on their way through, so that a connection that waits holds none.

use std::{
    cell::RefCell,
    io,
    ops::{Deref, DerefMut, Range},
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;

const ROOM: usize = 128 << 10;
const MAX_SPARES: usize = 8;
/// So many bytes, or fewer, are moved out of their room when they have to wait.
const FEW_BYTES: usize = 16 << 10;

thread_local!(static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

/// Goes back to its thread's spares when dropped.
#[derive(Default)]
pub struct Scratch(Vec<u8>);

impl Scratch {
    pub fn lend() -> Scratch {
        Scratch(SPARES.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(ROOM)))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.0.capacity() != ROOM {
            return;
        }
        self.0.clear();
        // It fails only while the thread is ending.
        _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MAX_SPARES {
                spares.push(std::mem::take(&mut self.0));
            }
        });
    }
}

impl Deref for Scratch {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

/// The bytes that have been read and not yet dealt with.
#[derive(Default)]
pub struct Input {
    room: Scratch,
    start: usize,
}

impl Deref for Input {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.room[self.start..]
    }
}

impl Input {
    pub fn consume(&mut self, length: usize) {
        self.start += length;
        if self.is_empty() {
            *self = Input::default();
        }
    }

    pub fn replace(&mut self, place: Range<usize>, bytes: &[u8]) {
        self.room.splice(self.start + place.start..self.start + place.end, bytes.iter().copied());
    }

    /// Gives the room back, for a connection that is about to wait.
    pub fn shrink(&mut self) {
        if self.room.capacity() >= ROOM && self.len() <= FEW_BYTES {
            *self = Input { room: Scratch(self.to_vec()), start: 0 };
        }
    }

    /// Adds what the reader has. Zero is its end.
    pub fn poll_fill(&mut self, cx: &mut Context, reader: &mut (impl AsyncRead + Unpin)) -> Poll<io::Result<usize>> {
        if self.room.capacity() < ROOM {
            let mut room = Scratch::lend();
            room.extend_from_slice(self);
            *self = Input { room, start: 0 };
        } else if self.room.capacity() - self.room.len() < FEW_BYTES {
            self.room.drain(..std::mem::take(&mut self.start));
            self.room.reserve(FEW_BYTES);
        }
        let read = poll_read_buf(Pin::new(reader), cx, &mut *self.room);
        if !matches!(read, Poll::Ready(Ok(1..))) {
            self.shrink();
        }
        read
    }
}
