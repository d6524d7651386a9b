//! Text files as editors save them.

use std::io;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

/// The text of a file. See [`decode_text`].
pub fn read_text(path: &Path) -> io::Result<String> {
    decode_text(&std::fs::read(path)?)
}

/// UTF-8 or, after a byte order mark, UTF-16. Its lines end in `\n`, whatever they did.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let bytes = &bytes[mark..];
    match encoding.decode_without_bom_handling_and_without_replacement(bytes) {
        Some(text) if !text.contains('\0') => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        _ => {
            let text = encoding.decode_without_bom_handling(bytes).0;
            let before = text.split(['\0', char::REPLACEMENT_CHARACTER]).next().unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            let cause = format!("line {line} is not {} text; save the file as UTF-8", encoding.name());
            Err(io::Error::new(io::ErrorKind::InvalidData, cause))
        }
    }
}
