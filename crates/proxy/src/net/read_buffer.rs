//! Read buffers. They come from a pool only while bytes are on their way through, so a connection that waits holds
//! none.

use std::{
    cell::RefCell,
    io,
    ops::{Deref, DerefMut, Range},
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;

const BUFFER_BYTES: usize = 128 << 10;
const MAX_POOLED: usize = 8;
/// Up to this many bytes are copied out of a pooled buffer when they have to wait, so that it can be returned.
const FEW_BYTES: usize = 16 << 10;

thread_local!(static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

/// Goes back to its thread's pool when dropped.
#[derive(Default)]
pub struct PooledBuffer(Vec<u8>);

impl PooledBuffer {
    pub fn borrow_from_pool() -> PooledBuffer {
        PooledBuffer(POOL.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES)))
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if self.0.capacity() != BUFFER_BYTES {
            return;
        }
        self.0.clear();
        // It fails only while the thread is ending.
        _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            if pool.len() < MAX_POOLED {
                pool.push(std::mem::take(&mut self.0));
            }
        });
    }
}

impl Deref for PooledBuffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for PooledBuffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

/// The bytes that have been read and not yet dealt with.
#[derive(Default)]
pub struct ReadBuffer {
    buffer: PooledBuffer,
    start: usize,
}

impl Deref for ReadBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[self.start..]
    }
}

impl ReadBuffer {
    pub fn consume(&mut self, length: usize) {
        self.start += length;
        if self.is_empty() {
            *self = ReadBuffer::default();
        }
    }

    pub fn replace(&mut self, range: Range<usize>, bytes: &[u8]) {
        self.buffer.splice(self.start + range.start..self.start + range.end, bytes.iter().copied());
    }

    /// Returns the buffer to the pool, for a connection that is about to wait.
    pub fn shrink(&mut self) {
        if self.buffer.capacity() >= BUFFER_BYTES && self.len() <= FEW_BYTES {
            *self = ReadBuffer { buffer: PooledBuffer(self.to_vec()), start: 0 };
        }
    }

    /// Adds what the reader has, and returns its length. Zero means that the reader has ended.
    pub fn poll_fill(&mut self, cx: &mut Context, reader: &mut (impl AsyncRead + Unpin)) -> Poll<io::Result<usize>> {
        if self.buffer.capacity() < BUFFER_BYTES {
            let mut buffer = PooledBuffer::borrow_from_pool();
            buffer.extend_from_slice(self);
            *self = ReadBuffer { buffer, start: 0 };
        } else if self.buffer.capacity() - self.buffer.len() < FEW_BYTES {
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.buffer.reserve(FEW_BYTES);
        }
        let read = poll_read_buf(Pin::new(reader), cx, &mut *self.buffer);
        if !matches!(read, Poll::Ready(Ok(1..))) {
            self.shrink();
        }
        read
    }
}
