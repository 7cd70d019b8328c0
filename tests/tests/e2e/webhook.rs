//! Something for a webhook to call.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

/// Gives its port, and the notices that it has taken. It refuses the first about the pipeline `shop`.
pub fn receiver() -> (u16, Arc<Mutex<Vec<Value>>>) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (port, notices) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<Value>>>::default());
    let (kept, mut has_refused) = (notices.clone(), false);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> =
                reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
            let notice: Value = serde_json::from_reader(reader.take(length)).unwrap();
            let is_refused = notice["pipeline"] == "shop" && !std::mem::replace(&mut has_refused, true);
            kept.lock().unwrap().extend((!is_refused).then_some(notice));
            let status = if is_refused { 500 } else { 204 };
            write!(&stream, "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: 0\r\n\r\n").unwrap();
        }
    });
    (port, notices)
}
