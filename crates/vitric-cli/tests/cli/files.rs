use safetensors::SafeTensors;

use crate::Folder;

#[test]
fn an_npy_file_reads_alike_in_any_order_of_axes_and_bytes() {
    let folder = Folder::new();
    let pixels = folder.seven();
    let by_columns: Vec<u8> = (0..64).flat_map(|i| pixels[4 * (i % 8 * 8 + i / 8)..][..4].to_vec()).collect();
    let swapped = |bytes: &[u8]| bytes.chunks(4).flat_map(|pixel| pixel.iter().rev().copied()).collect::<Vec<u8>>();
    folder.succeeds("run model.pt2 --device cpu --input seven.npy --output-dir plain");
    for (descr, fortran, data) in
        [("<f4", true, by_columns.clone()), (">f4", false, swapped(&pixels)), (">f4", true, swapped(&by_columns))]
    {
        folder.write_npy("a=b.npy", descr, fortran, "1, 1, 8, 8", &data);
        for argument in ["a=b.npy", "image=a=b.npy", "input0=a=b.npy"] {
            folder.succeeds(&format!("run model.pt2 --device cpu --input {argument} --output-dir other/deeper"));
            assert_eq!(folder.read("other/deeper/probabilities.npy"), folder.read("plain/probabilities.npy"));
        }
    }
    let digit = folder.read("plain/digit.npy");
    assert_eq!(npyz::NpyFile::new(&digit[..]).unwrap().into_vec::<i64>().unwrap(), [7]);
}

#[test]
fn several_inputs_are_successive_calls() {
    let folder = Folder::new();
    folder.write_safetensors("a.safetensors", "image", &[3, 1, 8, 8], &folder.seven().repeat(3));
    folder.write_safetensors("b.safetensors", "input0", &[1, 1, 8, 8], &folder.seven());
    folder.succeeds("run model.pt2 --inputs a.safetensors --outputs a.out --inputs b.safetensors --outputs b.out");
    for (file, count) in [("a.out", 3), ("b.out", 1)] {
        let bytes = folder.read(file);
        assert_eq!(
            SafeTensors::deserialize(&bytes).unwrap().tensor("digit").unwrap().data(),
            7i64.to_le_bytes().repeat(count)
        );
    }
}

#[test]
fn a_failed_run_leaves_the_outputs_as_they_were() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("out/probabilities.npy")).unwrap();
    folder.write("out/digit.npy", "old");
    folder.fails("run model.pt2 --input seven.npy --output-dir out", 1, "probabilities.npy: cannot be written");
    assert_eq!(folder.read("out/digit.npy"), b"old");
    assert_eq!(std::fs::read_dir(folder.path("out")).unwrap().count(), 2);
}
