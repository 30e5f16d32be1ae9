//! Says what a call and its answer were, in names, counts and keyed hashes.

mod describer;
mod identifiers;
mod meaning;
mod media;
mod model;
mod parts;
mod payload;
mod result_form;
mod tokens;
mod values;
mod vocabulary;

pub use self::describer::Describer;
