//! TFRecord files of `tf.train.Example`s.
//!
//! A record is its length in 8 bytes, a checksum of those, the message, and a checksum of that.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, SeekFrom, Write},
};

use prost::Message;
use serde_json::Value;

use super::{Sample, Stored};
use crate::error::{Result, ensure, invalid};

const CHECKSUM_BYTES: u64 = 4;

// These are TensorFlow's messages, without the list of floats that no sample has.

#[derive(Message)]
struct Example {
    #[prost(message, required, tag = 1)]
    features: Features,
}

#[derive(Message)]
struct Features {
    #[prost(btree_map = "string, message", tag = 1)]
    feature: BTreeMap<String, Feature>,
}

#[derive(PartialEq, Message)]
struct Feature {
    #[prost(message, optional, tag = 1)]
    bytes_list: Option<BytesList>,
    #[prost(message, optional, tag = 3)]
    int64_list: Option<Int64List>,
}

#[derive(PartialEq, Message)]
struct BytesList {
    #[prost(bytes = "vec", repeated, tag = 1)]
    value: Vec<Vec<u8>>,
}

#[derive(PartialEq, Message)]
struct Int64List {
    #[prost(int64, repeated, tag = 1)]
    value: Vec<i64>,
}

fn bytes(bytes: impl Into<Vec<u8>>) -> Feature {
    Feature { bytes_list: Some(BytesList { value: vec![bytes.into()] }), int64_list: None }
}

fn integers(numbers: &[usize]) -> Feature {
    let value = numbers.iter().map(|&number| number as i64).collect();
    Feature { bytes_list: None, int64_list: Some(Int64List { value }) }
}

/// TFRecord's masked CRC-32C.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
}

pub fn write(out: &mut impl Write, sample: &Sample) -> Result<()> {
    let mut features = vec![
        ("key", bytes(&*sample.key)),
        ("moments", bytes(&*sample.moments)),
        ("shape", integers(&sample.shape)),
    ];
    features.extend(sample.label.map(|label| ("label", integers(&[label]))));
    features.extend(sample.caption.map(|caption| ("caption", bytes(caption))));
    features.extend(sample.about.iter().map(|(name, value)| match value {
        Value::Bool(is) => (&**name, integers(&[usize::from(*is)])),
        Value::String(text) => (&**name, bytes(&**text)),
        other => (&**name, bytes(other.to_string())),
    }));
    let feature = features.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    let message = Example { features: Features { feature } }.encode_to_vec();
    for part in [&(message.len() as u64).to_le_bytes()[..], &message] {
        out.write_all(part)?;
        out.write_all(&checksum(part))?;
    }
    Ok(())
}

/// Reads `length` bytes, and verifies the checksum that follows them.
fn read_checked(shard: &mut impl Read, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut stated = [0; 4];
    shard.take(length).read_to_end(&mut bytes)?;
    let is_sound = shard.read_exact(&mut stated).is_ok() && stated == checksum(&bytes);
    ensure!(is_sound, "a record is cut off or damaged");
    Ok(bytes)
}

fn length(shard: &mut impl Read) -> Result<u64> {
    let bytes = read_checked(shard, 8)?;
    Ok(u64::from_le_bytes(bytes.try_into().expect("its checksum came after 8 bytes")))
}

pub fn offsets(mut shard: File) -> Result<Vec<u64>> {
    let mut offsets = Vec::new();
    let mut at = 0;
    let size = shard.metadata()?.len();
    while at < size {
        offsets.push(at);
        shard.seek(SeekFrom::Start(at))?;
        at = length(&mut shard)?.saturating_add(at + 8 + 2 * CHECKSUM_BYTES);
    }
    Ok(offsets)
}

pub fn read(mut shard: impl Read) -> Result<Stored> {
    let length = length(&mut shard)?;
    let example =
        Example::decode(&*read_checked(&mut shard, length)?).map_err(|why| invalid!("{why}"))?;
    let mut features = example.features.feature;
    let label = features.remove("label").and_then(|it| it.int64_list?.value.pop());
    let moments = features.remove("moments").and_then(|it| it.bytes_list?.value.pop());
    Ok(Stored { bytes: moments.unwrap_or_default(), label: label.map(|label| label as usize) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ValueType;

    #[test]
    fn a_record_reads_back_and_no_changed_or_missing_byte_goes_unseen() {
        let moments = (0..200).collect::<Vec<u8>>();
        let mut record = Vec::new();
        let sample = Sample {
            key: "7".into(),
            shape: vec![2, 5, 5],
            dtype: ValueType::Float32,
            moments: moments.clone(),
            label: Some(300),
            caption: Some("a cat"),
            about: Default::default(),
        };
        write(&mut record, &sample).unwrap();
        let stored = read(&*record).unwrap();
        assert_eq!((stored.bytes, stored.label), (moments, Some(300)));
        for at in 0..record.len() {
            let mut changed = record.clone();
            changed[at] ^= 0x10;
            assert!(read(&*changed).is_err() && read(&record[..at]).is_err(), "byte {at}");
        }
    }
}
