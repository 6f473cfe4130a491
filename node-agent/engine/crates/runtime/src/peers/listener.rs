//! What links tell the engine.

use std::io;

use orlop_node::{Engine, StoreId};

use crate::system;

/// The engine, as links see it.
pub trait Listener {
    fn link_up(&mut self, peer: StoreId);
    fn link_down(&mut self, peer: StoreId);
    fn receive(&mut self, peer: StoreId, bytes: &[u8]) -> io::Result<usize>;
}

impl Listener for Engine {
    fn link_up(&mut self, peer: StoreId) {
        Engine::link_up(self, peer);
    }

    fn link_down(&mut self, peer: StoreId) {
        Engine::link_down(self, peer);
    }

    fn receive(&mut self, peer: StoreId, bytes: &[u8]) -> io::Result<usize> {
        self.advance(system::now());
        Engine::receive(self, peer, bytes).map_err(|error| io::Error::other(error.to_string()))
    }
}
