//! The `.vitric` file: what is written is read back, every version stays readable, and bad files are refused.

mod damage;
mod functions;
mod hostile;
mod packed;
mod quantised;
mod tour;
mod version_1;
mod version_2;
mod version_3;
mod version_4;

use bytes::Bytes;
use vitric_cpu::Cpu;
use vitric_file::{Neutral, PreparedSections, Weights};
use vitric_ir::Result;
use vitric_testgen::{Case, check_all, operator_cases, random_case};

const VERSION_1: &[u8] = include_bytes!("version_1.vitric");

fn read(bytes: impl Into<Bytes>) -> Result<(Neutral, PreparedSections)> {
    vitric_file::read(&bytes.into(), Weights::Verified(&|_| {}))
}

#[test]
fn stored_graphs_keep_their_results() {
    let cpu = Cpu::new(Some(1)).unwrap();
    // Some random graphs have a size that only the test itself supplies.
    let callable = |case: &Case| {
        !vitric_file::as_stored(&case.graph).is_err_and(|error| error.to_string().contains("no argument determines"))
    };
    let random: Vec<Case> = (0..300).map(random_case).filter(callable).collect();
    assert!(random.len() > 250);
    let cases = operator_cases().into_iter().step_by(7).chain(random);
    check_all(cases, &|graph| cpu.compile(&vitric_file::as_stored(graph)?));
}

#[test]
fn storing_a_stored_graph_changes_nothing() {
    let once = vitric_file::as_stored(&tour::import().graph).unwrap();
    assert_eq!(vitric_file::as_stored(&once).unwrap().to_string(), once.to_string());
}
