//! The types of `vitric_tasks`. Threads take turns on each, and none holds the GIL while it waits or runs.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use vitric::{CompileOptions, Error, ErrorKind, Model, Result, TensorView};
use vitric_tasks::{Finish, Message, Picture, Sampling, Sound, SpeechOptions};

use crate::model::{Device, Graph, compile_options, interrupted};
use crate::{exception, numpy};

/// A task, and the number of jobs that it has started.
struct Shared<T>(Mutex<(T, u64)>);

impl<T: Send> Shared<T> {
    fn new(
        graph: &Bound<'_, Graph>,
        device: &Device,
        half: bool,
        new: fn(&Model, &vitric::Device, &CompileOptions) -> Result<T>,
    ) -> PyResult<Self> {
        let (model, options) = (&graph.get().0, vitric_cli::with_progress(compile_options(half)));
        let task = graph.py().detach(|| new(model, &device.0, &options));
        task.map(|task| Self(Mutex::new((task, 0)))).map_err(|error| exception(error.at(model.name())))
    }

    fn locked<R: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut (T, u64)) -> Result<R> + Send) -> PyResult<R> {
        py.detach(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))).map_err(exception)
    }

    fn with<R: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut T) -> Result<R> + Send) -> PyResult<R> {
        self.locked(py, |(task, _)| work(task))
    }

    /// Gives the new job's number.
    fn start(&self, py: Python<'_>, start: impl FnOnce(&mut T) -> Result<()> + Send) -> PyResult<u64> {
        self.locked(py, |(task, jobs)| {
            start(task)?;
            *jobs += 1;
            Ok(*jobs)
        })
    }

    fn resume<R: Send>(&self, py: Python<'_>, job: u64, work: impl FnOnce(&mut T) -> Result<R> + Send) -> PyResult<R> {
        let stale = "a later call on the same object has ended this stream; make an object for each that runs at once";
        self.locked(
            py,
            |(task, jobs)| if *jobs == job { work(task) } else { Err(Error::new(ErrorKind::Argument, stale)) },
        )
    }
}

#[derive(FromPyObject)]
enum Prompt {
    Text(String),
    Messages(Vec<(String, String)>),
}

type SamplingFields = (Option<usize>, Option<f32>, Option<usize>, Option<f32>, Option<f32>, Option<u64>);
/// The next piece, the tokens that it adds, and why the text has ended.
type Step = (Option<String>, Vec<u32>, Option<&'static str>);

#[pyclass(frozen, module = "vitric._native")]
pub struct TextGenerator(Shared<vitric_tasks::TextGenerator>);

#[pymethods]
impl TextGenerator {
    #[new]
    fn new(graph: &Bound<'_, Graph>, device: &Device, half: bool) -> PyResult<Self> {
        Shared::new(graph, device, half, vitric_tasks::TextGenerator::new).map(Self)
    }

    fn device(&self, py: Python<'_>) -> PyResult<Device> {
        self.0.with(py, |task| Ok(Device(task.device().clone())))
    }

    /// Gives the job's number, the tokens of the prompt, and how many of them the cache had.
    fn start(
        &self,
        py: Python<'_>,
        prompt: Prompt,
        raw: bool,
        fields: SamplingFields,
    ) -> PyResult<(u64, usize, usize)> {
        let (max_tokens, temperature, top_k, top_p, repetition_penalty, seed) = fields;
        let sampling = Sampling { max_tokens, temperature, top_k, top_p, repetition_penalty, seed };
        let mut counts = (0, 0);
        let job = self.0.start(py, |task| {
            let generation = match prompt {
                Prompt::Text(text) if raw => task.complete(&text, &sampling),
                Prompt::Text(text) => task.generate(&text, &sampling),
                Prompt::Messages(turns) => {
                    let messages: Vec<_> = turns.into_iter().map(|(role, content)| Message { role, content }).collect();
                    task.chat(&messages, &sampling)
                }
            };
            generation.map(|generation| counts = (generation.prompt_tokens(), generation.reused_tokens()))
        })?;
        Ok((job, counts.0, counts.1))
    }

    fn step(&self, py: Python<'_>, job: u64) -> PyResult<Step> {
        self.0.resume(py, job, |task| {
            let mut generation = task.resume();
            let before = generation.tokens().len();
            let piece = generation.next().transpose()?;
            Ok((piece, generation.tokens()[before..].to_vec(), generation.finish().map(Finish::name)))
        })
    }
}

#[pyclass(frozen, module = "vitric._native")]
pub struct Embedder(Shared<vitric_tasks::Embedder>);

#[pymethods]
impl Embedder {
    #[new]
    fn new(graph: &Bound<'_, Graph>, device: &Device, half: bool) -> PyResult<Self> {
        Shared::new(graph, device, half, vitric_tasks::Embedder::new).map(Self)
    }

    fn device(&self, py: Python<'_>) -> PyResult<Device> {
        self.0.with(py, |task| Ok(Device(task.device().clone())))
    }

    /// Gives the vectors, the positions of the texts that were cut, and the length that they were cut to.
    fn embed<'py>(
        &self,
        py: Python<'py>,
        texts: Vec<String>,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<(Bound<'py, PyAny>, Vec<usize>, usize)> {
        let report = |done: usize| {
            let tell = |progress: &Py<PyAny>| Python::attach(|py| progress.call1(py, (done, texts.len())).err());
            let raised = progress.as_ref().filter(|_| done > 0).and_then(tell).map(crate::model::raise_after_call);
            if raised.is_some() || interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let (vectors, cut, limit) = self.0.with(py, |task| {
            let result = task.embed_with(&texts, report)?;
            let vectors = TensorView::new(&result.values, &[texts.len(), result.dimensions])?.to_tensor()?;
            Ok((vectors, result.cut, task.max_tokens()))
        })?;
        Ok((numpy::array_or_tensor(py, vectors)?, cut, limit))
    }
}

#[derive(FromPyObject)]
enum SoundSource {
    /// The bytes of `f32` samples, and their rate.
    Samples(PyBackedBytes, u32),
    File(PathBuf),
}

/// The text, start and end of the next segment, and the language.
type Heard = (Option<(String, f64, f64)>, Option<String>);

#[pyclass(frozen, module = "vitric._native")]
pub struct Transcriber(Shared<vitric_tasks::Transcriber>);

#[pymethods]
impl Transcriber {
    #[new]
    fn new(graph: &Bound<'_, Graph>, device: &Device, half: bool) -> PyResult<Self> {
        Shared::new(graph, device, half, vitric_tasks::Transcriber::new).map(Self)
    }

    fn device(&self, py: Python<'_>) -> PyResult<Device> {
        self.0.with(py, |task| Ok(Device(task.device().clone())))
    }

    fn start(&self, py: Python<'_>, sound: SoundSource, language: Option<String>, translate: bool) -> PyResult<u64> {
        self.0.start(py, |task| {
            let sound = match &sound {
                SoundSource::File(path) => Sound::open(path),
                SoundSource::Samples(bytes, rate) => {
                    Sound::new(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect(), *rate)
                }
            };
            task.transcribe(&sound?, &SpeechOptions { language, translate }).map(drop)
        })
    }

    fn step(&self, py: Python<'_>, job: u64) -> PyResult<Heard> {
        self.0.resume(py, job, |task| {
            let mut transcription = task.resume();
            let segment = transcription.next().transpose()?.map(|segment| (segment.text, segment.start, segment.end));
            Ok((segment, transcription.language().map(String::from)))
        })
    }
}

#[derive(FromPyObject)]
pub enum PictureSource {
    /// Rows of RGB bytes, the width and the height.
    Pixels(PyBackedBytes, usize, usize),
    File(PathBuf),
}

impl PictureSource {
    fn read(&self) -> Result<Picture> {
        match self {
            Self::Pixels(pixels, width, height) => Picture::new(pixels.to_vec(), *width, *height),
            Self::File(path) => Picture::open(path),
        }
    }
}

/// The input that a model from `export` takes for a picture.
#[pyfunction]
pub fn prepare_picture<'py>(py: Python<'py>, graph: &Graph, picture: PictureSource) -> PyResult<Bound<'py, PyAny>> {
    numpy::array_or_tensor(py, py.detach(|| picture.read()?.prepared_for(&graph.0)).map_err(exception)?)
}

/// A label, its class, its score and its box.
type Found = (String, usize, f32, Option<(f32, f32, f32, f32)>);

#[pyclass(frozen, module = "vitric._native")]
pub struct Recognizer(Shared<vitric_tasks::Recognizer>);

#[pymethods]
impl Recognizer {
    #[new]
    fn new(graph: &Bound<'_, Graph>, device: &Device, half: bool) -> PyResult<Self> {
        Shared::new(graph, device, half, vitric_tasks::Recognizer::new).map(Self)
    }

    fn device(&self, py: Python<'_>) -> PyResult<Device> {
        self.0.with(py, |task| Ok(Device(task.device().clone())))
    }

    fn recognize(&self, py: Python<'_>, picture: PictureSource, threshold: Option<f32>) -> PyResult<Vec<Found>> {
        let findings = self.0.with(py, |task| match threshold {
            Some(threshold) => task.recognize_above(&picture.read()?, threshold),
            None => task.recognize(&picture.read()?),
        })?;
        Ok(findings.into_iter().map(|own| (own.label, own.class, own.score, own.bounds.map(Into::into))).collect())
    }
}
