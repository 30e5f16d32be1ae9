//! Writes out the `o200k_base` vocabulary and its pattern, so that the sidecar carries nothing else of tiktoken.

use std::{error::Error, fs, path::PathBuf};

/// The special tokens come after these.
const TOKENS: u32 = 199_998;

fn main() -> Result<(), Box<dyn Error>> {
    let (out, encoding) = (PathBuf::from(std::env::var("OUT_DIR")?), tiktoken_rs::o200k_base()?);
    let mut tokens = Vec::new();
    for token in encoding._decode_native_and_split((0..TOKENS).collect()) {
        tokens.push(u8::try_from(token.len())?);
        tokens.extend(token);
    }
    fs::write(out.join("tokens"), tokens)?;
    fs::write(out.join("pattern"), tiktoken_rs::O200K_BASE_PAT_STR)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
