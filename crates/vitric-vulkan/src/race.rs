//! Times the candidates for one kernel on the device itself.
//!
//! Each candidate runs alone, as a plan of one kernel, on the model's own weights and on random inputs. It can win only
//! if its results agree with those of the first candidate, run after run: drivers do miscompile some tiles.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use itertools::{Itertools, izip};
use vitric_ir::compare::{Bound, Magnitude};
use vitric_ir::{DType, ErrorKind, Executor, Result, Scalar, Tensor, Transfer};
use vitric_plan::{Buffer, Home, Kernel, Plan, Segment, Step};

use crate::driver::Pipeline;
use crate::picks::{Contest, Pick, code_fingerprint};
use crate::program::Generated;
use crate::upload::Weights;
use crate::{Compiled, Gpu, Runner, parallel, watchdog};

/// The share of the first candidate's time that another must be under. Less of a gain may be noise.
const MARGIN: f64 = 0.97;
/// The most times that a kernel runs in one submission, which makes that long enough to time.
const MOST_REPEATS: u64 = 16;
/// How often each candidate is timed. They take turns, so that a change of clock speed falls on all.
const ROUNDS: usize = 7;
/// A kernel with symbolic sizes is timed with its symbols as near to each of these as they can be.
const SYMBOL_VALUES: [i64; 3] = [1, 16, 128];

/// A plan that runs one kernel so many times. All that is not constant is an input, and all that it writes an output.
fn alone(plan: &Plan, kernel: &Kernel, repeats: usize) -> Plan {
    let used = kernel.buffers.iter().copied().unique().collect_vec();
    let mut alone = Plan { symbols: plan.symbols.clone(), steps: vec![Step::Run(0)], ..Plan::default() };
    for (id, buffer) in used.iter().map(|&id| plan.buffers[id].clone()).enumerate() {
        let is_constant = matches!(buffer.home, Home::Constant(_));
        alone.buffers.push(if is_constant {
            buffer
        } else {
            Buffer { home: Home::Input(alone.inputs.len()), ..buffer }
        });
        alone.inputs.extend((!is_constant).then_some(id));
    }
    let buffers = kernel.buffers.iter().filter_map(|id| used.iter().position(|used| used == id)).collect_vec();
    alone.outputs = (0..buffers.len()).filter(|&slot| kernel.body.writes(slot)).map(|slot| buffers[slot]).collect();
    alone.segments = vec![Segment { kernels: vec![Kernel { buffers, ..kernel.clone() }; repeats], steps: None }];
    alone
}

/// The values of the symbols to time a kernel at. Those at which it would hold up a submission are left out.
fn trial_sizes(gpu: &Gpu, plan: &Plan, kernel: &Kernel) -> Vec<(Vec<i64>, u64)> {
    let at = |value: i64| {
        let sizes = plan.symbols.iter().map(|symbol| value.max(symbol.min).min(symbol.max)).collect_vec();
        let work = watchdog::work(&kernel.body, |size| size.evaluate(&sizes));
        (sizes, work)
    };
    let all = SYMBOL_VALUES.map(at).into_iter().filter(|&(_, work)| work > 0).unique_by(|&(_, work)| work).enumerate();
    let quick =
        all.filter(|(position, (_, work))| *position == 0 || *work <= gpu.device().physical.submission_work / 16);
    quick.map(|(_, trial)| trial).collect()
}

/// Random elements. Wide integers may be indices, so they are 0.
pub fn noise(buffer: &Buffer, sizes: &[i64]) -> Tensor {
    let mut random = fastrand::Rng::with_seed(0);
    let dtype = buffer.dtype;
    Tensor::from_fn(dtype, vec![buffer.elements.evaluate(sizes).max(0) as usize], |_| match dtype {
        _ if dtype.is_float() => Scalar::Float(random.f64() * 2.0 - 1.0),
        _ if dtype.size() == 1 => Scalar::Int(random.i64(0..8)),
        _ => Scalar::Int(0),
    })
}

/// Whether two results differ by no more than the order of a sum can explain.
fn agree(got: &Tensor, expected: &Tensor) -> bool {
    let share = match expected.dtype() {
        DType::F32 | DType::F64 => 1e-4,
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        _ => return got == expected,
    };
    !Bound { share, magnitude: Magnitude::Largest { least: 0.0 } }.compare(got, expected).is_wrong()
}

/// A candidate that has been compiled.
pub struct Entrant {
    candidate: usize,
    generated: Generated,
    pub pipelines: Vec<Arc<Pipeline>>,
}

/// A candidate in a race.
struct Racer {
    candidate: usize,
    runner: Runner,
    /// Its time over that of the first candidate, multiplied over all the sizes so far.
    ratio: f64,
}

/// The sizes and the inputs that all candidates run on together.
struct Heat {
    sizes: Vec<i64>,
    inputs: Vec<Tensor>,
}

impl Racer {
    fn run(&mut self, heat: &Heat, transfer: Transfer) -> Result<()> {
        if transfer != Transfer::Resident {
            for (index, input) in heat.inputs.iter().enumerate() {
                self.runner.input(index, input.bytes().len())?.copy_from_slice(input.bytes());
            }
        }
        self.runner.run(&mut heat.sizes.clone(), transfer)
    }

    fn results(&mut self, plan: &Plan, heat: &Heat) -> Result<Vec<Tensor>> {
        self.run(heat, Transfer::Host)?;
        let output = |(index, &id): (usize, &usize)| {
            let Buffer { dtype, elements, .. } = &plan.buffers[id];
            let shape = vec![elements.evaluate(&heat.sizes).max(0) as usize];
            Tensor::filled(*dtype, shape, |bytes| bytes.copy_from_slice(self.runner.output(index, bytes.len())))
        };
        Ok(plan.outputs.iter().enumerate().map(output).collect())
    }

    /// Whether its results are those of the `first` candidate, and the same in a second run.
    fn is_right(&mut self, first: &mut Self, plan: &Plan, heat: &Heat) -> Result<bool> {
        let expected = first.results(plan, heat)?;
        let got = self.results(plan, heat)?;
        Ok(izip!(&got, &expected).all(|(a, b)| agree(a, b)) && self.results(plan, heat)? == got)
    }
}

/// Times all racers at some sizes. It says whether two rounds or more were over before the `deadline`.
fn time(racers: &mut [Racer], heat: &Heat, deadline: Option<Instant>) -> Result<bool> {
    let is_late = || deadline.is_some_and(|deadline| Instant::now() > deadline);
    // Most of a first run is the allocation of its memory, which can be done side by side.
    let first_runs =
        parallel::map(racers.iter_mut().collect(), |it| if is_late() { Ok(()) } else { it.run(heat, Transfer::Host) });
    first_runs.into_iter().collect::<Result<()>>()?;
    let mut times = vec![f64::INFINITY; racers.len()];
    'rounds: for round in 0..ROUNDS {
        for (racer, least) in racers.iter_mut().zip(&mut times) {
            match is_late() {
                true if round < 2 => return Ok(false),
                true => break 'rounds,
                false => {}
            }
            let start = Instant::now();
            racer.run(heat, Transfer::Resident)?;
            *least = least.min(start.elapsed().as_secs_f64());
        }
    }
    racers.iter_mut().zip(&times).for_each(|(racer, time)| racer.ratio *= time / times[0]);
    Ok(true)
}

/// What the candidates for one kernel are timed on.
pub struct Trial<'a> {
    gpu: &'a Gpu,
    /// The kernel alone, as often as it takes to be timed.
    plan: Plan,
    /// The values of the symbols in each heat, by rising work.
    sizes: Vec<Vec<i64>>,
    /// The code that has been entered.
    entered: Mutex<HashSet<u128>>,
}

impl<'a> Trial<'a> {
    /// A trial of which a submission would hold so many `runs`, unless the kernel never has any work.
    pub fn new(gpu: &'a Gpu, contest: &Contest, runs: u64) -> Option<Self> {
        let kernel = contest.variant.kernel;
        let (sizes, work): (Vec<_>, Vec<u64>) = trial_sizes(gpu, contest.plan, kernel).into_iter().unzip();
        let repeats = (gpu.device().physical.submission_work / runs / work.iter().max()?).clamp(1, MOST_REPEATS);
        Some(Self { gpu, plan: alone(contest.plan, kernel, repeats as usize), sizes, entered: Mutex::default() })
    }

    pub fn largest_sizes(&self) -> &[i64] {
        &self.sizes[self.sizes.len() - 1]
    }

    /// Compiles a candidate, unless it cannot be generated or has the code of one that was entered before.
    pub fn enter(&self, candidate: usize) -> Result<Option<Entrant>> {
        let gpu = self.gpu;
        let Ok(generated) = Generated::new(gpu, self.plan.clone(), vec![Pick::exactly(candidate)]) else {
            return Ok(None);
        };
        let code = code_fingerprint(&generated.code[0]);
        let is_new = self.entered.lock().unwrap_or_else(PoisonError::into_inner).insert(code);
        if !is_new && candidate != 0 {
            return Ok(None);
        }
        let pipelines = gpu.0.pipelines.get(gpu.device(), generated.modules(gpu), &|_| {})?;
        Ok(Some(Entrant { candidate, generated, pipelines }))
    }

    /// The fastest candidate that is right. That is the first unless it is among the entrants and has been beaten.
    pub fn race(&self, mut entrants: Vec<Entrant>, deadline: Option<Instant>) -> Result<usize> {
        entrants.sort_by_key(|entrant| entrant.candidate);
        if entrants.len() < 2 || entrants[0].candidate != 0 {
            return Ok(0);
        }
        let (candidates, functions, pipelines): (Vec<_>, Vec<_>, Vec<_>) =
            entrants.into_iter().map(|it| (it.candidate, it.generated, it.pipelines)).multiunzip();
        let weights = Arc::new(Weights::upload(self.gpu.device(), &functions, &|_| {})?);
        let racers = izip!(candidates, functions, pipelines).map(|(candidate, function, pipelines)| {
            let compiled = Compiled::assemble(self.gpu, function, vec![pipelines], weights.clone());
            Runner::new(Arc::new(compiled)).map(|runner| Racer { candidate, runner, ratio: 1.0 })
        });
        match self.winner(racers.try_collect()?, deadline) {
            // The kernel's own checks, or a limit on sizes, may refuse what was made up here.
            Err(error) if error.kind() != ErrorKind::Device => Ok(0),
            outcome => outcome,
        }
    }

    fn winner(&self, mut racers: Vec<Racer>, deadline: Option<Instant>) -> Result<usize> {
        let plan = &self.plan;
        let heat = |sizes: &Vec<i64>| Heat {
            inputs: plan.inputs.iter().map(|&id| noise(&plan.buffers[id], sizes)).collect(),
            sizes: sizes.clone(),
        };
        let heats = self.sizes.iter().map(heat).collect_vec();
        for heat in &heats {
            if !time(&mut racers, heat, deadline)? {
                return Ok(0);
            }
        }
        let mut first = racers.remove(0);
        racers.retain(|racer| racer.ratio < MARGIN.powi(heats.len() as i32));
        for mut racer in racers.into_iter().sorted_by(|a, b| a.ratio.total_cmp(&b.ratio)) {
            if heats.iter().map(|heat| racer.is_right(&mut first, plan, heat)).fold_ok(true, |all, one| all && one)? {
                return Ok(racer.candidate);
            }
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_element_rules_a_candidate_out() {
        let with = |dtype, odd: f64| {
            Tensor::from_fn(dtype, vec![99], |at| Scalar::Float(if at == 7 { odd } else { at as f64 }))
        };
        let verdicts =
            [7.001, 7.1, f64::NAN, f64::INFINITY].map(|odd| agree(&with(DType::F32, odd), &with(DType::F32, 7.0)));
        assert_eq!(verdicts, [true, false, false, false]);
        assert!(!agree(&with(DType::I32, 8.0), &with(DType::I32, 7.0)));
    }
}
