//! What the parts share: the product's two versions, the databases, the relay and the clock.

pub mod crowd;
pub mod place;
pub mod plain;
pub mod processor;
pub mod product;
pub mod relay;
pub mod server;
pub mod table;
pub mod timing;
