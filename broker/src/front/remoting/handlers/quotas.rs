//! Setting and listing the quotas of topics.

use retrorocket_remoting::bodies::{Quota, QuotaUse, Quotas};
use retrorocket_remoting::requests::{GetQuotas, PutQuota};

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

pub(crate) fn put(call: &Call, request: PutQuota) -> Result<(), Refused> {
    let topic = &request.topic;
    let old = call.core.state.quotas.get(topic);
    let new = Some(request.body).filter(|quota| *quota != Quota::default());
    let topics = &call.core.admin.topics;
    topics.set_quota(topic, new).map_err(Refused::system)?;
    call.audit(format_args!("quota of {topic}"), old, new);
    Ok(())
}

pub(crate) fn list(call: &Call, _: GetQuotas) -> Result<Quotas, Refused> {
    let mut reply = Quotas::default();
    for (topic, limiter) in call.core.state.quotas.limiters().iter() {
        let held_back = limiter.held_back();
        let usage = QuotaUse {
            quota: limiter.quota(),
            paced_sends: held_back.paced,
            refused_sends: held_back.refused,
        };
        reply.quotas.insert(topic.to_string(), usage);
    }
    Ok(reply)
}
