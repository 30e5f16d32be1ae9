//! Decodes compressed bodies as they stream, into bounded memory.

use std::{io::Write, sync::Arc};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use mcpfault_protocol::link::UnreadReason;

use super::buffer::{Buffer, MemoryBudget};

/// What a body's `Content-Type` says that it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyFormat {
    Json,
    Events,
    Other,
}

impl BodyFormat {
    pub fn of(content_type: &[u8]) -> BodyFormat {
        let media = content_type.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
        if media.eq_ignore_ascii_case(b"application/json") {
            BodyFormat::Json
        } else if media.eq_ignore_ascii_case(b"text/event-stream") {
            BodyFormat::Events
        } else {
            BodyFormat::Other
        }
    }
}

/// The headers that describe a body's exact bytes, and so are not true of another body.
pub const BODY_HEADERS: [&str; 8] = [
    "content-length",
    "transfer-encoding",
    "content-encoding",
    "content-md5",
    "content-digest",
    "repr-digest",
    "digest",
    "etag",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Encoding {
    /// From the values of `Content-Encoding`.
    pub fn of<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Result<Encoding, UnreadReason> {
        let mut values = values.into_iter();
        let Some(value) = values.next() else { return Ok(Encoding::Identity) };
        // A body that was encoded more than once is not read.
        if values.next().is_some() {
            return Err(UnreadReason::UnknownEncoding);
        }
        match value.trim_ascii().to_ascii_lowercase().as_slice() {
            b"" | b"identity" => Ok(Encoding::Identity),
            b"gzip" | b"x-gzip" => Ok(Encoding::Gzip),
            b"deflate" => Ok(Encoding::Deflate),
            b"br" => Ok(Encoding::Brotli),
            b"zstd" => Ok(Encoding::Zstd),
            _ => Err(UnreadReason::UnknownEncoding),
        }
    }

    pub fn decoder(self, budget: &Arc<MemoryBudget>) -> Decoder {
        Decoder(match self {
            Encoding::Identity => Codec::Identity,
            Encoding::Gzip => Codec::Gzip(Box::new(MultiGzDecoder::new(budget.buffer()))),
            Encoding::Deflate => Codec::Deflate(Box::new(ZlibDecoder::new(budget.buffer()))),
            Encoding::Brotli => Codec::Brotli(Box::new(brotli::DecompressorWriter::new(budget.buffer(), 4096))),
            Encoding::Zstd => {
                zstd_decoder(budget.buffer()).map_or(Codec::Broken, |decoder| Codec::Zstd(Box::new(decoder)))
            }
        })
    }
}

fn zstd_decoder(out: Buffer) -> std::io::Result<zstd::stream::write::Decoder<'static, Buffer>> {
    let mut decoder = zstd::stream::write::Decoder::new(out)?;
    // HTTP allows a window of 8 MB (RFC 9659).
    decoder.window_log_max(23)?;
    Ok(decoder)
}

pub struct Decoder(Codec);

enum Codec {
    Identity,
    Gzip(Box<MultiGzDecoder<Buffer>>),
    Deflate(Box<ZlibDecoder<Buffer>>),
    Brotli(Box<brotli::DecompressorWriter<Buffer>>),
    Zstd(Box<zstd::stream::write::Decoder<'static, Buffer>>),
    /// Decoding has failed, so nothing after that can be decoded.
    Broken,
}

impl Decoder {
    /// All that can be decoded once `chunk` is in.
    pub fn decode(&mut self, chunk: &Bytes) -> Result<Bytes, UnreadReason> {
        fn feed<W: Write>(
            decoder: &mut W,
            chunk: &[u8],
            out: fn(&mut W) -> &mut Buffer,
        ) -> Result<Bytes, UnreadReason> {
            match decoder.write_all(chunk).and_then(|()| decoder.flush()) {
                Ok(()) => Ok(out(decoder).take()),
                Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => Err(UnreadReason::TooLarge),
                Err(_) => Err(UnreadReason::UnknownEncoding),
            }
        }
        let decoded = match &mut self.0 {
            Codec::Identity => Ok(chunk.clone()),
            Codec::Gzip(decoder) => feed(&mut **decoder, chunk, MultiGzDecoder::get_mut),
            Codec::Deflate(decoder) => feed(&mut **decoder, chunk, ZlibDecoder::get_mut),
            Codec::Brotli(decoder) => feed(&mut **decoder, chunk, brotli::DecompressorWriter::get_mut),
            Codec::Zstd(decoder) => feed(&mut **decoder, chunk, zstd::stream::write::Decoder::get_mut),
            Codec::Broken => Err(UnreadReason::UnknownEncoding),
        };
        if decoded.is_err() {
            self.0 = Codec::Broken;
        }
        decoded
    }
}
