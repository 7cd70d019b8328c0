//! Connections that deliver bytes late and in any fragments, and that break with or without notice.
//!
//! No byte is changed on the way: TLS makes a broken connection of that.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rand::Rng;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::world::World;
use crate::link::Link;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    Reset,
    /// Everything is swallowed, the news of a close included.
    Silence,
}

#[derive(Default)]
pub struct Network {
    /// No dial succeeds meanwhile, so each side works on by itself.
    pub is_down: Cell<bool>,
    listeners: RefCell<BTreeMap<usize, mpsc::UnboundedSender<Link>>>,
    /// How each route's latest connection was cut, if it was.
    cuts: RefCell<BTreeMap<usize, Rc<Cell<Option<Cut>>>>>,
}

impl Network {
    pub fn listen(&self, route: usize) -> mpsc::UnboundedReceiver<Link> {
        let (listener, incoming) = mpsc::unbounded_channel();
        self.listeners.borrow_mut().insert(route, listener);
        incoming
    }

    pub fn cut(&self, route: usize, cut: Cut) {
        self.cuts.borrow().get(&route).inspect(|connection| connection.set(Some(cut)));
    }
}

pub fn dial(world: &Rc<World>, route: usize) -> Option<Link> {
    if world.network.is_down.get() {
        return None;
    }
    let listener = world.network.listeners.borrow().get(&route).filter(|listener| !listener.is_closed())?.clone();
    let (buffer_bytes, cut) = (1 << world.dice().random_range(8..16), Rc::<Cell<_>>::default());
    world.network.cuts.borrow_mut().insert(route, cut.clone());
    let [(near, near_wire), (far, far_wire)] = [(); 2].map(|()| duplex(buffer_bytes));
    let ((from_near, to_near), (from_far, to_far)) = (split(near_wire), split(far_wire));
    let world = world.clone();
    spawn_local(async move {
        tokio::try_join!(carry(&world, &cut, from_near, to_far), carry(&world, &cut, from_far, to_near)).ok();
    });
    listener.send(Link::over(far, Arc::default())).ok()?;
    Some(Link::over(near, Arc::default()))
}

async fn carry(
    world: &World,
    cut: &Cell<Option<Cut>>,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> std::io::Result<()> {
    loop {
        let mut fragment = vec![0; 1 << world.dice().random_range(2..14)];
        let bytes = from.read(&mut fragment).await?;
        world.pause(0..=8).await;
        match (cut.get(), bytes) {
            (Some(Cut::Reset), _) => return Err(std::io::ErrorKind::ConnectionReset.into()),
            (Some(Cut::Silence), 0) => return Ok(()),
            (Some(Cut::Silence), _) => {}
            (None, 0) => return to.shutdown().await,
            (None, _) => to.write_all(&fragment[..bytes]).await?,
        }
    }
}
