//! What goes wrong while the source is written.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::network::Cut;
use super::world::{Store, World};
use super::{apply, capture};

/// Faults go on for this long after the source's last commit, while the backlog drains.
const AFTERMATH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Cut(Cut),
    Kill,
    PowerLoss,
    Rot,
    FullDisk,
    SourceRestart,
    TargetRestart,
    TargetStall,
}

#[derive(Clone, Copy, Debug)]
enum Side {
    Capture,
    Apply,
}

/// Each side's tasks.
type Agents = [JoinSet<Infallible>; 2];

/// Starts the agents, harasses them, and returns them running on sound disks.
pub async fn strike(world: &Rc<World>) -> Agents {
    use Fault::*;
    let mut agents = [capture::start(world), apply::start(world)];
    // Each run has its own mix, since one kind of fault can keep another's rare states from being reached.
    let mut faults = vec![Cut(self::Cut::Reset), Cut(self::Cut::Silence), Kill, PowerLoss, Rot, FullDisk];
    faults.extend([SourceRestart, TargetRestart, TargetStall]);
    faults.retain(|_| world.dice().random_bool(0.6));
    let longest_calm_millis = world.dice().random_range(100..1000);
    let share_of_outages = *[0.0, 0.3, 0.6].choose(&mut world.dice()).unwrap();
    while Instant::now() < world.source.last_commit() + AFTERMATH {
        world.pause(0..=longest_calm_millis).await;
        for store in stores(world, Side::Capture).chain(stores(world, Side::Apply)) {
            store.disk.state().finish_syncs(world.dice().random_range(0..20));
        }
        relieve(world, 0.25);
        world.network.is_down.set(world.dice().random_bool(share_of_outages));
        let fault = faults.choose(&mut world.dice()).copied();
        if let Some(fault) = fault {
            inflict(world, fault, &mut agents).await;
        }
    }
    relieve(world, 1.0);
    world.network.is_down.set(false);
    world.note("calm", "no more faults");
    agents
}

/// Ends each lasting fault with this `chance`.
fn relieve(world: &World, chance: f64) {
    let ends = || world.dice().random_bool(chance);
    for route in &world.routes {
        route.target.is_stalled.update(|is_stalled| is_stalled && !ends());
        for store in [&route.capture, &route.apply] {
            store.disk.state().capacity_bytes.take_if(|_| ends());
        }
    }
}

async fn inflict(world: &Rc<World>, fault: Fault, agents: &mut Agents) {
    let side = *[Side::Capture, Side::Apply].choose(&mut world.dice()).unwrap();
    let route = world.dice().random_range(0..world.routes.len());
    let disk = &stores(world, side).nth(route).unwrap().disk;
    world.note("fault", format_args!("{fault:?}, {side:?}, target {route}"));
    match fault {
        Fault::Cut(cut) => world.network.cut(route, cut),
        Fault::Kill => restart(world, side, &mut agents[side as usize], false).await,
        Fault::PowerLoss => restart(world, side, &mut agents[side as usize], true).await,
        Fault::Rot => disk.state().rot(&mut *world.dice()),
        Fault::FullDisk => {
            let mut disk = disk.state();
            disk.capacity_bytes = Some(world.dice().random_range(0..disk.used_bytes() + 500));
        }
        Fault::SourceRestart => world.source.restarts.update(|restarts| restarts + 1),
        Fault::TargetStall => world.routes[route].target.is_stalled.set(true),
        Fault::TargetRestart => world.routes[route].target.restart(),
    }
}

async fn restart(world: &Rc<World>, side: Side, agent: &mut JoinSet<Infallible>, loses_power: bool) {
    if world.dice().random_bool(0.5) {
        // So that the last call into the spool is left half done.
        stores(world, side).for_each(|store| store.disk.state().changes_left = Some(world.dice().random_range(0..8)));
        world.pause(0..=200).await;
    }
    agent.shutdown().await;
    if loses_power {
        (0..world.routes.len()).for_each(|route| world.network.cut(route, Cut::Reset));
        stores(world, side).for_each(|store| store.disk.state().lose_power(&mut *world.dice()));
    }
    world.pause(1..=500).await;
    stores(world, side).for_each(|store| store.disk.state().changes_left = None);
    *agent = match side {
        Side::Capture => capture::start(world),
        Side::Apply => apply::start(world),
    };
}

fn stores(world: &World, side: Side) -> impl Iterator<Item = &Store> {
    world.routes.iter().map(move |route| match side {
        Side::Capture => &route.capture,
        Side::Apply => &route.apply,
    })
}
