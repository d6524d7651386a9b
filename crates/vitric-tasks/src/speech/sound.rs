//! Sound as one channel of samples.

use std::fs::File;
use std::io;
use std::path::Path;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters};
use symphonia::core::codecs::audio::AudioDecoderOptions;
use symphonia::core::errors::Error as SoundError;
use symphonia::core::formats::TrackType;
use symphonia::core::formats::probe::Hint;
use symphonia::core::io::MediaSourceStream;
use vitric::{Error, Result};
use vitric_ir::{ensure, error};

const RATES: std::ops::RangeInclusive<u32> = 1_000..=768_000;
/// Twelve hours at 48 kHz, which take 8 GB.
const MOST_SAMPLES: usize = 1 << 31;

/// A recording with one channel.
#[derive(Clone, Debug)]
pub struct Sound {
    samples: Vec<f32>,
    rate: u32,
}

fn damaged(cause: SoundError) -> Error {
    match cause {
        SoundError::Unsupported(_) => {
            error!(File, "it is not a WAV, FLAC or MP3 file that vitric reads ({cause}); convert it to one of those")
        }
        SoundError::IoError(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
            error!(File, "the sound is cut short; record or copy it again")
        }
        SoundError::IoError(cause) => error!(File, "{cause}"),
        _ => error!(File, "the sound is damaged ({cause}); record or copy it again"),
    }
}

impl Sound {
    /// From samples in `-1..=1`, `rate` of them to a second.
    pub fn new(samples: Vec<f32>, rate: u32) -> Result<Self> {
        ensure!(RATES.contains(&rate), Argument, "expected a sample rate in {RATES:?}, got {rate}");
        ensure!(!samples.is_empty(), Argument, "the sound has no samples");
        let wrong = samples.iter().position(|sample| !sample.is_finite());
        ensure!(wrong.is_none(), Argument, "sample {} of the sound is not a finite number", wrong.unwrap_or(0));
        Ok(Self { samples, rate })
    }

    /// Reads a WAV, FLAC or MP3 file, and takes the mean of its channels.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = File::open(&path).map_err(|cause| error!(File, "{cause}"));
        file.and_then(Self::read).map_err(|error| error.at(path.as_ref().display()))
    }

    fn read(file: File) -> Result<Self> {
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        let stream = MediaSourceStream::new(Box::new(file), Default::default());
        let probe = symphonia::default::get_probe();
        let mut format = probe.probe(&Hint::new(), stream, Default::default(), Default::default()).map_err(damaged)?;
        let no_track = || error!(File, "it has no track of sound");
        let track = format.default_track(TrackType::Audio).ok_or_else(no_track)?;
        let (id, promised) = (track.id, track.num_frames);
        let codec = track.codec_params.as_ref().and_then(|parameters| parameters.audio()).ok_or_else(no_track)?;
        let options = AudioDecoderOptions::default().verify(true);
        let mut decoder = symphonia::default::get_codecs().make_audio_decoder(codec, &options).map_err(damaged)?;
        let promise = Promise::new(format.format_info().short_name, promised, codec.bits_per_sample, length);

        let (mut samples, mut rate, mut frames) = (Vec::new(), None, Vec::<f32>::new());
        loop {
            let packet = match format.next_packet() {
                Ok(Some(packet)) if packet.track_id != id => continue,
                Ok(Some(packet)) => packet,
                Ok(None) => break,
                Err(SoundError::IoError(cause)) if cause.kind() == io::ErrorKind::UnexpectedEof => break,
                Err(cause) => return Err(damaged(cause)),
            };
            let decoded = decoder.decode(&packet).map_err(damaged)?;
            let (own_rate, channels) = (decoded.spec().rate(), decoded.spec().channels().count().max(1));
            ensure!(*rate.get_or_insert(own_rate) == own_rate, File, "its sample rate changes; convert it to one rate");
            decoded.copy_to_vec_interleaved(&mut frames);
            samples.extend(frames.chunks_exact(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32));
            ensure!(samples.len() <= MOST_SAMPLES, File, "it has more than {MOST_SAMPLES} samples; split it");
        }
        promise.check(samples.len() as u64)?;
        let is_sound = decoder.finalize().verify_ok != Some(false);
        ensure!(is_sound, File, "the sound is damaged (its checksum is wrong); record or copy it again");
        Self::new(samples, rate.unwrap_or(*RATES.start()))
    }

    /// Its length.
    pub fn seconds(&self) -> f64 {
        self.samples.len() as f64 / f64::from(self.rate)
    }

    /// Its samples at another rate.
    pub(crate) fn at_rate(&self, rate: u32) -> Result<Vec<f32>> {
        const CHUNK: usize = 1024;
        /// The length of the filter, in samples at the lower of the two rates.
        const TAPS: usize = 128;
        if rate == self.rate {
            return Ok(self.samples.clone());
        }
        let failed = |cause: &dyn std::error::Error| error!(Argument, "cannot resample to {rate} Hz: {cause}");
        let filter = SincInterpolationParameters::default().sinc_len(TAPS * self.rate.div_ceil(rate) as usize);
        let mut resampler =
            Async::new_sinc(f64::from(rate) / f64::from(self.rate), 1.0, &filter, CHUNK, 1, FixedAsync::Input)
                .map_err(|cause| failed(&cause))?;
        let input = InterleavedSlice::new(&self.samples, 1, self.samples.len()).map_err(|cause| failed(&cause))?;
        Ok(resampler.process_all(&input, self.samples.len(), None).map_err(|cause| failed(&cause))?.take_data())
    }
}

/// The number of samples that a file's header states, where that can be trusted.
struct Promise(Option<u64>);

impl Promise {
    fn new(format: &str, samples: Option<u64>, bits: Option<u32>, file_bytes: u64) -> Self {
        /// A program that writes WAV to a pipe cannot know the length, and states one of 2 or 4 GB.
        const UNKNOWN_BYTES: u64 = 0x7ff0_0000 / 8;
        /// An MP3's count may be an estimate, and may include the encoder's padding.
        const MP3_SLACK: u64 = 4 * 1152;
        let bytes = |samples: u64| samples.saturating_mul(bits.unwrap_or(8).into()) / 8;
        Self(match format {
            "wave" => samples.filter(|&samples| bytes(samples) < UNKNOWN_BYTES || file_bytes > UNKNOWN_BYTES),
            "flac" => samples,
            _ => samples.map(|samples| (samples - samples / 10).saturating_sub(MP3_SLACK)),
        })
    }

    fn check(&self, samples: u64) -> Result<()> {
        let is_whole = self.0.is_none_or(|least| samples >= least);
        ensure!(is_whole, File, "the sound is cut short or damaged: it has fewer samples than it says; copy it again");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Sound;

    #[test]
    fn resampling_keeps_a_tone_and_drops_one_that_the_new_rate_cannot_hold() {
        let power = |hertz: f64, rate: u32| {
            let samples =
                (0..rate).map(|at| (std::f64::consts::TAU * hertz * f64::from(at) / f64::from(rate)).sin() as f32);
            let resampled = Sound { samples: samples.collect(), rate }.at_rate(16_000).unwrap();
            assert!(resampled.len().abs_diff(16_000) <= 1, "{rate} Hz gave {} samples", resampled.len());
            resampled[4000..12_000].iter().map(|x| x * x).sum::<f32>() / 4000.0
        };
        for rate in [8000, 22_050, 44_100, 192_000] {
            assert!((power(3000.0, rate) - 1.0).abs() < 1e-3, "{rate} Hz");
        }
        assert!(power(9000.0, 44_100) < 1e-8 && power(9000.0, 192_000) < 1e-8);
    }
}
