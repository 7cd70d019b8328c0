//! Whole links over in-memory pipes, on virtual time.

use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncWriteExt, duplex};
use tokio::time::{sleep, timeout};

use super::protocol::WINDOW_BYTES;
use super::*;
use crate::test_data::noise;

const HOUR: Duration = Duration::from_secs(3600);

fn network_pair() -> (Link, Link) {
    let (near, far) = duplex(10_000);
    (Link::over(near, Arc::default()), Link::over(far, Arc::default()))
}

#[tokio::test(start_paused = true)]
async fn a_stalled_lane_blocks_no_other_and_a_cancelled_send_is_completed() {
    for (near, far) in [network_pair(), Link::local_pair()] {
        let bulk = noise(2 * WINDOW_BYTES, 0);
        let (mut bulk_sender, _) = near.lane(1);
        assert!(timeout(HOUR, bulk_sender.send(bulk.clone())).await.is_err(), "nobody is reading");

        near.lane(255).0.send("urgent".into()).await.unwrap();
        assert_eq!(far.lane(255).1.recv().await.unwrap(), "urgent");

        let (_, mut bulk_receiver) = far.lane(1);
        assert!(timeout(HOUR, bulk_receiver.recv()).await.is_err(), "the rest was not sent");
        let (sent, received) = tokio::join!(bulk_sender.send("next".into()), bulk_receiver.recv());
        sent.unwrap();
        assert!(received.unwrap() == bulk);
        assert_eq!(bulk_receiver.recv().await.unwrap(), "next");
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_a_link_delivers_what_was_sent_and_then_fails_both_ends() {
    for (near, far) in [network_pair(), Link::local_pair()] {
        let ((mut sender, mut near_receiver), (mut far_sender, mut receiver)) = (near.lane(0), far.lane(0));
        let messages = [noise(200_000, 0), Bytes::new(), "last".into()];
        for message in &messages {
            sender.send(message.clone()).await.unwrap();
        }
        drop(near);
        assert!(matches!(near_receiver.recv().await, Err(LinkError::Closed)));
        assert!(matches!(sender.send("late".into()).await, Err(LinkError::Closed)));

        sleep(HOUR).await;
        for message in messages {
            assert!(receiver.recv().await.unwrap() == message);
        }
        assert!(matches!(receiver.recv().await, Err(LinkError::Closed)));
        assert!(matches!(far_sender.send("late".into()).await, Err(LinkError::Closed)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_peer_fails_a_waiting_sender_and_receiver() {
    let (near, _silent) = duplex(10_000);
    let link = Link::over(near, Arc::default());
    let (mut sender, mut receiver) = link.lane(0);
    let both = async { tokio::join!(sender.send(noise(2 * WINDOW_BYTES, 0)), receiver.recv()) };
    let outcome = timeout(SILENCE_LIMIT + Duration::from_secs(1), both).await;
    assert!(matches!(outcome, Ok((Err(LinkError::Silent), Err(LinkError::Silent)))));
}

#[tokio::test(start_paused = true)]
async fn part_of_a_frame_counts_as_life() {
    let (near, mut slow) = duplex(10_000);
    let link = Link::over(near, Arc::default());
    for byte in [2, 0, 4, 0, 0, 0, 0, 0] {
        sleep(SILENCE_LIMIT / 2).await;
        slow.write_u8(byte).await.unwrap();
    }
    assert_eq!(link.lane(0).1.recv().await.unwrap(), "");
}

#[tokio::test(start_paused = true)]
async fn bad_data_on_one_lane_fails_the_link() {
    let (near, mut peer) = duplex(10_000);
    let link = Link::over(near, Arc::default());
    let (piece_without_a_start, empty_message) = ([3, 0, 0, 0].as_slice(), [2, 0, 4, 0, 0, 0, 0, 0].as_slice());
    peer.write_all(&[piece_without_a_start, empty_message].concat()).await.unwrap();
    let (_, mut receiver) = link.lane(0);
    for _ in 0..2 {
        assert!(matches!(receiver.recv().await, Err(LinkError::Protocol(_))));
    }
    assert!(matches!(link.lane(1).1.recv().await, Err(LinkError::Protocol(_))));
}

#[tokio::test]
async fn an_oversized_message_is_refused_and_the_lane_goes_on() {
    let (near, far) = Link::local_pair();
    let (mut sender, _) = near.lane(0);
    assert!(matches!(sender.send(vec![0; MAX_MESSAGE_BYTES + 1].into()).await, Err(LinkError::TooLarge { .. })));
    sender.send("small".into()).await.unwrap();
    assert_eq!(far.lane(0).1.recv().await.unwrap(), "small");
}
