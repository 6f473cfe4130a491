//! The messages of the agent's socket, generated from `node-agent/proto/engine.proto`.
#![forbid(unsafe_code)]
#![allow(clippy::large_enum_variant, reason = "only the Go programs make a `QueryResult`")]

include!(concat!(env!("OUT_DIR"), "/orlop.engine.v1.rs"));
