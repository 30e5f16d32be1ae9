//! Copies a request as it goes by, without most of its images, so that one which is too large to hold can still be read.

use std::sync::Arc;

use bytes::Bytes;
use mcpfault_protocol::link::UnreadReason;

use crate::{
    buffer::{Buffer, MemoryBudget},
    encoding::{Decoder, Encoding},
    reader::ReadResult,
};

/// No word is this long, so of a longer run of base64 the rest is left out. The JSON stays valid.
const LONGEST_RUN: usize = 1024;
/// Compressed bytes are decoded so many at a time, which bounds what they can grow to.
const DECODED_AT_ONCE: usize = 4096;

pub struct RequestCopy {
    /// None for a body that is not compressed.
    decoder: Option<Decoder>,
    copy: ReadResult<Buffer>,
    /// How many base64 characters in a row the bytes so far end with.
    run: usize,
}

impl RequestCopy {
    pub fn new(encoding: ReadResult<Encoding>, budget: &Arc<MemoryBudget>) -> RequestCopy {
        let compressed = encoding.ok().filter(|encoding| *encoding != Encoding::Identity);
        let decoder = compressed.map(|encoding| encoding.decoder(budget));
        RequestCopy { decoder, copy: encoding.map(|_| budget.buffer()), run: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.copy.is_ok()
            && let Err(why) = self.decode_and_keep(bytes)
        {
            self.copy = Err(why);
        }
    }

    pub fn finish(self) -> ReadResult<Bytes> {
        Ok(self.copy?.take())
    }

    fn decode_and_keep(&mut self, bytes: &[u8]) -> ReadResult {
        for part in bytes.chunks(DECODED_AT_ONCE) {
            match &mut self.decoder {
                Some(decoder) => {
                    let decoded = decoder.decode(&Bytes::copy_from_slice(part))?;
                    self.keep(&decoded)?;
                }
                None => self.keep(part)?,
            }
        }
        Ok(())
    }

    fn keep(&mut self, bytes: &[u8]) -> ReadResult {
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte);
        let copy = self.copy.as_mut().map_err(|why| *why)?;
        // Each word ends with the byte that breaks its run, unless it is the last.
        for word in bytes.split_inclusive(|byte| !is_base64(byte)) {
            let ends_the_run = !word.last().is_some_and(is_base64);
            let (run, end) = word.split_at(word.len() - usize::from(ends_the_run));
            let kept = &run[..run.len().min(LONGEST_RUN.saturating_sub(self.run))];
            if !(copy.push(kept) && copy.push(end)) {
                return Err(UnreadReason::TooLarge);
            }
            self.run = if ends_the_run { 0 } else { self.run + run.len() };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copy_of(body: &str, piece_bytes: usize) -> ReadResult<Bytes> {
        let mut copy = RequestCopy::new(Ok(Encoding::Identity), &MemoryBudget::new(10_000, 10_000));
        body.as_bytes().chunks(piece_bytes).for_each(|piece| copy.push(piece));
        copy.finish()
    }

    #[test]
    fn an_image_is_shortened_and_text_is_kept_however_the_bytes_come() {
        let body =
            |image_bytes| format!(r#"{{"url":"data:image/png;base64,{}","text":"é \" ok"}}"#, "A".repeat(image_bytes));
        for piece_bytes in [1, 7, 5000, 100_000] {
            assert_eq!(copy_of(&body(50_000), piece_bytes), Ok(body(LONGEST_RUN).into()));
        }
    }

    #[test]
    fn too_much_text_is_not_kept() {
        assert_eq!(copy_of(&"word ".repeat(3000), 100), Err(UnreadReason::TooLarge));
    }
}
