//! What faults are built from: the trait that each implements, and the means to read and edit a reply.

pub mod call_context;
pub mod content;
pub mod cursor;
pub mod example;
pub mod fault;
pub mod fields;
pub mod model_effect;
pub mod reply;
pub mod role;
pub mod schema;
pub mod selection;
