//! What `/metrics` serves: a registry that anybody may read, and a page of the series that name tenants.

mod latency;
mod page;
mod scrapes;

pub use latency::Latency;
pub use page::{Kind, Labels, Page};
pub(crate) use scrapes::Scrapes;
