//! Keeping out a master without failover that returns after its slave was promoted.
//!
//! A promotion is remembered while its server is away, or the former master would take the route
//! back during a mere restart.

use std::collections::HashMap;

use retrorocket_remoting::bodies::MASTER_ID;
use retrorocket_remoting::requests::RegisterBroker;

const MAX_PROMOTIONS: usize = 4096;

struct Promotion {
    address: String,
    time: i64,
}

/// The latest promotion of each broker name.
#[derive(Default)]
pub(crate) struct Promotions(HashMap<String, Promotion>);

impl Promotions {
    /// Returns the address of the server that has replaced the one which registers, if one has.
    pub(crate) fn admit(&mut self, request: &RegisterBroker) -> Result<(), String> {
        if request.broker_id != MASTER_ID {
            self.forget(&request.broker_name, &request.address);
            return Ok(());
        }
        if let Some(latest) = self.0.get(&request.broker_name)
            && request.epoch.is_none()
            && latest.address != request.address
            && request.promoted_at < Some(latest.time)
        {
            return Err(latest.address.clone());
        }
        self.0.remove(&request.broker_name);
        if let Some(time) = request.promoted_at
            && self.0.len() < MAX_PROMOTIONS
        {
            let address = request.address.clone();
            self.0
                .insert(request.broker_name.clone(), Promotion { address, time });
        }
        Ok(())
    }

    /// Forgets a broker's promotion, if it was that of the server at `address`.
    pub(crate) fn forget(&mut self, broker_name: &str, address: &str) {
        if let Some(latest) = self.0.get(broker_name)
            && latest.address == address
        {
            self.0.remove(broker_name);
        }
    }
}
