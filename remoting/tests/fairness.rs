//! Connections share a worker.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Context;
use std::time::{Duration, Instant};

use retrorocket_remoting::frame::{self, Frame};
use retrorocket_remoting::net::{self, Handler, Limits, Replies, Server};
use retrorocket_remoting::requests::GetRoute;

const HEAVY: i32 = 1;
const LIGHT: i32 = 2;

fn ask(mut stream: &TcpStream, kind: i32) {
    let mut request = Vec::new();
    frame::write_request(&mut request, kind, false, &GetRoute { topic: "T".into() });
    stream.write_all(&request).unwrap();
}

/// The third heavy request brings on a light one from the other client, which is answered with the count of heavy ones.
struct Work {
    heavy_count: Arc<AtomicUsize>,
    light_client: Arc<TcpStream>,
}

impl Handler for Work {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        if frame.opaque == LIGHT {
            return out.extend(self.heavy_count.load(SeqCst).to_be_bytes());
        }
        if self.heavy_count.fetch_add(1, SeqCst) == 2 {
            ask(&self.light_client, LIGHT);
        }
        out.resize(256 << 10, 0);
    }
}

#[test]
fn a_connection_with_a_backlog_of_large_replies_gives_way_to_another() {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let _inside = runtime.enter();
    let listener = net::bind(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
    let [light, heavy] =
        [(); 2].map(|()| Arc::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap()));
    (0..40).for_each(|_| ask(&heavy, HEAVY));
    let (heavy_count, light_client) = (Arc::<AtomicUsize>::default(), light.clone());
    let server = Server::new(Limits {
        connections: 2,
        files: 0,
        idle: Duration::ZERO,
    });
    server.listen(listener, move |_| {
        Some(Work {
            heavy_count: heavy_count.clone(),
            light_client: light_client.clone(),
        })
    });
    let drain = std::thread::spawn(move || {
        (&*heavy)
            .read_exact(&mut vec![0; 40 * (256 << 10)])
            .unwrap()
    });

    light
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    let mut answer = [0; size_of::<usize>()];
    (&*light).read_exact(&mut answer).unwrap();
    assert!(
        usize::from_be_bytes(answer) <= 5,
        "it waited until {answer:?}"
    );
    drain.join().unwrap();
}

/// Has replies to give, which it can only give a room's worth at a time, and takes no requests until they are gone.
struct Backlog(usize);

impl Handler for Backlog {
    fn request(&mut self, _: &Frame<'_>, _: &mut Replies) {}

    fn poll(&mut self, _: &mut Context<'_>, out: &mut Replies) {
        if self.0 > 0 && out.has_room() {
            self.0 -= 1;
            out.resize(256 << 10, 0);
        }
    }

    fn is_saturated(&self) -> bool {
        self.0 > 0
    }
}

#[test]
fn a_saturated_handler_is_polled_again_when_its_replies_have_left() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let listener = net::bind(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    // Without a wake-up, each reply would wait a second for the connection's tick.
    Server::new(Limits {
        connections: 1,
        files: 0,
        idle: Duration::ZERO,
    })
    .listen(listener, |_| Some(Backlog(400)));
    let deadline = Instant::now() + Duration::from_secs(120);
    for _ in 0..400 {
        client.read_exact(&mut vec![0; 256 << 10]).unwrap();
        assert!(Instant::now() < deadline, "waited in vain");
    }
}
