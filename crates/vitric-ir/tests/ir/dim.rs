use fastrand::Rng;
use vitric_ir::{Atom, Dim, view};

fn symbol(id: u32) -> Dim {
    Dim::atom(Atom::Symbol { id, min: 1, max: i64::MAX })
}

/// Values of two symbols and two variables.
type Point = [i64; 4];

/// A random expression, and its value at `point` worked out with plain integers.
fn expression(random: &mut Rng, depth: u32, point: Point) -> (Dim, i64) {
    let leaves = [symbol(0), symbol(1), Dim::var(2, &symbol(0)), Dim::var(3, &6.into())];
    let leaf = |index: usize| (leaves[index].clone(), point[index]);
    if depth == 0 {
        let number = random.i64(-8..=12);
        return if random.u8(..3) == 0 { (number.into(), number) } else { leaf(random.usize(..4)) };
    }
    let ((a, x), (b, y)) = (expression(random, depth - 1, point), expression(random, depth - 1, point));
    let (factor, (by, z)) = (random.i64(1..=6), leaf(random.usize(..2)));
    let (divisor, d) = match random.u8(..4) {
        0 => (by * factor, z * factor),
        1 => (by + factor, z + factor),
        _ => (factor.into(), factor),
    };
    match random.u8(..8) {
        0 => (a + b, x + y),
        1 => (a - b, x - y),
        2 => (a * divisor + b, x * d + y),
        3 | 4 => (a / divisor, x.div_euclid(d)),
        5 => (a % divisor, x.rem_euclid(d)),
        6 => (a.lesser(&b), x.min(y)),
        _ => (a.greater(&b), x.max(y)),
    }
}

#[test]
fn simplification_keeps_values_and_bounds_hold() {
    let mut random = Rng::with_seed(1);
    for _ in 0..20_000 {
        let first = random.i64(1..10);
        let point = [first, random.i64(1..10), random.i64(0..first), random.i64(0..6)];
        let depth = random.u32(1..=3);
        let (dim, expected) = expression(&mut random, depth, point);
        let leaf = |atom: &Atom| match atom {
            Atom::Symbol { id, .. } | Atom::Var { id, .. } => point[*id as usize],
            _ => unreachable!(),
        };
        assert_eq!(dim.evaluate_with(&leaf), expected, "{dim} at {point:?}");
        assert_eq!(dim.bind(&point).evaluate_with(&leaf), expected, "{dim} bound at {point:?}");
        let (low, high) = dim.interval();
        assert!((low..=high).contains(&expected), "{dim} is {expected} at {point:?}, outside {low}..={high}");
        assert!(!dim.at_most(expected - 1), "{dim} at {point:?}");
    }
}

#[test]
fn splitting_and_joining_an_index_cancels() {
    let shape = [symbol(0), (symbol(1) + 1) / 2, 12.into(), symbol(1) + 3];
    let at = Dim::vars(&shape);
    assert_eq!(view::unflatten(view::flatten(&at, &shape), &shape), at);
    let position = Dim::var(0, &shape.iter().product());
    assert_eq!(view::flatten(&view::unflatten(position.clone(), &shape), &shape), position);
}

#[test]
fn equal_sizes_have_one_form() {
    let side = symbol(0);
    assert_eq!(((&side - 1) / 2 + 1 - 1) / 2 + 1, (&side + 3) / 4);
    assert_eq!(&side * 6 / 4, &side * 3 / 2);
    assert_eq!(side.lesser(&i64::MAX.into()), side);
    assert_eq!((&side * 2 - symbol(1) / 3 + 1).to_string(), "2*s0 - (s1 // 3) + 1");
}

#[test]
fn a_stride_exists_only_where_it_is_uniform() {
    let at = Dim::vars(&[8.into(), 8.into()]);
    let index = &at[0] * symbol(0) * 4 + &at[1] / 3;
    assert_eq!(index.stride(0), Some(symbol(0) * 4));
    assert_eq!(index.stride(1), None);
    assert_eq!(index.stride(2), Some(Dim::ZERO));
}
