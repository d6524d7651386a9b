//! `vitric inspect`.

use std::fmt::Display;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use itertools::Itertools;
use vitric::emit::{Subject, recorded_gpus};
use vitric::{Model, Result};

use super::statistics;
use crate::files::outputs::Staged;
use crate::options::{ModelOptions, TargetOptions, usage_error};
use crate::print;

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    model: ModelOptions,
    /// Print a stage of the compiler instead
    #[arg(long, value_enum, value_name = "STAGE")]
    emit: Option<Stage>,
    /// The same as --emit graph
    #[arg(long, conflicts_with = "emit")]
    graph: bool,
    #[command(flatten)]
    target: TargetOptions,
    /// Show the stage for a GPU that this machine need not have
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(recorded_gpus()))]
    #[arg(requires = "emit", conflicts_with_all = ["device", "limits", "storage", "tune"])]
    gpu: Option<String>,
    /// With --emit spirv: write each shader to a .spv file in this folder, and only list them. With --emit statistics: write the driver's machine code to .txt files there
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// With --emit statistics: print one JSON object, with all that the driver reports
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stage {
    /// The graph as it was read
    Graph,
    /// The graph after the device's passes
    #[value(alias = "optimized")]
    Optimised,
    /// The kernels, their order and their buffers
    Plan,
    /// The shaders of a GPU, as SPIR-V assembly
    Spirv,
    /// The registers, spills and compile time of each shader, from the device's driver. Nothing is run
    Statistics,
}

fn section(heading: &str, lines: &[impl Display]) -> Result<()> {
    if lines.is_empty() { Ok(()) } else { print(format_args!("{heading}:\n  {}", lines.iter().format("\n  "))) }
}

impl Inspect {
    pub fn execute(&self) -> Result<()> {
        let stage = self.emit.or(self.graph.then_some(Stage::Graph));
        let is_of_shaders = matches!(stage, Some(Stage::Spirv | Stage::Statistics));
        if self.output_dir.is_some() && !is_of_shaders {
            usage_error("only shaders are written to --output-dir, so give --emit spirv or --emit statistics too");
        }
        if self.json && stage != Some(Stage::Statistics) {
            usage_error("only statistics are printed as JSON, so give --emit statistics too");
        }
        let Some(stage) = stage else { return Self::describe(&self.model.load_all()?) };
        // The shaders of several functions would have the same names.
        let model = if stage == Stage::Spirv { self.model.load()? } else { self.model.load_all()? };
        let model = self.model.supported(model)?;
        let options = self.target.compile_options();
        if stage == Stage::Graph {
            return each_function(&model, |function| print(function.graph_text()?.trim_end()));
        }
        let device;
        let subject = match &self.gpu {
            Some(name) => Subject::Recorded(name),
            None => {
                device = self.target.open()?;
                Subject::Device(&device)
            }
        };
        match stage {
            Stage::Spirv => self.shaders(subject, &model),
            Stage::Statistics => self.statistics(subject, &model),
            Stage::Plan => each_function(&model, |function| print(subject.plan(function, &options)?.trim_end())),
            _ => each_function(&model, |function| print(subject.optimised(function, &options)?.trim_end())),
        }
    }

    fn shaders(&self, subject: Subject, model: &Model) -> Result<()> {
        let shaders = subject.shaders(model, &self.target.compile_options())?;
        print(format_args!("; {}", subject.describe_gpu()?))?;
        let Some(folder) = &self.output_dir else {
            return shaders.iter().try_for_each(|shader| print(format_args!("\n{shader}")));
        };
        let paths = shaders.iter().map(|shader| folder.join(format!("{}.spv", shader.name))).collect_vec();
        vitric_io::check_apart([self.model.file()], &paths)?;
        for (shader, path) in shaders.iter().zip(&paths) {
            let bytes = shader.words.iter().flat_map(|word| word.to_le_bytes()).collect_vec();
            Staged::write(path, |file| file.write_all(&bytes))?.publish()?;
            print(format_args!("{}: {}", path.display(), shader.description))?;
        }
        Ok(())
    }

    fn statistics(&self, subject: Subject, model: &Model) -> Result<()> {
        let mut all = Vec::new();
        for (name, _) in model.functions() {
            let function = model.function(name)?;
            for mut appraisal in
                subject.appraise(&function, &self.target.compile_options(), self.output_dir.is_some())?
            {
                if model.functions().len() > 1 {
                    appraisal.shader.name = format!("{name}.{}", appraisal.shader.name);
                }
                all.push(appraisal);
            }
        }
        if let Some(folder) = &self.output_dir {
            statistics::write_assembly(&all, folder, self.model.file())?;
        }
        if self.json { statistics::print_json(&all) } else { statistics::print_table(&all) }
    }

    fn describe(model: &Model) -> Result<()> {
        model.properties().try_for_each(|(heading, text)| print(format_args!("{heading}: {text}")))?;
        each_function(model, describe)?;
        if model.functions().len() > 1 && !model.variables().is_empty() {
            print("")?;
        }
        section("state", &model.variables())?;
        let weights =
            model.weight_bytes().into_iter().map(|(dtype, bytes)| format!("{:10.2} MB  {dtype}", bytes as f64 / 1e6));
        section("weights", &weights.collect_vec())?;
        section("computed by registered functions", &model.custom_operators())?;
        section("products without a tuned kernel", &model.untuned_products()?)?;
        model.check_supported()
    }
}

/// Shows each function, under its name if there are several.
fn each_function(model: &Model, show: impl Fn(&Model) -> Result<()>) -> Result<()> {
    for (name, _) in model.functions() {
        if model.functions().len() > 1 {
            print(format_args!("\nfunction: {name}"))?;
        }
        show(&model.function(name)?)?;
    }
    Ok(())
}

fn describe(function: &Model) -> Result<()> {
    let signature = function.signature();
    section("inputs", signature.inputs())?;
    section("outputs", signature.outputs())?;
    section("inputs changed in place", signature.updated_inputs())?;
    section("dynamic sizes", signature.dynamic_sizes())?;
    let operators = function.operators().sorted_by_key(|&(_, count)| std::cmp::Reverse(count));
    section("operators", &operators.map(|(name, count)| format!("{count:5}  {name}")).collect_vec())
}
