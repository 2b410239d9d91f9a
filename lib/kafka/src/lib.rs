//! Serving Kafka's protocol.
