use index_vec::IndexVec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// For a kernel whose parameters are tensors with those numbers of elements, and then those numbers.
fn launch(kernel: &Kernel, tensors: &[i64], numbers: &[i64]) -> Result<Proof, Fault> {
    let given =
        tensors.iter().map(|&length| Given::Tensor(0..length)).chain(numbers.iter().copied().map(Given::Number));
    prove(kernel, &given.collect::<IndexVec<_, _>>())
}

fn outside(offset: i64) -> Option<Fault> {
    Some(Fault::Outside { tensor: ParameterId::new(0), offset, writes: false })
}

/// Of an access to the first of three tensors.
fn reading(body: &str) -> Arc<Kernel> {
    let parameters = "in_ptr0: *fp32, in_ptr1: *i64, out_ptr0: *fp32, ks0: i64, xnumel: i32";
    read(
        parameters,
        &format!("x0 = xindex % ks0\nx1 = xindex // ks0\n{body}\ntl.store(out_ptr0 + (xindex), tmp9, xmask)"),
    )
    .unwrap()
}

#[test]
fn a_mask_keeps_an_access_inside_and_its_reach_is_exact() {
    let padded = reading(
        "tmp0 = (x0 >= 2) & (x0 < ks0 - 1)\ntmp9 = tl.load(in_ptr0 + ((-2) + x0 + ((-3)*x1) + ks0*x1), tmp0 & xmask)",
    );
    let proof = launch(&padded, &[7_000_000, 0, 10_000_000], &[10, 10_000_000]).unwrap();
    assert_eq!(proof.reaches.raw[..3], [Reach::Offsets(0..7_000_000), Reach::Nothing, Reach::Offsets(0..10_000_000)]);
    assert_eq!(proof.doubt, None);
    assert_eq!(launch(&padded, &[6_999_999, 0, 10_000_000], &[10, 10_000_000]).err(), outside(6_999_999));
}

#[test]
fn a_lookup_is_refused_only_if_every_valid_index_leaves_the_tensor() {
    let gather = reading(
        "tmp0 = tl.load(in_ptr1 + (xindex), xmask)\ntl.device_assert(((0 <= tmp0) & (tmp0 < 5)) | ~(xmask), \"bad\")\n\
         tmp9 = tl.load(in_ptr0 + (tmp0 + 5*x1), xmask)",
    );
    let reach = |elements| {
        launch(&gather, &[elements, 12, 12], &[4, 12]).map(|proof| (proof.reaches.raw[0].clone(), proof.doubt))
    };
    assert_eq!(reach(20), Ok((Reach::Offsets(0..15), None)));
    assert_eq!(reach(12), Ok((Reach::Anywhere, None)));
    assert_eq!(reach(10).err(), outside(10));
}

#[test]
fn an_index_that_outgrows_32_bits_is_refused() {
    let kernel = reading("tmp9 = tl.load(in_ptr0 + (4096*xindex), xmask)");
    assert!(launch(&kernel, &[1 << 40, 0, 1 << 20], &[1, 1 << 19]).is_ok());
    assert_eq!(
        launch(&kernel, &[1 << 40, 0, 1 << 20], &[1, 1 << 20]).err(),
        Some(Fault::Overflow { index: (1 << 32) - 4096 })
    );
    assert_eq!(launch(&kernel, &[1 << 40, 0, 1 << 40], &[1, -5]).err(), Some(Fault::Overflow { index: (1 << 32) - 5 }));
}

#[test]
fn a_length_that_the_blocks_were_not_compiled_for_is_refused() {
    let unmasked = read(
        "out_ptr0: *fp32, xnumel: i32",
        "xmask = tl.full([XBLOCK], True, tl.int1)\ntl.store(out_ptr0 + (xindex), 0, None)",
    );
    let unmasked = unmasked.unwrap();
    assert!(launch(&unmasked, &[256], &[256]).is_ok());
    assert_eq!(launch(&unmasked, &[200], &[200]).err(), Some(Fault::NotMultiple { number: 200, of: 128 }));
    let body = "R0_BLOCK: tl.constexpr = 64\nr0_index = tl.arange(0, R0_BLOCK)\nr0_mask = r0_index < r0_numel";
    let one_block = read("xnumel: i32, r0_numel: i32", body).unwrap();
    assert_eq!(launch(&one_block, &[], &[1, 65]).err(), Some(Fault::TooLong { length: 65, most: 64 }));
}

/// Arithmetic on an index, in the ways that Inductor writes it.
#[derive(Clone, Debug)]
enum Index {
    Flat,
    Number(i64),
    Sum(Box<Self>, i64, Box<Self>),
    Quotient(Box<Self>, i64),
    Remainder(Box<Self>, i64),
    FloorRemainder(Box<Self>, i64),
    Least(Box<Self>, Box<Self>),
    Distance(Box<Self>),
    IfLess(Box<[Self; 4]>),
    Scaled(Box<Self>),
}

impl Index {
    fn source(&self) -> String {
        match self {
            Self::Flat => "xindex".into(),
            Self::Number(number) => format!("(xindex*0 + ({number}))"),
            Self::Sum(one, factor, other) => format!("({} + ({factor})*{})", one.source(), other.source()),
            Self::Quotient(one, by) => format!("({} // {by})", one.source()),
            Self::Remainder(one, by) => format!("({} % {by})", one.source()),
            Self::FloorRemainder(one, by) => format!("triton_helpers.remainder_integer({}, {by})", one.source()),
            Self::Least(one, other) => {
                format!("({0} * ({0} <= {1}) + {1} * ({1} < {0}))", one.source(), other.source())
            }
            Self::Distance(one) => format!("tl_math.abs({})", one.source()),
            Self::IfLess(parts) => {
                let [a, b, c, d] = parts.each_ref().map(Self::source);
                format!("tl.where({a} < {b}, {c}, {d})")
            }
            Self::Scaled(one) => format!("({}.to(tl.float32) * 0.75).to(tl.int32)", one.source()),
        }
    }

    fn at(&self, x: i64) -> i64 {
        match self {
            Self::Flat => x,
            Self::Number(number) => *number,
            Self::Sum(one, factor, other) => one.at(x) + factor * other.at(x),
            Self::Quotient(one, by) => one.at(x) / by,
            Self::Remainder(one, by) => one.at(x) % by,
            Self::FloorRemainder(one, by) => one.at(x).rem_euclid(*by),
            Self::Least(one, other) => one.at(x).min(other.at(x)),
            Self::Distance(one) => one.at(x).abs(),
            Self::IfLess(parts) => parts[if parts[0].at(x) < parts[1].at(x) { 2 } else { 3 }].at(x),
            Self::Scaled(one) => one.at(x) * 3 / 4,
        }
    }
}

fn index() -> impl Strategy<Value = Index> {
    prop_oneof![3 => Just(Index::Flat), 1 => (-9i64..20).prop_map(Index::Number)].prop_recursive(4, 20, 3, |inner| {
        let part = || inner.clone().prop_map(Box::new);
        prop_oneof![
            4 => (part(), -6i64..13, part()).prop_map(|(one, factor, other)| Index::Sum(one, factor, other)),
            3 => (part(), 1i64..13).prop_map(|(one, by)| Index::Quotient(one, by)),
            3 => (part(), 1i64..13).prop_map(|(one, by)| Index::Remainder(one, by)),
            1 => (part(), 1i64..13).prop_map(|(one, by)| Index::FloorRemainder(one, by)),
            1 => (part(), part()).prop_map(|(one, other)| Index::Least(one, other)),
            1 => part().prop_map(Index::Distance),
            1 => prop::array::uniform4(inner.clone()).prop_map(|parts| Index::IfLess(parts.into())),
            1 => part().prop_map(Index::Scaled),
        ]
    })
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    /// The memory ends exactly where the accesses do, or one element sooner at either end.
    #[test]
    fn a_proof_says_what_going_through_every_point_does(
        offset in index(),
        (left, right) in (index(), index()),
        length in prop::sample::select(vec![1, 7, 12, 60, 64, 72, 121]),
    ) {
        let body = format!(
            "tmp0 = tl.load(in_ptr0 + ({}), ({} <= {}) & xmask)\ntl.store(out_ptr0 + (xindex), tmp0, xmask)",
            offset.source(), left.source(), right.source()
        );
        let kernel = read("in_ptr0: *fp32, out_ptr0: *fp32, xnumel: i32", &body).unwrap();
        let verdict = |memory| prove(&kernel, &IndexVec::from_iter([Given::Tensor(memory), Given::Tensor(0..length), Given::Number(length)]));
        let touched = (0..length).filter(|&x| left.at(x) <= right.at(x)).map(|x| offset.at(x)).minmax().into_option();
        let (first, end) = touched.map_or((0, 0), |(first, last)| (first, last + 1));

        let proof = verdict(first..end).unwrap();
        prop_assert_eq!(proof.doubt, None);
        prop_assert_eq!(&proof.reaches.raw[0], &touched.map_or(Reach::Nothing, |_| Reach::Offsets(first..end)));
        if touched.is_some() {
            prop_assert_eq!(verdict(first..end - 1).err(), outside(end - 1));
            prop_assert_eq!(verdict(first + 1..end).err(), outside(first));
        }
    }
}
