//! Messages that stay hidden for as long as their consumer lives, because it names no time itself.
//!
//! Such a message is hidden for hours, and is *released* once its holder may not have it any more: it then
//! comes back soon. When in doubt it is released, which loses nothing but costs the message one retry.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use retrorocket_message::UnixMillis;
use retrorocket_message::names::GroupName;
use retrorocket_service::clock::Clock;

use super::request::Pop;
use crate::consume::Membership;
use crate::role::CurrentRole;
use crate::state::{HiddenMessages, Holder};
use crate::table::Promotion;

/// A holder that is out of touch may be alive all the same, and has this long to acknowledge.
const TIME_WHEN_IN_DOUBT: Duration = Duration::from_secs(15);
/// The last acknowledgements of a holder that has left may still be on their way.
const TIME_AFTER_LEAVING: Duration = Duration::from_secs(1);

pub struct Holds {
    pub(crate) hidden: Arc<HiddenMessages>,
    pub(crate) membership: Arc<Membership>,
    pub(crate) role: Arc<CurrentRole>,
    pub(crate) clock: Clock,
}

impl Holds {
    /// Call this when the holder has said that it stops.
    pub fn note_left(&self, group: &str, holder: Holder) {
        if self.role.get().is_leader() {
            self.release(group, TIME_AFTER_LEAVING, |found, _| found == holder);
        }
    }

    /// Call this when a connection closes on which the holder was given messages, since a reply may be lost.
    /// What it was given after `last_pop` went over another connection.
    pub fn note_cut_off(&self, group: &str, holder: Holder, last_pop: UnixMillis) {
        // A stop lets the replies arrive, and the next start expects the holder back.
        if self.role.get().is_leader() && !self.role.is_stopping() {
            self.release(group, TIME_WHEN_IN_DOUBT, |found, popped_at| {
                found == holder && popped_at <= last_pop
            });
        }
    }

    /// After a crash or an election the table may lack acknowledgements, which no holder would repeat.
    pub(crate) fn begin_term(&self, promotion: Promotion) {
        if promotion == Promotion::Start {
            // Only a clean stop leaves members to expect.
            return self.release_absent();
        }
        for group in self.hidden.groups_with_holders() {
            self.release(&group, TIME_WHEN_IN_DOUBT, |_, _| true);
        }
    }

    /// Releases the messages of the holders that are neither members of their groups nor expected back.
    pub(crate) fn release_absent(&self) {
        for group in self.hidden.groups_with_holders() {
            let listed_at = self.clock.wall_time();
            let ids = self.membership.consumer_ids(&group);
            let present = HashSet::from_iter(ids.iter().map(|id| Holder::of(id)));
            self.release(&group, TIME_WHEN_IN_DOUBT, |holder, popped_at| {
                !present.contains(&holder) && popped_at <= listed_at
            });
        }
    }

    fn release(
        &self,
        group: &str,
        within: Duration,
        is_meant: impl Fn(Holder, UnixMillis) -> bool,
    ) {
        self.hidden
            .release(group, self.clock.wall_time() + within, |hold, popped_at| {
                is_meant(hold.holder, popped_at)
            });
    }

    pub(super) fn unsent(self: &Arc<Self>, pop: &Pop, popped_at: UnixMillis) -> Option<Unsent> {
        Some(Unsent {
            holder: pop.hold?.holder,
            holds: self.clone(),
            group: pop.group.clone(),
            popped_at,
            is_sent: false,
        })
    }
}

/// The messages of one pop on their way to its holder. To drop this releases them.
pub struct Unsent {
    holds: Arc<Holds>,
    group: GroupName,
    holder: Holder,
    popped_at: UnixMillis,
    is_sent: bool,
}

impl Unsent {
    /// Call this once the whole reply is queued on its connection. If it is lost even so, the holder repeats
    /// its request or the connection closes.
    pub fn mark_sent(mut self) {
        self.is_sent = true;
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        if !self.is_sent && self.holds.role.get().is_leader() {
            self.holds
                .release(&self.group, TIME_WHEN_IN_DOUBT, |holder, popped_at| {
                    holder == self.holder && popped_at == self.popped_at
                });
        }
    }
}
