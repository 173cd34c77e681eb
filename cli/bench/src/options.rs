//! The flags of `retrorocket bench`.

use std::time::Duration;

use retrorocket_remoting::net::Network;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Workload {
    /// Send as fast as answers allow, then check that all that was acknowledged is there
    Send,
    /// Read what the topics hold, 32 messages a request, over and over, checking each
    Pull,
    /// Send at a fixed rate to a waiting consumer, timing from when each send was due
    Latency,
    /// Ask a name server for routes, after registering the topics under a made-up broker
    Routes,
    /// Serve as a broker that answers sends without storing them
    Floor,
}

#[derive(clap::Args)]
pub struct Options {
    pub(crate) workload: Workload,
    /// The server, as host:port
    #[arg(short = 'b', long, default_value = "127.0.0.1:10911")]
    pub(crate) address: String,
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) connections: u32,
    /// Requests in flight on each connection
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub(crate) in_flight: u32,
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u32).range(16..=4 << 20))]
    pub(crate) body_bytes: u32,
    /// Topics are named by this and a number. They are created, and left behind
    #[arg(long, default_value = "Bench")]
    pub(crate) topic_prefix: String,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) topics: u32,
    /// Queues of each topic
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) queues: u32,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub(crate) seconds: u64,
    /// Stop sending after this many messages, if that comes first
    #[arg(long)]
    pub(crate) messages: Option<u64>,
    /// Messages a second, for `latency`
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) rate: u32,
    /// `send` gives each message one of this many tags, and `pull` takes only the first of them
    #[arg(long, hide = true, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=26))]
    pub(crate) tags: u8,
    /// `pull` asks for that tag in SQL92
    #[arg(long, hide = true)]
    pub(crate) sql: bool,
    /// `send` times each message at random between these two times, in Unix milliseconds
    #[arg(long, hide = true, num_args = 2)]
    pub(crate) due_between: Vec<i64>,
    /// `pull` ends when it has read everything
    #[arg(long, hide = true)]
    pub(crate) once: bool,
    /// Do not read back what was sent, as against the floor
    #[arg(long)]
    pub(crate) no_check: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[arg(skip)]
    pub(crate) network: Network,
}

impl Options {
    pub(crate) fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }

    pub(crate) fn topic_names(&self) -> impl Iterator<Item = String> {
        (0..self.topics).map(|number| format!("{}{number}", self.topic_prefix))
    }
}
