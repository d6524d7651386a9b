//! The tables cover every rule, and a seeded sample of their tests and of random graphs passes on each device.

use std::time::Duration;

use itertools::Itertools;
use vitric::{Device, DeviceId, DeviceOptions, Storage};
use vitric_selftest::fuzz::Trial;
use vitric_selftest::ops::{Case, Test, cases};
use vitric_selftest::{Target, Verdict};

fn target(id: DeviceId, storage: Storage) -> Target {
    let options = DeviceOptions::default().threads(2).cache(None).storage(storage);
    Target { name: format!("{id} {storage}"), device: Device::open_with(id, &options).unwrap() }
}

fn reference() -> Target {
    Target::open(DeviceId::Reference).unwrap()
}

/// Runs every `step`th case, with dtypes and forms taking turns. Nothing may fail, or be skipped.
fn check_sample(step: usize, target: Target) {
    let mut faults = Vec::new();
    let mut count = 0;
    let reference = reference();
    let targets = [target];
    for (turn, case) in cases().unwrap().iter().step_by(step).enumerate() {
        let Some(test) = case.tests().collect_vec().into_iter().cycle().nth(turn % 11) else { continue };
        let forms = test.forms();
        for outcome in test.check(&[forms[turn % forms.len()]], &targets, &reference, 0) {
            count += 1;
            faults.extend(
                (outcome.verdict != Verdict::Passed).then(|| format!("{test} {}: {:?}", outcome.form, outcome.verdict)),
            );
        }
    }
    assert!(count > 1500 / step, "only {count} tests ran");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn fuzz(count: u64, target: &Target) {
    let reference = reference();
    for seed in 0..count {
        assert_eq!(Trial::random(seed).check(target, &reference), Ok(Verdict::Passed), "graph {seed}");
    }
}

fn find(name: &str) -> Test {
    cases().unwrap().iter().flat_map(Case::tests).find(|test| test.to_string() == name).unwrap()
}

#[test]
fn every_rule_has_cases() {
    let tested = cases().unwrap().iter().filter(|case| case.tests().next().is_some()).map(|case| &case.operator);
    let tested = tested.dedup().collect_vec();
    // Those of `vmap` only mean something together, so the Python tests have them in programs.
    let is_untested = |name: &String| !tested.contains(&name) && !name.starts_with("torch._functorch.");
    let untested = vitric::supported_operators().into_iter().filter(is_untested).collect_vec();
    assert!(
        untested.is_empty(),
        "add cases to crates/vitric-selftest/cases, and run scripts/aten_cases.py: {untested:?}"
    );
}

#[test]
fn every_case_is_recorded_and_pytorch_accepts_it_for_some_operator() {
    let new = cases().unwrap().iter().filter(|case| !case.is_recorded()).join("\n");
    assert!(new.is_empty(), "run scripts/aten_cases.py for:\n{new}");
    let by_text = cases().unwrap().iter().into_group_map_by(|case| &case.text);
    let refused = by_text.iter().filter(|(_, cases)| cases.iter().all(|case| case.tests().next().is_none()));
    assert_eq!(refused.map(|(text, _)| *text).collect_vec(), Vec::<&String>::new());
}

#[test]
fn a_case_is_crossed_with_the_forms_that_apply_to_it() {
    let forms = |name| find(name).forms().iter().join(" ");
    let all = "plain weights views weights+views resized weights+resized views+resized weights+views+resized";
    assert_eq!(forms("aten.linear.default(T[n,k], T[k,k], T[k]) T=f32"), all);
    assert_eq!(forms("aten.abs.default(.) T=i8"), "plain views resized views+resized");
    assert_eq!(forms("aten.scalar_tensor.default(1, dtype=T) T=bool"), "plain");
}

#[test]
fn every_case_passes_on_the_cpu() {
    check_sample(1, target(DeviceId::Cpu, Storage::Auto));
}

#[test]
fn a_sample_of_the_cases_passes_on_vulkan_with_buffers() {
    check_sample(23, target(DeviceId::Vulkan(None), Storage::Buffer));
}

#[test]
fn a_sample_of_the_cases_passes_on_vulkan_with_textures() {
    check_sample(29, target(DeviceId::Vulkan(None), Storage::Texture));
}

#[test]
fn random_graphs_agree_with_the_reference_on_the_cpu() {
    fuzz(2000, &target(DeviceId::Cpu, Storage::Auto));
}

#[test]
fn random_graphs_agree_with_the_reference_on_vulkan() {
    fuzz(30, &target(DeviceId::Vulkan(None), Storage::Auto));
}

#[test]
fn a_benchmark_is_scaled_and_counts_its_work() {
    let test = find("aten.mm.default(T[n,k], T[k,m]) T=f32");
    for id in [DeviceId::Cpu, DeviceId::Vulkan(None)] {
        let result = test.measure(&target(id, Storage::Auto), 5000, Duration::ZERO).unwrap();
        assert_eq!((result.size, result.flops, result.bytes), (64, 2 * 64 * 64 * 64, 3 * 4 * 64 * 64));
        assert!((result.flops_per_second * result.time_us / 1e6 / result.flops as f64 - 1.0).abs() < 1e-9);
    }
    // The result of an outer product limits the size, where its operands would not.
    let outer = find("aten.outer.default(T[n], T[n]) T=f32");
    assert_eq!(outer.measure(&reference(), 5000, Duration::ZERO).unwrap().size, 64);
}
