//! Keeps a slot on every standby, so that capture can carry on there after a promotion.
//!
//! Invariant: a slot is only ever moved up to a position whose change rows that standby has. A new slot
//! starts ahead of them, so the standby is not ready until its stored position has passed the slot.

use wakeline_core::health::{Action, Primary, Slot, Standby};

use super::{Chain, Repair};

pub fn on_standby(standby: &Standby, primary: Option<&Primary>) -> Chain {
    let Some(slots) = standby.slots else { return Chain::new() };
    let node = &standby.node;
    let mut chain = Chain::new();
    if slots.stale_failover_slot {
        let why = "it is left from this node's time as the primary";
        chain.push(Repair::new(node, Action::DropFailoverSlot, "drop the failover slot", why));
    }
    let drop = |why| Some(Repair::new(node, Action::DropSlot, "drop the slot", why));
    chain.extend(match slots.slot {
        Some(Slot { lost: true, .. }) => drop("the server has invalidated the standby's slot"),
        // Without a primary, this standby may be about to be promoted, and any slot is its best chance.
        Some(_) if !slots.possible && primary.is_some() => drop("the standby cannot use its slot, which holds WAL"),
        Some(Slot { position: Some(position), .. }) if slots.stored > Some(position) => {
            Some(Repair::routine(node, Action::AdvanceSlot))
        }
        Some(Slot { position: Some(position), .. }) if slots.stored < Some(position) => primary
            .filter(|primary| is_idle(primary) && primary.progress.position < Some(position))
            .map(|primary| Repair::routine(&primary.node, Action::StoreBeyond(position))),
        None if slots.possible && primary.is_some() => {
            let why = "the standby has no slot, so promoting it would leave a gap";
            Some(Repair::new(node, Action::CreateSlot, "create a slot", why))
        }
        _ => None,
    });
    chain
}

/// Capture runs, and has nothing to work on.
fn is_idle(primary: &Primary) -> bool {
    primary.obstacle.is_none() && primary.memo.paused_until.is_none() && primary.progress.caught_up
}

pub fn on_primary(primary: &Primary) -> Chain {
    let Some(failover) = primary.failover_slot else { return Chain::new() };
    let (node, stored) = (&primary.node, primary.progress.position);
    let drop = |why| Some(Repair::new(node, Action::DropFailoverSlot, "drop the failover slot", why));
    let repair = match failover.slot {
        Some(Slot { lost: true, .. }) => drop("the server has invalidated the failover slot"),
        Some(_) if !failover.wanted => drop("every standby has a slot of its own"),
        Some(slot) => (stored > slot.position).then(|| Repair::routine(node, Action::AdvanceFailoverSlot)),
        None => failover.wanted.then(|| {
            let why = "a standby cannot be reached, so the server must copy a slot to it";
            Repair::new(node, Action::CreateFailoverSlot, "create a failover slot", why)
        }),
    };
    repair.into_iter().collect()
}
