//! Every request that a name server serves, in one row each. Its codes and fields are declared in
//! `retrorocket_remoting::requests`.

use std::collections::HashMap;
use std::sync::LazyLock;

use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::{Decode, Request};
use retrorocket_service::access::Needs::{self, Administer, LookUp, Replicate};

use crate::handlers::{self, Call};

#[rustfmt::skip]
fn rows() -> Vec<Row> {
    vec![
        row::<GetRoute>                      (LookUp,     handlers::route),
        row::<GetKv>                         (LookUp,     handlers::get_value),

        row::<RegisterBroker>                (Replicate,  handlers::register),
        row::<KeepAlive>                     (Replicate,  handlers::keep_alive),
        row::<UnregisterBroker>              (Replicate,  handlers::unregister),
        for_controller::<ReportReplica>      (Replicate),
        for_controller::<CallRaft>           (Replicate),
        for_controller::<CommandControllers> (Administer),

        row::<GetClusterInfo>                (Administer, handlers::cluster_info),
        row::<ForgetServers>                 (Administer, handlers::forget_servers),
        row::<ListTopics>                    (Administer, handlers::topics),
        row::<ListClusterTopics>             (Administer, handlers::cluster_topics),
        row::<ListClusterAndBrokerNames>     (Administer, handlers::cluster_and_broker_names),
        row::<ListUnitTopics>                (Administer, handlers::unit_topics),
        row::<ListUnitSubscribedTopics>      (Administer, handlers::unit_subscribed_topics),
        row::<ListUnitSubscribedPlainTopics> (Administer, handlers::unit_subscribed_plain_topics),
        row::<DeleteRoute>                   (Administer, handlers::delete_route),
        row::<WipeWritePermission>           (Administer, handlers::wipe_write_permission),
        row::<AddWritePermission>            (Administer, handlers::add_write_permission),
        row::<GetNameServerSettings>         (Administer, handlers::settings),
        row::<UpdateNameServerSettings>      (Administer, handlers::refuse_settings),

        row::<ListKv>                        (Administer, handlers::list_namespace),
        row::<FindKvByValue>                 (Administer, handlers::find_keys),
        row::<PutKv>                         (Administer, handlers::put_value),
        row::<DeleteKv>                      (Administer, handlers::delete_key),
        row::<DeleteKvByValue>               (Administer, handlers::delete_value),
    ]
}

pub(crate) struct Row {
    codes: &'static [i32],
    pub(crate) needs: Needs,
    pub(crate) runs: Runs,
}

/// Decodes a request, runs its handler and writes the answer.
type Serve = dyn Fn(&Call<'_>, &Frame<'_>, &mut Vec<u8>) + Send + Sync;

pub(crate) enum Runs {
    Inline(Box<Serve>),
    InController,
}

type Handler<R> = fn(&Call<'_>, R) -> Result<<R as Request>::Reply, Refusal>;

fn row<R: Request + for<'a> Decode<'a> + 'static>(needs: Needs, handler: Handler<R>) -> Row {
    let serve = move |call: &Call<'_>, frame: &Frame<'_>, out: &mut Vec<u8>| {
        let reply = R::decode(frame).and_then(|request| handler(call, request));
        frame.reply_to().answer(out, reply);
    };
    Row {
        codes: R::CODES,
        needs,
        runs: Runs::Inline(Box::new(serve)),
    }
}

fn for_controller<R: Request>(needs: Needs) -> Row {
    Row {
        codes: R::CODES,
        needs,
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
