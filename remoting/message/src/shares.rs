//! Dealing a topic's queues among a group's members. Each member, or each broker that is asked, works
//! out a share from the same lists, so the results must be exactly those of Java's client.

use crate::MessageQueue;

/// A member's place in the sorted list of its group's members.
#[derive(Clone, Copy)]
pub struct Rank {
    pub index: usize,
    pub members: usize,
}

impl Rank {
    /// Returns none if the member is not listed.
    pub fn of(own_id: &str, mut member_ids: Vec<String>) -> Option<Self> {
        // Java sorts strings by their UTF-16 code units.
        member_ids.sort_by(|left, right| left.encode_utf16().cmp(right.encode_utf16()));
        Some(Self {
            index: member_ids.iter().position(|id| id == own_id)?,
            members: member_ids.len(),
        })
    }
}

/// Each member takes a block. If the queues do not divide evenly, the first blocks are one longer.
pub fn average_share(queues: &[MessageQueue], rank: Rank) -> Vec<MessageQueue> {
    let per_member = queues.len() / rank.members;
    let left_over = queues.len() % rank.members;
    let block_start = |index: usize| index * per_member + index.min(left_over);
    queues[block_start(rank.index)..block_start(rank.index + 1)].to_vec()
}

pub fn circle_share(queues: &[MessageQueue], rank: Rank) -> Vec<MessageQueue> {
    let own = queues.iter().skip(rank.index).step_by(rank.members);
    own.cloned().collect()
}
