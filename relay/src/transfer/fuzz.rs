//! The fuzz entry for shipments and receipts.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Receipt, Shipment, decode, encode};

/// Returns whether `input` is a shipment or a receipt.
pub fn messages(input: &[u8]) -> bool {
    reads_back::<Shipment>(input) | reads_back::<Receipt>(input)
}

fn reads_back<Message: Debug + PartialEq + Serialize + DeserializeOwned>(input: &[u8]) -> bool {
    let check = |message| assert_eq!(decode::<Message>(&encode(&message), "message").unwrap(), message);
    decode(input, "message").map(check).is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_data::{any_point, damaged};
    use crate::transfer::Ticket;

    fn written() -> impl Strategy<Value = Vec<u8>> {
        (any::<u64>(), any_point(), any_point(), 0..5).prop_map(|(number, from, to, kind)| {
            let ticket = Ticket(number);
            Vec::from(match kind {
                0 => encode(&Shipment::Open { ticket, term: number >> 20 }),
                1 => encode(&Shipment::Record { tickets: vec![ticket; number as usize % 4], from, to }),
                2 => encode(&Receipt::Ready(ticket, from)),
                3 => encode(&Receipt::Received(ticket, to)),
                _ => encode(&Receipt::Bumped(ticket)),
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn a_message_reads_back_and_a_damaged_one_does_no_harm(whole in written(), broken in damaged(written())) {
            prop_assert!(messages(&whole));
            messages(&broken);
        }
    }
}
