//! Files that were cut short, changed or written by a later release.

use bytes::Bytes;
use vitric_file::Weights;
use vitric_ir::ErrorKind;

use crate::{VERSION_1, read};

fn refusal(bytes: Vec<u8>) -> String {
    let error = read(bytes).err().expect("it was accepted");
    assert_eq!(error.kind(), ErrorKind::File, "{error}");
    error.to_string()
}

fn flipped(position: usize) -> Vec<u8> {
    let mut bytes = VERSION_1.to_vec();
    bytes[position] ^= 1 << (position % 8);
    bytes
}

/// Where a section starts.
fn start(number: usize) -> usize {
    u64::from_le_bytes(VERSION_1[32 * number + 48..][..8].try_into().unwrap()) as usize
}

#[test]
fn a_change_to_any_byte_is_noticed() {
    (0..VERSION_1.len()).for_each(|position| drop(refusal(flipped(position))));
    assert!(refusal(flipped(start(1))).ends_with("damaged: the checksum of its section `graph` is wrong"));
}

#[test]
fn a_file_of_any_other_length_is_refused() {
    for length in 0..VERSION_1.len() {
        assert!(refusal(VERSION_1[..length].to_vec()).contains("truncated"), "{length}");
    }
    assert!(refusal([VERSION_1, &[0]].concat()).ends_with("1 bytes follow its end"));
}

#[test]
fn only_the_weights_can_go_unverified() {
    let trusting = |section: usize| vitric_file::read(&Bytes::from(flipped(start(section))), Weights::Trusted).is_ok();
    assert_eq!([0, 1, 2, 3, 6].map(trusting), [false, false, true, false, true]);
}

#[test]
fn a_newer_file_names_its_release() {
    let mut bytes = VERSION_1.to_vec();
    bytes[8] = 99;
    bytes[16..21].copy_from_slice(b"7.2.0");
    assert!(refusal(bytes).contains("has version 99 of the format, and was written by vitric 7.2.0"));
}
