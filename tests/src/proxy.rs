//! A loopback TCP proxy that stands in for a slow or unreliable network.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use socket2::SockRef;

/// How much waits in front of a throttled link, as in a router's queue.
const QUEUE_TIME: Duration = Duration::from_millis(20);
/// Or the kernel would grow this buffer to megabytes, and hide the link's speed from the sender.
const RECEIVE_BUFFER_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 64 << 10;
const PIECES_IN_FLIGHT: usize = 4096;

pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared(Mutex<State>);

#[derive(Default)]
struct State {
    cut: bool,
    silent: bool,
    closed: bool,
    /// How many there have been, which numbers them.
    connections: u64,
    /// The connections up to this number have been silenced.
    last_silenced: u64,
    bytes_per_second: Option<u32>,
    one_way_delay: Duration,
    /// For each direction, when it has sent all that it was given.
    free_at: [Option<Instant>; 2],
    forwarded_bytes: u64,
    sockets: Vec<TcpStream>,
}

impl Proxy {
    pub fn to(upstream_port: u16) -> Proxy {
        Proxy::between(0, upstream_port)
    }

    pub fn between(port: u16, upstream_port: u16) -> Proxy {
        Proxy::to_address(port, (Ipv4Addr::LOCALHOST, upstream_port).into())
    }

    pub(crate) fn to_address(port: u16, upstream: SocketAddr) -> Proxy {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).expect("a free loopback port");
        let port = listener.local_addr().expect("a bound address").port();
        let shared = Arc::<Shared>::default();
        let proxy = Proxy { port, shared: shared.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.lock().closed) {
                // On failure the client's socket is dropped, which is how it learns that the upstream is down.
                shared.connect(client, upstream).ok();
            }
        });
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Breaks every connection, and hangs up on new ones until `restore`.
    pub fn cut(&self) {
        let mut state = self.shared.lock();
        state.cut = true;
        for socket in state.sockets.drain(..) {
            socket.shutdown(Shutdown::Both).ok();
        }
    }

    /// Makes every connection, and each new one until `restore`, lose all that is sent for good. Neither end is told,
    /// not even when the other closes.
    pub fn silence(&self) {
        let mut state = self.shared.lock();
        (state.silent, state.last_silenced) = (true, state.connections);
    }

    /// Makes the link whole again, at full speed.
    pub fn restore(&self) {
        let mut state = self.shared.lock();
        (state.cut, state.silent, state.bytes_per_second, state.one_way_delay) = (false, false, None, Duration::ZERO);
    }

    /// Limits each direction, for all connections together.
    pub fn throttle(&self, bytes_per_second: u32) {
        self.shared.lock().bytes_per_second = Some(bytes_per_second);
    }

    pub fn delay(&self, round_trip: Duration) {
        self.shared.lock().one_way_delay = round_trip / 2;
    }

    /// In both directions together.
    pub fn forwarded_bytes(&self) -> u64 {
        self.shared.lock().forwarded_bytes
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.shared.lock().closed = true;
        // Wakes the accepting thread, so that it sees the flag.
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn connect(self: &Arc<Self>, client: TcpStream, upstream: SocketAddr) -> io::Result<()> {
        let mut state = self.lock();
        if state.cut {
            return Ok(());
        }
        if state.silent {
            state.sockets.push(client);
            return Ok(());
        }
        let upstream = TcpStream::connect(upstream)?;
        state.connections += 1;
        let number = state.connections;
        // TCP's own handshake takes a round trip.
        let established_at = Instant::now() + 2 * state.one_way_delay;
        for (direction, (from, to)) in [(&client, &upstream), (&upstream, &client)].into_iter().enumerate() {
            to.set_nodelay(true)?;
            SockRef::from(from).set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
            let (from, mut to, shared) = (from.try_clone()?, to.try_clone()?, self.clone());
            let (wire, arrivals) = mpsc::sync_channel::<(Instant, Vec<u8>)>(PIECES_IN_FLIGHT);
            thread::spawn(move || {
                sleep_until(established_at);
                shared.send(from, direction, &wire).ok();
            });
            let shared = self.clone();
            thread::spawn(move || {
                let is_heard = || shared.lock().last_silenced < number;
                let deliver = |(arrival, bytes): (Instant, Vec<u8>)| {
                    sleep_until(arrival);
                    if is_heard() { to.write_all(&bytes) } else { Ok(()) }
                };
                arrivals.into_iter().try_for_each(deliver).ok();
                if is_heard() {
                    to.shutdown(Shutdown::Both).ok();
                }
            });
        }
        state.sockets.extend([client, upstream]);
        Ok(())
    }

    fn send(
        &self,
        mut from: TcpStream,
        direction: usize,
        wire: &mpsc::SyncSender<(Instant, Vec<u8>)>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let length = from.read(&mut buffer)?;
            let mut state = self.lock();
            state.forwarded_bytes += length as u64;
            let seconds = state.bytes_per_second.map_or(0.0, |rate| length as f64 / f64::from(rate));
            let start = state.free_at[direction].unwrap_or_else(Instant::now).max(Instant::now());
            let sent = *state.free_at[direction].insert(start + Duration::from_secs_f64(seconds));
            let arrival = sent + state.one_way_delay;
            drop(state);
            if length == 0 || wire.send((arrival, buffer[..length].to_vec())).is_err() {
                return Ok(());
            }
            sleep_until(sent - QUEUE_TIME);
        }
    }
}

fn sleep_until(moment: Instant) {
    if let Some(wait) = moment.checked_duration_since(Instant::now()) {
        thread::sleep(wait);
    }
}
