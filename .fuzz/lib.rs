//! What the fuzz targets share.

use vitric_ir::{Import, Result};

/// Takes what a reader made on to a verified graph, as loading a model does. An error is fine, and a panic is not.
pub fn finish(read: Result<Import>) {
    if let Some(mut import) = read.ok().filter(|import| import.unsupported.is_empty())
        && import.graph.verify().is_ok()
    {
        import.graph.remove_unused();
    }
}

/// An input as the parts of a container, with a zero byte between them. The last one takes all the rest.
///
/// Almost any change to a real container breaks its offsets or checksums, and would never reach what is inside.
pub fn parts<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |&byte| byte == 0);
    [(); N].map(|()| parts.next().unwrap_or_default())
}
