//! Labels and boxes for a picture.

mod picture;

use std::path::Path;

use itertools::Itertools;
use vitric::{Argument, CompileOptions, Device, Function, Model, Result, Session, Tensor};
use vitric_ir::{ensure, error};

pub use self::picture::Picture;
use crate::task::{PictureSettings, Resize, Settings, Task, check_settings, first_output};

/// The longest edge that a picture may be stretched to. Only a very narrow one gets there.
const LONGEST_EDGE: usize = 1 << 16;

/// Names what a picture shows or, with a detector, finds each thing in it.
pub struct Recognizer {
    session: Session,
    settings: PictureSettings,
}

/// One label, or one thing that was found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    /// The model's name for the class.
    pub label: String,
    /// The number of the class.
    pub class: usize,
    /// The probability that the model gives it.
    pub score: f32,
    /// From a detector: the left, top, right and bottom of its box, in the picture's pixels.
    pub bounds: Option<[f32; 4]>,
}

fn settings(model: &Model) -> Result<PictureSettings> {
    match Settings::of(model)? {
        Some(Settings::Picture(settings)) => Ok(settings),
        other => Err(Task::Picture.mismatch(other)),
    }
}

impl Resize {
    /// The new height and width, rounded as transformers rounds them.
    fn of(self, [height, width]: [usize; 2]) -> [usize; 2] {
        let (short, long) = (height.min(width) as f64, height.max(width) as f64);
        let turned = |short: f64, long: f64| if height <= width { [short, long] } else { [long, short] };
        let sizes = match self {
            Self::Exactly(sizes) => return sizes,
            Self::Shortest(edge) => turned(edge as f64, edge as f64 * long / short),
            Self::ShortestAndLongest([edge, longest]) => {
                let is_too_long = long / short * edge as f64 > longest as f64;
                let edge = if is_too_long { longest as f64 * short / long } else { edge as f64 };
                let rounded = edge.round_ties_even();
                if rounded == short { turned(short, long) } else { turned(rounded, edge * long / short) }
            }
            Self::Within([most_height, most_width]) => {
                let scale = (most_height as f64 / height as f64).min(most_width as f64 / width as f64);
                [height as f64 * scale, width as f64 * scale]
            }
        };
        sizes.map(|size| size as usize)
    }

    /// Calls `prepare(picture, height, width)`, which resizes, crops and normalises.
    fn prepare(self, prepare: &mut Function, picture: &Picture) -> Result<Tensor> {
        let (height, width) = (picture.height(), picture.width());
        let sizes = self.of([height, width]);
        let is_usable = sizes.iter().all(|size| (1..=LONGEST_EDGE).contains(size));
        ensure!(is_usable, Argument, "a picture of {width} by {height} is too narrow for this model; crop it");
        let [height, width] = sizes.map(|size| Argument::Int(size as i64));
        first_output(prepare, &[picture.view().into(), height, width])?.to_tensor()
    }
}

impl Picture {
    /// The input that a model from `vitric export` takes for this picture. It is computed on the CPU.
    pub fn prepared_for(&self, model: &Model) -> Result<Tensor> {
        let resize = settings(model)?.resize;
        let cpu = Device::open(vitric::DeviceId::Cpu)?;
        resize.prepare(&mut model.function("prepare")?.compile(&cpu)?.instantiate()?, self)
    }
}

impl Recognizer {
    /// The least score of a box that is worth showing.
    pub const USUAL_THRESHOLD: f32 = 0.5;
    /// How many of a classifier's labels are.
    pub const USUAL_LABELS: usize = 5;

    /// Reads a file from `vitric export`, and compiles it.
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let model = Model::load(&path)?;
        Self::new(&model, device, &CompileOptions::default()).map_err(|error| error.at(path.as_ref().display()))
    }

    /// Compiles a model from `vitric export`.
    pub fn new(model: &Model, device: &Device, options: &CompileOptions) -> Result<Self> {
        Ok(Self { settings: settings(model)?, session: model.compile_with(device, options)?.session()? })
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.session.compiled().device()
    }

    /// The five likeliest labels or, from a detector, the boxes whose scores are above 0.5. The likeliest is first.
    pub fn recognize(&mut self, picture: &Picture) -> Result<Vec<Finding>> {
        let (threshold, most) = match self.settings.detects {
            true => (Self::USUAL_THRESHOLD, usize::MAX),
            false => (f32::MIN, Self::USUAL_LABELS),
        };
        Ok(self.recognize_above(picture, threshold)?.into_iter().take(most).collect())
    }

    /// Every label or box whose score is above a threshold. The likeliest is first.
    pub fn recognize_above(&mut self, picture: &Picture, threshold: f32) -> Result<Vec<Finding>> {
        ensure!(!threshold.is_nan(), Argument, "expected a threshold from 0 to 1, got {threshold}");
        let PictureSettings { resize, labels, detects } = &self.settings;
        let pixels = resize.prepare(self.session.function("prepare")?, picture)?;
        let outputs = self.session.function("model")?.call(&[(&pixels).into()])?;
        let scores = outputs.get("scores")?.as_slice::<f32>()?;
        let is_finite = scores.iter().all(|score| score.is_finite());
        ensure!(is_finite, Argument, "the model's scores are not finite. At half precision, try its own");
        let found = match detects {
            true => Some((outputs.get("labels")?.as_slice::<i64>()?, outputs.get("boxes")?.as_slice::<f32>()?)),
            false => None,
        };
        check_settings(found.is_none_or(|(classes, boxes)| [classes.len(), boxes.len() / 4] == [scores.len(); 2]))?;
        let extent = [picture.width() as f32, picture.height() as f32];
        let finding = |(at, &score): (usize, &f32)| {
            let class = found.map_or(at, |(classes, _)| classes[at] as usize);
            let label = labels.get(class).ok_or_else(|| error!(File, "the model has no label for class {class}"))?;
            let bounds = found.map(|(_, boxes)| std::array::from_fn(|edge| boxes[4 * at + edge] * extent[edge % 2]));
            Ok(Finding { label: label.clone(), class, score, bounds })
        };
        let kept = scores.iter().enumerate().filter(|&(_, &score)| score > threshold);
        kept.sorted_by(|a, b| b.1.total_cmp(a.1)).map(finding).collect()
    }
}
