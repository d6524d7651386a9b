//! The committed header is what the sources give.

use std::path::Path;

#[test]
fn the_header_is_up_to_date() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let sources = [
        "../../crates/vitric/src/dlpack.rs",
        "src/status.rs",
        "src/codes.rs",
        "src/value.rs",
        "src/model.rs",
        "src/function.rs",
        "src/session.rs",
        "src/resident.rs",
        "src/operator.rs",
    ];
    let builder =
        cbindgen::Builder::new().with_config(cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap());
    let mut generated = Vec::new();
    sources
        .iter()
        .fold(builder, |builder, source| builder.with_src(folder.join(source)))
        .generate()
        .unwrap()
        .write(&mut generated);

    let header = folder.join("include/vitric.h");
    if std::env::var_os("VITRIC_WRITE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    assert!(
        std::fs::read(&header).unwrap() == generated,
        "vitric.h is stale: run `VITRIC_WRITE_HEADER=1 cargo test --test header`"
    );
}
