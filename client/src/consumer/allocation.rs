//! Which queues a member takes. Members do not negotiate: each works out its own share from the
//! same lists, so the results must be exactly those of Java's client.

use retrorocket_message::names::RETRY_PREFIX;
use retrorocket_message::shares::{Rank, average_share, circle_share};
use retrorocket_remoting::bodies::MessageQueue;

/// How the members of a group share a topic's queues.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allocation {
    /// Consecutive blocks: Java's `AllocateMessageQueueAveragely`.
    Average,
    /// In turns: Java's `AllocateMessageQueueAveragelyByCircle`.
    Circle,
    /// Only the queues of brokers named `room@name` for one of these rooms: Java's
    /// `AllocateMessageQueueByMachineRoom`.
    MachineRooms(Vec<String>),
    /// These queues, whoever else is there. Retry queues are shared as by `Average`.
    Fixed(Vec<MessageQueue>),
}

impl Allocation {
    /// The share of the member `own_id` in the sorted queues of one topic. A member that the broker
    /// does not list takes nothing.
    pub(super) fn share(
        &self,
        queues: &[MessageQueue],
        member_ids: Vec<String>,
        own_id: &str,
    ) -> Vec<MessageQueue> {
        let Some(rank) = Rank::of(own_id, member_ids) else {
            return Vec::new();
        };
        let is_retry_topic = queues
            .first()
            .is_some_and(|queue| queue.topic.starts_with(RETRY_PREFIX));
        match self {
            Self::Average => average_share(queues, rank),
            Self::Circle => circle_share(queues, rank),
            Self::MachineRooms(rooms) => machine_room_share(queues, rooms, rank),
            Self::Fixed(_) if is_retry_topic => average_share(queues, rank),
            Self::Fixed(fixed) => queues
                .iter()
                .filter(|queue| fixed.contains(queue))
                .cloned()
                .collect(),
        }
    }
}

/// Each member takes a block of equal length. The first members take one more queue each from those
/// that are left over at the end.
fn machine_room_share(queues: &[MessageQueue], rooms: &[String], rank: Rank) -> Vec<MessageQueue> {
    let eligible: Vec<MessageQueue> = queues
        .iter()
        .filter(|queue| is_in_rooms(queue, rooms))
        .cloned()
        .collect();
    let per_member = eligible.len() / rank.members;
    let (blocks, left_over) = eligible.split_at(per_member * rank.members);
    let start = rank.index * per_member;
    let mut share = blocks[start..start + per_member].to_vec();
    if let Some(queue) = left_over.get(rank.index) {
        share.push(queue.clone());
    }
    share
}

fn is_in_rooms(queue: &MessageQueue, rooms: &[String]) -> bool {
    let Some((queues_room, _)) = queue.broker_name.split_once('@') else {
        return false;
    };
    rooms.iter().any(|room| room == queues_room)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMBERS_AS_LISTED: [&str; 3] = ["h@9", "h@10", "h@8"];
    const MEMBERS_SORTED: [&str; 3] = ["h@10", "h@8", "h@9"];

    /// The ids of the queues that `own_id` takes from a broker in the room "east".
    fn share(allocation: &Allocation, queue_count: i32, own_id: &str) -> Vec<i32> {
        let queues: Vec<_> = (0..queue_count)
            .map(|id| MessageQueue::new("T", "east@a", id))
            .collect();
        let members = MEMBERS_AS_LISTED.map(String::from).to_vec();
        let share = allocation.share(&queues, members, own_id);
        share.iter().map(|queue| queue.queue_id).collect()
    }

    fn shares(allocation: &Allocation, queue_count: i32) -> [Vec<i32>; 3] {
        MEMBERS_SORTED.map(|member| share(allocation, queue_count, member))
    }

    fn room(name: &str) -> Allocation {
        Allocation::MachineRooms(vec![name.into()])
    }

    #[test]
    fn average_gives_consecutive_blocks() {
        let expected = [vec![0, 1, 2], vec![3, 4, 5], vec![6, 7]];
        assert_eq!(shares(&Allocation::Average, 8), expected);
    }

    #[test]
    fn circle_deals_queues_in_turn() {
        let expected = [vec![0, 3, 6], vec![1, 4, 7], vec![2, 5]];
        assert_eq!(shares(&Allocation::Circle, 8), expected);
    }

    #[test]
    fn machine_rooms_deal_the_last_queues_after_equal_blocks() {
        let expected = [vec![0, 1, 6], vec![2, 3, 7], vec![4, 5]];
        assert_eq!(shares(&room("east"), 8), expected);
    }

    #[test]
    fn nobody_takes_the_queues_of_another_room() {
        assert!(shares(&room("west"), 8).iter().all(Vec::is_empty));
    }

    #[test]
    fn with_too_few_queues_the_last_member_takes_none() {
        for allocation in [Allocation::Average, Allocation::Circle, room("east")] {
            assert_eq!(
                shares(&allocation, 2),
                [vec![0], vec![1], vec![]],
                "{allocation:?}"
            );
        }
    }

    #[test]
    fn a_member_that_is_not_listed_takes_nothing() {
        for allocation in [
            Allocation::Average,
            Allocation::Circle,
            room("east"),
            room("west"),
        ] {
            for queue_count in [2, 8] {
                let share = share(&allocation, queue_count, "unlisted");
                assert!(share.is_empty(), "{allocation:?} gave {share:?}");
            }
        }
    }
}
