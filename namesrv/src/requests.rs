//! Every request that a name server serves, in one row each. Its codes and fields are declared in
//! `retrorocket_remoting::requests`.

use std::collections::HashMap;
use std::sync::LazyLock;

use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::{Decode, Request, name_of};
use retrorocket_service::access::Needs::{self, Administer, LookUp, Replicate};

use crate::guard::Rule::{self, Admin, Broker, Lookup, ProvedAdmin, Server};
use crate::handlers::{self, Call};

#[rustfmt::skip]
fn rows() -> Vec<Row> {
    vec![
        //    request                         allow list  account      handler
        row::<GetRoute>                      (LookUp,     Lookup,      handlers::route),
        row::<GetKv>                         (LookUp,     Lookup,      handlers::get_value),

        row::<RegisterBroker>                (Replicate,  Broker,      handlers::register),
        row::<KeepAlive>                     (Replicate,  Broker,      handlers::keep_alive),
        row::<UnregisterBroker>              (Replicate,  Broker,      handlers::unregister),
        for_controller::<ReportReplica>      (Replicate,  Server),
        for_controller::<CallRaft>           (Replicate,  Server),
        for_controller::<CommandControllers> (Administer, ProvedAdmin),

        row::<GetClusterInfo>                (Administer, Lookup,      handlers::cluster_info),
        row::<ForgetServers>                 (Administer, ProvedAdmin, handlers::forget_servers),
        row::<ListTopics>                    (Administer, Lookup,      handlers::topics),
        row::<ListClusterTopics>             (Administer, Lookup,      handlers::cluster_topics),
        row::<ListClusterAndBrokerNames>     (Administer, Lookup,      handlers::cluster_and_broker_names),
        row::<ListUnitTopics>                (Administer, Lookup,      handlers::unit_topics),
        row::<ListUnitSubscribedTopics>      (Administer, Lookup,      handlers::unit_subscribed_topics),
        row::<ListUnitSubscribedPlainTopics> (Administer, Lookup,      handlers::unit_subscribed_plain_topics),
        row::<DeleteRoute>                   (Administer, ProvedAdmin, handlers::delete_route),
        row::<WipeWritePermission>           (Administer, ProvedAdmin, handlers::wipe_write_permission),
        row::<AddWritePermission>            (Administer, ProvedAdmin, handlers::add_write_permission),
        row::<GetNameServerSettings>         (Administer, Admin,       handlers::settings),
        row::<UpdateNameServerSettings>      (Administer, ProvedAdmin, handlers::refuse_settings),
        row::<GetRefusals>                   (Administer, Admin,       handlers::refusals),

        row::<ListKv>                        (Administer, Admin,       handlers::list_namespace),
        row::<FindKvByValue>                 (Administer, Admin,       handlers::find_keys),
        row::<PutKv>                         (Administer, ProvedAdmin, handlers::put_value),
        row::<DeleteKv>                      (Administer, ProvedAdmin, handlers::delete_key),
        row::<DeleteKvByValue>               (Administer, ProvedAdmin, handlers::delete_value),
    ]
}

pub(crate) struct Row {
    codes: &'static [i32],
    pub(crate) name: &'static str,
    pub(crate) needs: Needs,
    pub(crate) rule: Rule,
    pub(crate) runs: Runs,
}

/// Decodes a request, runs its handler and writes the answer.
type Serve = dyn Fn(&Call<'_>, &Frame<'_>, &mut Vec<u8>) + Send + Sync;

pub(crate) enum Runs {
    Inline(Box<Serve>),
    InController,
}

type Handler<R> = fn(&Call<'_>, R) -> Result<<R as Request>::Reply, Refusal>;

fn row<R: Request + for<'a> Decode<'a> + 'static>(
    needs: Needs,
    rule: Rule,
    handler: Handler<R>,
) -> Row {
    let serve = move |call: &Call<'_>, frame: &Frame<'_>, out: &mut Vec<u8>| {
        let reply = R::decode(frame).and_then(|request| handler(call, request));
        frame.reply_to().answer(out, reply);
    };
    Row {
        codes: R::CODES,
        name: name_of::<R>(),
        needs,
        rule,
        runs: Runs::Inline(Box::new(serve)),
    }
}

fn for_controller<R: Request>(needs: Needs, rule: Rule) -> Row {
    Row {
        codes: R::CODES,
        name: name_of::<R>(),
        needs,
        rule,
        runs: Runs::InController,
    }
}

pub(crate) fn find(request_code: i32) -> Option<&'static Row> {
    static ROWS: LazyLock<Vec<Row>> = LazyLock::new(rows);
    static BY_CODE: LazyLock<HashMap<i32, &Row>> = LazyLock::new(|| {
        let mut by_code = HashMap::new();
        for row in ROWS.iter() {
            for &code in row.codes {
                assert!(
                    by_code.insert(code, row).is_none(),
                    "request {code} has two rows"
                );
            }
        }
        by_code
    });
    BY_CODE.get(&request_code).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_prove_their_account_for_just_the_requests_that_need_it() {
        for row in rows() {
            let is_proved = changes_name_server(row.codes[0]);
            assert_eq!(is_proved, row.rule == ProvedAdmin, "{}", row.name);
        }
    }
}
