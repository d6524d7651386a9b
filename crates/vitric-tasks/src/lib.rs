//! Whole tasks over vitric's models: text in and out, embeddings, speech and pictures.
//!
//! Each type takes a `.vitric` file that `vitric export` wrote, which has the tokenizer, labels and settings too.
//!
//! | Type | Feature | Does |
//! | --- | --- | --- |
//! | [`TextGenerator`] | `text` | Chats, continues, translates or summarises, a piece at a time |
//! | [`Embedder`] | `text` | Gives a vector for each text |
//! | [`Transcriber`] | `sound` | Writes down what a [`Sound`] says |
//! | [`Recognizer`] | `pictures` | Names or finds what a [`Picture`] shows |
//!
//! ```no_run
//! use vitric::Device;
//! use vitric_tasks::{Sampling, TextGenerator};
//!
//! let mut generator = TextGenerator::load("smollm2.vitric", &Device::auto()?)?;
//! for piece in generator.generate("Why is the sky blue?", &Sampling::default())? {
//!     print!("{}", piece?);
//! }
//! # Ok::<(), vitric::Error>(())
//! ```

#![cfg_attr(not(all(feature = "pictures", feature = "sound")), allow(dead_code, reason = "the tasks share settings"))]

#[cfg(feature = "text")]
mod embed;
#[cfg(feature = "text")]
mod generate;
#[cfg(feature = "pictures")]
mod pictures;
#[cfg(feature = "sound")]
mod speech;
mod task;
#[cfg(feature = "text")]
mod tokens;

#[cfg(feature = "text")]
pub use embed::{Embedder, Embeddings};
#[cfg(feature = "text")]
pub use generate::{Finish, Generation, Message, Sampling, TextGenerator, load_language_model};
#[cfg(feature = "pictures")]
pub use pictures::{Finding, Picture, Recognizer};
#[cfg(feature = "sound")]
pub use speech::{Segment, Sound, SpeechOptions, Transcriber, Transcription};
pub use task::Task;
