//! `retrorocket bench`: a light load generator, on one thread, that speaks the Java client's frames.

mod floor;
mod latency;
mod pull;
mod send;
mod wire;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use retrorocket_remoting::net::{Peer, Pool};
use retrorocket_remoting::requests::{GetMaxOffset, PutTopic};
use serde::Serialize;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Workload {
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
pub(crate) struct Bench {
    workload: Workload,
    /// The server, as host:port
    #[arg(short = 'b', long, default_value = "127.0.0.1:10911")]
    address: String,
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    connections: u32,
    /// Requests in flight on each connection
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=4096))]
    in_flight: u32,
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u32).range(16..=4 << 20))]
    body_bytes: u32,
    /// Topics are named by this and a number. They are created, and left behind
    #[arg(long, default_value = "Bench")]
    topic_prefix: String,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    topics: u32,
    /// Queues of each topic
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    queues: u32,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// Stop sending after this many messages, if that comes first
    #[arg(long)]
    messages: Option<u64>,
    /// Messages a second, for `latency`
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// Do not read back what was sent, as against the floor
    #[arg(long)]
    no_check: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    count: u64,
    per_second: f64,
    errors: u64,
    first_error: Option<String>,
    /// Of a request and its answer.
    answer_micros: Option<Percentiles>,
    /// From when a send was due until a consumer had it.
    delivery_micros: Option<Percentiles>,
    #[serde(skip)]
    samples: Vec<u32>,
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p99: f64,
}

impl Percentiles {
    /// Of times in nanoseconds.
    fn of(mut samples: Vec<u32>) -> Option<Self> {
        samples.sort_unstable();
        let at = |percent: usize| {
            samples
                .get(samples.len() * percent / 100)
                .map(|nanos| f64::from(*nanos) / 1000.0)
        };
        Some(Self {
            p50: at(50)?,
            p99: at(99)?,
        })
    }
}

impl Outcome {
    fn fail(&mut self, cause: impl FnOnce() -> String) {
        self.errors += 1;
        self.first_error.get_or_insert_with(cause);
    }

    fn sample(&mut self, took: Duration) {
        if self.samples.len() < 4 << 20 {
            self.samples
                .push(took.as_nanos().try_into().unwrap_or(u32::MAX));
        }
    }

    /// Joins the connections' shares of a run that began at `started`.
    fn sum(shares: Vec<Self>, started: Instant) -> Self {
        let (mut all, took) = (Self::default(), started.elapsed());
        for mut share in shares {
            (all.count, all.errors) = (all.count + share.count, all.errors + share.errors);
            all.first_error = all.first_error.or(share.first_error);
            all.samples.append(&mut share.samples);
        }
        Self {
            per_second: all.count as f64 / took.as_secs_f64(),
            answer_micros: Percentiles::of(std::mem::take(&mut all.samples)),
            ..all
        }
    }
}

/// A topic and a queue id.
type QueueName = (String, i32);

impl Bench {
    pub(crate) fn run(self) -> Result<()> {
        if self.workload == Workload::Floor {
            return floor::serve(&self.address);
        }
        let bar = ProgressBar::new(self.seconds).with_style(ProgressStyle::with_template(
            "{spinner} {elapsed} of {len}s",
        )?);
        bar.enable_steady_tick(Duration::from_millis(500));
        let outcome = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(async {
                let pool = Pool::default();
                let server = pool
                    .peer(&self.address)
                    .await
                    .with_context(|| self.address.clone())?;
                match self.workload {
                    Workload::Send => send::run(&self, &server).await,
                    Workload::Pull => pull::run(&self, &server).await,
                    Workload::Latency => latency::run(&self, &server).await,
                    _ => send::routes(&self, &server).await,
                }
            });
        bar.finish_and_clear();
        let outcome = outcome?;
        if self.json {
            println!("{}", serde_json::to_string(&outcome)?);
        } else {
            println!(
                "{} done, {:.0} a second, {} errors",
                outcome.count, outcome.per_second, outcome.errors
            );
            for (what, times) in [
                ("answer", &outcome.answer_micros),
                ("delivery", &outcome.delivery_micros),
            ] {
                times.iter().for_each(|Percentiles { p50, p99 }| {
                    println!("{what}: p50 {p50:.0} µs, p99 {p99:.0} µs")
                });
            }
        }
        ensure!(
            outcome.errors == 0,
            "{} errors, the first: {}",
            outcome.errors,
            outcome.first_error.unwrap_or_default()
        );
        Ok(())
    }

    fn topic_names(&self) -> impl Iterator<Item = String> {
        (0..self.topics).map(|number| format!("{}{number}", self.topic_prefix))
    }

    /// Consecutive queues belong to different topics, which is the harder case for a broker.
    fn queue_names(&self) -> Vec<QueueName> {
        (0..self.queues as i32)
            .flat_map(|id| self.topic_names().map(move |topic| (topic, id)))
            .collect()
    }

    async fn create_topics(&self, broker: &Peer) -> Result<()> {
        for topic in self.topic_names() {
            let request = PutTopic {
                topic,
                template_topic: Some("TBW102".into()),
                read_queues: self.queues as i32,
                write_queues: self.queues as i32,
                perm: 6,
                filter_type: "SINGLE_TAG".into(),
                sys_flag: Some(0),
                order: Some(false),
            };
            broker
                .call(&request, TIMEOUT)
                .await
                .with_context(|| format!("cannot create {}", request.topic))?;
        }
        Ok(())
    }

    fn deadline(&self) -> Instant {
        Instant::now() + Duration::from_secs(self.seconds)
    }
}

async fn queue_ends(broker: &Peer, queues: &[QueueName]) -> Result<Vec<i64>> {
    let mut ends = Vec::new();
    for chunk in queues.chunks(256) {
        let ask = |(topic, queue_id): &QueueName| {
            broker.exchange(
                &GetMaxOffset {
                    topic: topic.clone(),
                    queue_id: *queue_id,
                },
                TIMEOUT,
            )
        };
        for answer in chunk.iter().map(ask).collect::<Vec<_>>() {
            ends.push(answer.finish().await?.1.offset);
        }
    }
    Ok(ends)
}
