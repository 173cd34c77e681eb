//! Rules that a replica can be made to break, to show that the checker notices their absence.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sabotage {
    None,
    /// A replica that has learned of a new epoch goes on acknowledging to the old master.
    SkipFencing,
    /// A master uses the in-sync set that it proposes before the controller has committed it, and
    /// so stops waiting for a member that may still be elected.
    AdoptUncommittedSet,
    /// A replica that has crashed reports that it is clean.
    HideCrash,
    /// A follower keeps the part of its log that the new master does not share.
    SkipTruncation,
    /// A master grants a lock before its followers know of the lock.
    GrantUnreplicatedLock,
}

impl Sabotage {
    /// These are all the variants that break a rule.
    pub(crate) const ALL: [Self; 5] = [
        Self::SkipFencing,
        Self::AdoptUncommittedSet,
        Self::HideCrash,
        Self::SkipTruncation,
        Self::GrantUnreplicatedLock,
    ];
}
