//! The log as one JSON object a line: `time`, `level`, `target`, `message`, and any other fields of the event.

use std::fmt::Debug;
use std::io::{self, Write};
use std::time::SystemTime;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

pub(super) struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        write(*event.metadata().level(), event.metadata().target(), fields);
    }
}

pub(super) fn error(message: &str) {
    write(Level::ERROR, "geminga", Fields(Map::from_iter([("message".into(), message.into())])));
}

/// In one piece, so that the lines of several threads do not mix.
fn write(level: Level, target: &str, Fields(mut fields): Fields) {
    // An event that came through the `log` crate has its real target in a field.
    let target = fields.remove("log.target").unwrap_or_else(|| target.into());
    fields.retain(|name, _| !name.starts_with("log."));
    fields.insert("time".into(), humantime::format_rfc3339_micros(SystemTime::now()).to_string().into());
    fields.insert("level".into(), level.as_str().into());
    fields.insert("target".into(), target);
    fields.entry("message").or_insert_with(|| "".into());
    _ = io::stderr().write_all(format!("{}\n", Value::Object(fields)).as_bytes());
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().into(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }
}
