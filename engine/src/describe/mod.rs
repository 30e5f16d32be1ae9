//! Says what a call and its answer were, in names, counts and keyed hashes.

mod describer;
pub mod identifiers;
pub mod meaning;
pub mod media;
pub mod parts;
pub mod tokens;
pub mod values;
mod vocabulary;

pub use self::describer::Describer;
