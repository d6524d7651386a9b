//! A picture as rows of red, green and blue bytes.

use std::io::Cursor;
use std::path::Path;

use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};
use vitric::{Error, Result, TensorView};
use vitric_ir::{ensure, error};
use zune_jpeg::zune_core::options::DecoderOptions;

/// A larger picture is refused from its header.
const MOST_PIXELS: u64 = 1 << 27;

/// A picture with 8 bits of red, green and blue.
#[derive(Clone, Debug)]
pub struct Picture {
    pixels: Vec<u8>,
    /// Height, width and 3.
    shape: [usize; 3],
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(File, "the picture is damaged or cut short ({}); save or copy it again", cause.to_string().trim())
}

fn unreadable(cause: ImageError) -> Error {
    match cause {
        ImageError::Unsupported(_) => error!(File, "it is not a PNG or JPEG picture that vitric reads; convert it"),
        _ => damaged(cause),
    }
}

impl Picture {
    /// From rows of pixels, each of three bytes.
    pub fn new(pixels: Vec<u8>, width: usize, height: usize) -> Result<Self> {
        let shape = [height, width, 3];
        TensorView::new(&pixels, &shape)?;
        ensure!(!pixels.is_empty(), Argument, "the picture has no pixels: it is {width} by {height}");
        Ok(Self { pixels, shape })
    }

    /// Reads a PNG or JPEG file, and turns it as its EXIF data says. Transparency is dropped.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = std::fs::read(&path).map_err(|cause| error!(File, "{cause}"));
        file.and_then(|file| Self::decode(&file)).map_err(|error| error.at(path.as_ref().display()))
    }

    /// As [`Self::open`], from the bytes of the file.
    pub fn decode(file: &[u8]) -> Result<Self> {
        let format = image::guess_format(file).map_err(unreadable)?;
        let mut reader = ImageReader::with_format(Cursor::new(file), format);
        reader.no_limits();
        let mut decoder = reader.into_decoder().map_err(unreadable)?;
        let (width, height) = decoder.dimensions();
        let fits = u64::from(width) * u64::from(height) <= MOST_PIXELS;
        ensure!(fits, File, "the picture is {width} by {height}, and the limit is {MOST_PIXELS} pixels; shrink it");
        if format == ImageFormat::Jpeg {
            // `image` paints what is missing from a JPEG grey, and has no setting against that.
            let strict = DecoderOptions::default().set_strict_mode(true);
            let strict = strict.set_max_width(usize::MAX).set_max_height(usize::MAX);
            zune_jpeg::JpegDecoder::new_with_options(Cursor::new(file), strict).decode().map_err(damaged)?;
        }
        let orientation = decoder.orientation().map_err(unreadable)?;
        let mut picture = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
        picture.apply_orientation(orientation);
        let (width, height) = (picture.width() as usize, picture.height() as usize);
        Self::new(picture.into_rgb8().into_raw(), width, height)
    }

    /// The pixels in a row.
    pub fn width(&self) -> usize {
        self.shape[1]
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.shape[0]
    }

    /// The pixels, as `u8[height, width, 3]`.
    pub fn view(&self) -> TensorView<'_> {
        TensorView::new(&self.pixels, &self.shape).expect("`new` has checked the shape")
    }
}
