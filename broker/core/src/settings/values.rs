//! The types of settings that only a broker has.

use std::time::Duration;

use retrorocket_service::choices;
use retrorocket_service::settings::SettingValue;

choices! {
    BrokerRole { AsyncMaster = "ASYNC_MASTER", SyncMaster = "SYNC_MASTER", Slave = "SLAVE" }
    ConsumeMode { Pull = "PULL", Pop = "POP" }
    FlushType { Async = "ASYNC_FLUSH", Sync = "SYNC_FLUSH" }
}

#[derive(Clone, Debug)]
pub struct DelayLevels {
    pub delays: Vec<Duration>,
    /// The levels as the operator wrote them, which is how they are shown again.
    text: String,
}

fn parse_delay(word: &str) -> Option<Duration> {
    let (count, unit) = word.split_at_checked(word.len() - 1)?;
    let unit_seconds = match unit {
        "s" => 1,
        "m" => 60,
        "h" => 3600,
        "d" => 86_400,
        _ => return None,
    };
    Some(Duration::from_secs(unit_seconds) * count.parse::<u32>().ok()?)
}

impl SettingValue for DelayLevels {
    fn parse(text: &str) -> Result<Self, String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let delays: Option<Vec<Duration>> = words.iter().copied().map(parse_delay).collect();
        match delays {
            Some(delays) if !delays.is_empty() => Ok(Self {
                delays,
                text: words.join(" "),
            }),
            _ => Err("a list of delays like 1s 5m 2h 1d".into()),
        }
    }

    fn show(&self) -> String {
        self.text.clone()
    }
}

/// Hours of the day.
#[derive(Clone, Debug)]
pub struct Hours(pub(crate) Vec<i8>);

impl SettingValue for Hours {
    fn parse(text: &str) -> Result<Self, String> {
        let mut hours = Vec::new();
        for word in text
            .split(';')
            .map(str::trim)
            .filter(|word| !word.is_empty())
        {
            match word.parse() {
                Ok(hour @ 0..=24) => hours.push(hour),
                _ => return Err("a list of hours like 04;16".into()),
            }
        }
        Ok(Self(hours))
    }

    fn show(&self) -> String {
        let hours: Vec<String> = self.0.iter().map(|hour| format!("{hour:02}")).collect();
        hours.join(";")
    }
}
