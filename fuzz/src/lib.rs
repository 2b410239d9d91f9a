//! What the fuzz targets share. A target states its properties as assertions, and any panic is a finding.

mod input;
mod memory;

pub use input::{Input, Scratch};
pub use memory::within;
