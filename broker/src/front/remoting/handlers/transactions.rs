//! Deciding and listing transactions.

use retrorocket_core::delivery::{Claim, DecideError, Decision};
use retrorocket_message::flags::TransactionState;
use retrorocket_message::{LogOffset, QueueOffset};
use retrorocket_remoting::bodies::{OpenTransaction, OpenTransactions};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::{DecideTransaction, EndTransaction, ListOpenTransactions};
use retrorocket_service::accounts::Demand;
use retrorocket_service::tasks::blocking;
use retrorocket_store::AppendError;

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

const COMMIT: i32 = TransactionState::Committed as i32;
const ROLL_BACK: i32 = TransactionState::RolledBack as i32;

/// This runs inline, so that of two decisions that are sent in order the first does win.
pub(crate) fn end(call: &Call, request: EndTransaction) -> Result<(), Refused> {
    let decision = match request.decision {
        COMMIT => Decision::Commit,
        ROLL_BACK => Decision::RollBack,
        // The producer does not know yet, and will be asked again.
        _ => return Ok(()),
    };
    let log_offset = LogOffset::from_wire(request.log_offset).ok_or(DecideError::NotPrepared)?;
    if call.signed.is_some() {
        require_right_to_decide(call, log_offset)?;
    }
    let claim = Claim {
        producer_group: &request.producer_group,
        topic: None,
        queue_offset: QueueOffset::from_wire(request.queue_offset),
        transaction_id: request.transaction_id.as_deref(),
    };
    Ok(call
        .core
        .transactions
        .decide_for_producer(call.term(), log_offset, decision, claim)?)
}

fn require_right_to_decide(call: &Call, log_offset: LogOffset) -> Result<(), Refused> {
    let judge = || {
        call.judge_by_record(log_offset, |record, demand| {
            demand(Demand::Publish(&record.topic_name()));
        })
    };
    let is_in_memory = log_offset >= call.core.store.log().cached_from();
    let is_there = if is_in_memory {
        judge()
    } else {
        blocking(judge)
    };
    if !is_there? {
        return Err(DecideError::NotPrepared.into());
    }
    Ok(())
}

pub(crate) fn decide(call: &Call, request: DecideTransaction) -> Result<(), Refused> {
    let log_offset = LogOffset::from_wire(request.log_offset).ok_or(DecideError::NotPrepared)?;
    let decision = if request.commit {
        Decision::Commit
    } else {
        Decision::RollBack
    };
    let transactions = &call.core.transactions;
    transactions.decide_for_operator(call.term(), log_offset, decision)?;
    let outcome = if request.commit {
        "committed"
    } else {
        "rolled back"
    };
    call.audit(
        format_args!("transaction at log offset {log_offset}"),
        "open",
        outcome,
    );
    Ok(())
}

pub(crate) fn list_open(
    call: &Call,
    request: ListOpenTransactions,
) -> Result<OpenTransactions, Refused> {
    if request.inherited {
        call.core.transactions.search_inherited()?;
    }
    let mut transactions = Vec::new();
    for open in call.core.transactions.list_open()? {
        transactions.push(OpenTransaction {
            message_id: open.id.to_string(),
            topic: open.topic,
            producer_group: open.producer_group,
            keys: open.keys,
            store_time: open.store_time.get(),
        });
    }
    let total = call.core.store.transactions().open_count() as u64;
    Ok(OpenTransactions {
        total,
        transactions,
    })
}

impl From<DecideError> for Refused {
    fn from(error: DecideError) -> Self {
        match error {
            DecideError::NotPrepared => Self::system("find prepared transaction message failed"),
            DecideError::OtherGroup => Self::system("the producer group wrong"),
            DecideError::OtherQueueOffset => {
                Self::system("the transaction state table offset wrong")
            }
            DecideError::Lost | DecideError::Io(_) | DecideError::Append(AppendError::Decided) => {
                Self::system(error)
            }
            DecideError::Append(_) => Self::unavailable(code::SERVICE_NOT_AVAILABLE, error),
            DecideError::Illegal(error) => error.into(),
        }
    }
}
