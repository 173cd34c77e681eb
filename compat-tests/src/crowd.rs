//! A broker's worst hour: many producers of large messages, consumers that stop reading, and peers
//! that trickle huge frames, all beside one neighbour that sends small messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use retrorocket_remoting::frame::Frame;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::codes::response;
use crate::wait::PATIENCE;
use crate::wire::Wire;

const MEDIUM_BYTES: usize = 500_000;
const LARGE_BYTES: usize = 4 << 20;
const SENDS_OF_EACH: usize = 2;
/// These bytes start a frame of almost 16 MiB.
const HUGE_FRAME_START: [u8; 8] = [0, 0xFF, 0, 0, 0, 0, 0, 9];

#[derive(Clone, Copy)]
pub struct Crowd {
    /// Each sends messages of 500 KB.
    pub medium_producers: usize,
    /// Each sends messages of 4 MiB.
    pub large_producers: usize,
    /// Each asks for messages of 4 MiB, and reads nothing.
    pub stalled_consumers: usize,
    pub tricklers: usize,
}

pub struct Served {
    /// How long each of the neighbour's sends took while the producers sent, the quickest first.
    pub neighbours_waits: Vec<Duration>,
    pub producers_time: Duration,
    /// How long a consumer that does read waited for a large message, behind those that do not.
    pub readers_time: Duration,
}

impl Crowd {
    pub const FULL: Self = Self {
        medium_producers: 1000,
        large_producers: 200,
        stalled_consumers: 200,
        tricklers: 20,
    };
    /// The broker needs this.
    pub const SETTINGS: &str = "maxMessageSize=5000000\nmapedFileSizeCommitLog=268435456";

    /// Panics unless every peer that does not stall is served on its first connection.
    pub fn visit(self, address: &str) -> Served {
        let mut wire = Wire::connect(address);
        wire.send("Large", "", &"x".repeat(LARGE_BYTES)).ok();
        wire.send("Small", "", "x").ok();
        let is_over = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            let neighbour = scope.spawn(|| send_small_messages(address, is_over));
            let crowd = scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build();
                runtime
                    .unwrap()
                    .block_on(self.press(address, &mut wire, is_over))
            });
            let served = crowd.join();
            is_over.store(true, SeqCst);
            Served {
                neighbours_waits: neighbour.join().unwrap(),
                ..served.unwrap()
            }
        })
    }

    async fn press(self, address: &str, wire: &mut Wire, is_over: &AtomicBool) -> Served {
        let connect = async || TcpStream::connect(address).await.unwrap();
        let pull = wire.pull_frame("Large", 0, Value::Null);
        let mut stalled = Vec::new();
        for _ in 0..self.stalled_consumers {
            let mut stream = connect().await;
            stream.write_all(&pull.repeat(8)).await.unwrap();
            stalled.push(stream);
        }
        let mut tricklers = JoinSet::new();
        for _ in 0..self.tricklers {
            tricklers.spawn(trickle(connect().await));
        }
        let started = Instant::now();
        let reader = tokio::spawn(exchange(connect().await, pull.into(), 1));
        let mut producers = JoinSet::new();
        for (count, bytes) in [
            (self.medium_producers, MEDIUM_BYTES),
            (self.large_producers, LARGE_BYTES),
        ] {
            let send: Arc<[u8]> = wire.send_frame("Large", "", &vec![7; bytes]).into();
            for _ in 0..count {
                producers.spawn(exchange(connect().await, send.clone(), SENDS_OF_EACH));
            }
        }
        let producers_end = producers
            .join_all()
            .await
            .into_iter()
            .max()
            .unwrap_or(started);
        is_over.store(true, SeqCst);
        Served {
            neighbours_waits: Vec::new(),
            producers_time: producers_end - started,
            readers_time: reader.await.unwrap() - started,
        }
    }
}

fn send_small_messages(address: &str, is_over: &AtomicBool) -> Vec<Duration> {
    let mut wire = Wire::connect(address);
    let mut waits = Vec::new();
    while !is_over.load(SeqCst) {
        let started = Instant::now();
        wire.send("Small", "", "x").ok();
        waits.push(started.elapsed());
        std::thread::sleep(Duration::from_millis(5));
    }
    waits.sort();
    waits
}

/// Makes the same call several times, each of which must succeed. Returns when the last ended.
async fn exchange(mut stream: TcpStream, request: Arc<[u8]>, count: usize) -> Instant {
    for _ in 0..count {
        let call = async {
            stream.write_all(&request).await?;
            let length = stream.read_u32().await?;
            let mut reply = vec![0; size_of::<u32>() + length as usize];
            stream.read_exact(&mut reply[size_of::<u32>()..]).await?;
            std::io::Result::Ok(reply)
        };
        let reply = tokio::time::timeout(PATIENCE, call).await;
        let reply = reply
            .expect("waited in vain")
            .expect("an honest peer was cut off");
        let frame = Frame::parse(&reply).unwrap();
        assert_eq!(frame.code, response::SUCCESS, "{}", frame.remark.to_str());
    }
    Instant::now()
}

/// Begins briskly, and then sends 10 KB a second until the broker hangs up.
async fn trickle(mut stream: TcpStream) -> std::io::Result<()> {
    stream.write_all(&HUGE_FRAME_START).await?;
    stream.write_all(&[0; 32 << 10]).await?;
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        stream.write_all(&[0; 1000]).await?;
    }
}
