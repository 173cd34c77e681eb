//! The queue of a FIFO message. Each SDK hashes a message group in its own way, so the broker chooses.
//!
//! A change to this choice would move message groups at an upgrade, and so break their order.

use md5::{Digest, Md5};
use retrorocket_message::QueueId;

use super::directory::BrokerQueues;

/// The broker with the highest hash wins, so one that comes or goes moves only its own groups. A broker
/// without a master still counts, or its groups would move whenever it is down.
pub(super) fn queue_of<'a>(
    message_group: &str,
    route: &'a [BrokerQueues],
) -> Option<(&'a str, QueueId)> {
    let hash_with = |broker: &BrokerQueues| {
        let digest = Md5::new()
            .chain_update(&broker.name)
            .chain_update([0])
            .chain_update(message_group);
        u128::from_be_bytes(digest.finalize().into())
    };
    let writable = route.iter().filter(|broker| broker.writable > 0);
    let broker = writable.max_by_key(|broker| hash_with(broker))?;
    let queue_id = hash_with(broker) % broker.writable as u128;
    Some((&broker.name, QueueId::new(queue_id as u32)))
}

#[cfg(test)]
mod tests {
    use retrorocket_message::flags::Permission;

    use super::*;

    fn route() -> [BrokerQueues; 3] {
        ["a", "b", "c"].map(|name| BrokerQueues::new(name.into(), Permission::READ_WRITE, 8, 8))
    }

    #[test]
    fn the_choice_is_the_same_in_every_release() {
        assert_eq!(queue_of("order-1", &route()), Some(("b", QueueId::new(2))));
    }

    #[test]
    fn the_loss_of_a_broker_moves_no_group_of_another() {
        let route = route();
        for group in (0..100).map(|number| number.to_string()) {
            let before = queue_of(&group, &route).unwrap();
            assert!(before.0 == "c" || queue_of(&group, &route[..2]) == Some(before));
        }
    }
}
