use crate::Folder;

/// A function of `%x: f32[2, 2]`. Each line defines the next value, and `T` is its type.
fn model(folder: &Folder, lines: &[&str]) {
    let body: String = lines.iter().enumerate().map(|(number, line)| format!("%{number} = {line}\n")).collect();
    let text = format!("func.func @main(%x: T) -> T {{\n{body}return %{} : T\n}}", lines.len() - 1);
    folder.write("m.mlir", text.replace(" T", " !torch.vtensor<[2,2],f32>"));
}

fn input(folder: &Folder, name: &str, values: [f32; 4]) {
    folder.write_npy(name, "<f4", false, "2, 2", &values.map(f32::to_le_bytes).concat());
}

#[test]
fn a_right_device_agrees() {
    let text = Folder::new().succeeds("check model.pt2 --input seven.npy --device cpu");
    assert!(text.contains("digit against the reference: equal"), "{text}");
    assert!(text.contains("probabilities against the reference: agrees"), "{text}");
    assert!(!text.contains("first"), "{text}");
}

#[test]
fn an_overflow_in_half_precision_is_traced_to_its_operator() {
    let folder = Folder::new();
    let (square, negate) = ("torch.aten.mul.Tensor %0, %0 : T, T -> T", "torch.aten.neg %2 : T -> T");
    model(&folder, &["torch.aten.neg %x : T -> T", square, "torch.aten.mm %1, %x : T, T -> T", negate]);
    input(&folder, "x.npy", [1.0, 300.0, 2.0, 3.0]);
    folder.succeeds("check m.mlir --input x.npy --device cpu");
    let outcome = folder.run_with("check m.mlir --input x.npy --device cpu --precision half", &[]);
    assert_eq!(outcome.status, 1, "{}", outcome.stderr);
    for finding in ["first to diverge: ", "first f16 overflow: "] {
        let line = outcome.stdout.lines().find(|line| line.starts_with(finding)).expect(&outcome.stdout);
        assert!(line.ends_with("torch.aten.mm at line 4, column 1"), "{line}");
    }
    assert!(outcome.stdout.contains("2 of 4 elements differ"), "{}", outcome.stdout);
}

#[test]
fn the_first_nan_is_found() {
    let folder = Folder::new();
    model(&folder, &["torch.aten.neg %x : T -> T", "torch.aten.sqrt %0 : T -> T", "torch.aten.exp %1 : T -> T"]);
    input(&folder, "x.npy", [-1.0, -2.0, 3.0, -4.0]);
    let text = folder.succeeds("check m.mlir --input x.npy --device cpu");
    assert!(text.contains("first NaN: torch.aten.sqrt") && !text.contains("An input"), "{text}");
    input(&folder, "x.npy", [-1.0, f32::NAN, -3.0, -4.0]);
    let text = folder.succeeds("check m.mlir --input x.npy --device cpu");
    assert!(text.contains("first NaN: torch.aten.neg") && text.contains("An input"), "{text}");
}

#[test]
fn the_users_own_outputs_are_compared() {
    let folder = Folder::new();
    model(&folder, &["torch.aten.neg %x : T -> T"]);
    input(&folder, "x.npy", [1.0, 2.0, 3.0, 4.0]);
    input(&folder, "right.npy", [-1.0, -2.0, -3.0, -4.0]);
    input(&folder, "wrong.npy", [-1.0, -2.0, -3.5, -4.0]);
    let command = |rest: &str| format!("check m.mlir --input x.npy --device cpu --expect {rest}");
    assert!(folder.succeeds(&command("right.npy")).contains("against the expected: equal"));
    let outcome = folder.run_with(&command("wrong.npy"), &[]);
    assert_eq!(outcome.status, 1);
    assert!(outcome.stdout.contains("at [1, 0], is -3.0 and not -3.5"), "{}", outcome.stdout);
    assert!(outcome.stdout.contains("The reference differs from it too"), "{}", outcome.stdout);
    folder.succeeds(&command("wrong.npy --tolerance 0.1"));

    folder.succeeds("run m.mlir --input x.npy --device reference --outputs own.safetensors");
    assert!(folder.succeeds(&command("own.safetensors")).contains("against the expected: equal"));
    folder.write_safetensors("other.safetensors", "logits", &[1], &[0; 4]);
    folder.fails(&command("other.safetensors"), 1, "`logits`: it is none of the outputs");
    folder.write_safetensors("flat.safetensors", "output0", &[4], &[0; 16]);
    assert!(folder.run_with(&command("flat.safetensors"), &[]).stdout.contains("the shape is [2, 2], not [4]"));
}

#[test]
fn a_later_call_is_checked_from_the_state_that_it_starts_with() {
    let folder = Folder::new();
    let text = "tosa.variable @sum = dense<0.0> : T
        func.func @main(%x: T) -> T {
          %zero = tosa.const values(dense<0.0> : Z) : () -> Z
          %0 = tosa.variable_read @sum : T
          %1 = tosa.add %0, %x : (T, T) -> T
          tosa.variable_write @sum, %1 : T
          %2 = tosa.matmul %1, %x, %zero, %zero : (T, T, Z, Z) -> T
          %3 = tosa.abs %2 : (T) -> T
          return %3 : T
        }";
    folder.write("m.mlir", text.replace('T', "tensor<1x1x1xf32>").replace('Z', "tensor<1xf32>"));
    folder.write_safetensors("x.safetensors", "input0", &[1, 1, 1], &40_000f32.to_le_bytes());
    let command = "check m.mlir --device cpu --precision half --inputs x.safetensors";
    folder.succeeds(command);
    let outcome = folder.run_with(&format!("{command} --inputs x.safetensors"), &[]);
    assert_eq!(outcome.status, 1);
    assert!(outcome.stdout.contains("first to diverge: MATMUL"), "{}", outcome.stdout);
}
