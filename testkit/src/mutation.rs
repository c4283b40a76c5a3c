//! Seeded damage to a sample file, for tests that a parser survives any input.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Edges of counts and offsets, as text and as binary.
const NUMBERS: [i64; 8] = [0, 1, -1, 65_536, i32::MAX as i64, 1 << 32, i64::MAX, i64::MIN];

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    // Most formats have their structure at the start or at the end.
    const EDGE: usize = 4096;
    let from_edge = random.usize(..bytes.len().min(EDGE));
    let at = [from_edge, bytes.len() - 1 - from_edge, random.usize(..bytes.len())][random.usize(..3)];
    let end = bytes.len().min(at + random.usize(1..=64));
    let number = NUMBERS[random.usize(..NUMBERS.len())];
    match random.u8(..8) {
        0 => bytes[at] ^= 1 << random.u8(..8),
        1 => bytes[at] = bytes[random.usize(..bytes.len())],
        2 | 3 => {
            let width = 1 << random.u8(..4);
            bytes[at / width * width..]
                .iter_mut()
                .zip(&number.to_le_bytes()[..width])
                .for_each(|(to, from)| *to = *from);
        }
        4 => {
            let first = bytes[at..].iter().position(u8::is_ascii_digit).map_or(at, |digit| at + digit);
            let digits = bytes[first..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            bytes.splice(first..first + digits, number.to_string().into_bytes());
        }
        5 => {
            let repeated = bytes[at..end].repeat(1 << random.u8(..7));
            bytes.splice(at..at, repeated);
        }
        6 if end - at < bytes.len() => _ = bytes.drain(at..end),
        _ => bytes.truncate(at + 1),
    }
}

/// Gives `read` the sample, which it must accept, and then `count` damaged copies, on which it must not panic. The
/// environment variable `MUTATIONS` asks for another count.
#[track_caller]
pub fn survives_damage(sample: &[u8], count: u64, read: impl Fn(&[u8]) -> bool) {
    assert!(read(sample), "the sample itself is refused");
    let count = std::env::var("MUTATIONS").map_or(count, |count| count.parse().expect("MUTATIONS is a number"));
    let mut refusals = 0;
    for seed in 0..count {
        let (mut bytes, mut random) = (sample.to_vec(), Rng::with_seed(seed));
        for _ in 0..random.u8(1..=4) {
            mutate(&mut bytes, &mut random);
        }
        let is_accepted = catch_unwind(AssertUnwindSafe(|| read(&bytes)));
        refusals += u64::from(!is_accepted.unwrap_or_else(|_| panic!("the damage of seed {seed} causes a panic")));
    }
    assert!(refusals > 0, "the damage never reached anything that is read");
}
