//! Setting types that only a broker has.

use retrorocket_service::choices;
use retrorocket_service::settings::SettingValue;

choices! {
    Role { AsyncMaster = "ASYNC_MASTER", SyncMaster = "SYNC_MASTER", Slave = "SLAVE" }
    FlushType { Async = "ASYNC_FLUSH", Sync = "SYNC_FLUSH" }
}

#[derive(Clone, Debug)]
pub struct DelayLevels {
    pub(crate) millis: Vec<i64>,
    text: String,
}

impl SettingValue for DelayLevels {
    fn parse(text: &str) -> Result<Self, String> {
        let level = |word: &str| {
            let units = [
                ('s', 1000),
                ('m', 60_000),
                ('h', 3_600_000),
                ('d', 86_400_000),
            ];
            units.iter().find_map(|(unit, millis)| {
                Some(i64::from(word.strip_suffix(*unit)?.parse::<u32>().ok()?) * millis)
            })
        };
        let millis = text
            .split_whitespace()
            .map(level)
            .collect::<Option<Vec<_>>>()
            .filter(|levels| !levels.is_empty());
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self {
            millis: millis.ok_or("a list of delays like 1s 5m 2h 1d")?,
            text,
        })
    }

    fn show(&self) -> String {
        self.text.clone()
    }
}

#[derive(Clone, Debug)]
pub struct Hours(pub(crate) Vec<i8>);

impl SettingValue for Hours {
    fn parse(text: &str) -> Result<Self, String> {
        let hour = |word: &str| word.parse().ok().filter(|hour| (0..=24).contains(hour));
        let hours = text
            .split(';')
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .map(hour);
        hours
            .collect::<Option<_>>()
            .map(Self)
            .ok_or_else(|| "a list of hours like 04;16".into())
    }

    fn show(&self) -> String {
        self.0
            .iter()
            .map(|hour| format!("{hour:02}"))
            .collect::<Vec<_>>()
            .join(";")
    }
}
