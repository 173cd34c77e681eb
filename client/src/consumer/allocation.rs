//! Which queues a member takes. Nothing is negotiated, so the results must be exactly Java's.

use crate::MessageQueue;

/// How the members of a group share a topic's queues.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allocation {
    /// Consecutive blocks: Java's `AllocateMessageQueueAveragely`.
    Average,
    /// In turns: Java's `AllocateMessageQueueAveragelyByCircle`.
    Circle,
    /// Only the queues of brokers named `room@name` for one of these rooms: Java's `AllocateMessageQueueByMachineRoom`.
    MachineRooms(Vec<String>),
    /// These queues, whoever else is there. Retry queues are shared as by `Average`.
    Fixed(Vec<MessageQueue>),
}

impl Allocation {
    /// `queues` are sorted. A member that is not listed takes nothing.
    pub(super) fn share(
        &self,
        queues: &[MessageQueue],
        mut members: Vec<String>,
        own_id: &str,
    ) -> Vec<MessageQueue> {
        members.sort_by(|a, b| a.encode_utf16().cmp(b.encode_utf16()));
        let Some(own) = members.iter().position(|id| id == own_id) else {
            return Vec::new();
        };
        let is_eligible = |queue: &&MessageQueue| match self {
            Self::MachineRooms(rooms) => queue
                .broker_name
                .split_once('@')
                .is_some_and(|(room, _)| rooms.iter().any(|it| it == room)),
            _ => true,
        };
        let queues: Vec<_> = queues.iter().filter(is_eligible).collect();
        let (each, rest) = (queues.len() / members.len(), queues.len() % members.len());
        let is_own = |(at, queue): &(usize, &MessageQueue)| match self {
            Self::Circle => at % members.len() == own,
            Self::MachineRooms(_) => {
                (own * each..(own + 1) * each).contains(at) || *at == each * members.len() + own
            }
            Self::Fixed(fixed)
                if !queue
                    .topic
                    .starts_with(retrorocket_message::names::RETRY_PREFIX) =>
            {
                fixed.contains(queue)
            }
            _ => (own * each + own.min(rest)..(own + 1) * each + (own + 1).min(rest)).contains(at),
        };
        queues
            .into_iter()
            .enumerate()
            .filter(is_own)
            .map(|(_, queue)| queue.clone())
            .collect()
    }
}

#[test]
fn shares_are_javas() {
    let shares = |allocation: &Allocation, count| {
        let queues: Vec<_> = (0..count)
            .map(|id| MessageQueue::new("T", "east@a", id))
            .collect();
        let members = || ["h@9", "h@10", "h@8"].map(String::from).into();
        let ids = |own| {
            allocation
                .share(&queues, members(), own)
                .iter()
                .map(|queue| queue.queue_id.to_string())
                .collect::<String>()
        };
        ["h@10", "h@8", "h@9", "stranger"].map(ids).join(",")
    };
    let rooms = Allocation::MachineRooms(vec!["east".into()]);
    for (allocation, of_eight) in [
        (Allocation::Average, "012,345,67,"),
        (Allocation::Circle, "036,147,25,"),
        (rooms, "016,237,45,"),
    ] {
        assert_eq!(
            (
                shares(&allocation, 8).as_str(),
                shares(&allocation, 2).as_str()
            ),
            (of_eight, "0,1,,")
        );
    }
    assert_eq!(
        shares(&Allocation::MachineRooms(vec!["west".into()]), 8),
        ",,,"
    );
}
