//! The messages of the agent's socket, generated from `node-agent/proto/engine.proto`.
#![forbid(unsafe_code)]

include!(concat!(env!("OUT_DIR"), "/orlop.engine.v1.rs"));
