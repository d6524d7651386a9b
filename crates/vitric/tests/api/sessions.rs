//! Several functions over one set of weights, and their sessions. `scripts/torch_fixtures/package.py` has the model.

use vitric::{
    Argument, CompileOptions, DType, Device, ErrorKind, LoadOptions, Model, Precision, Result, Session, Tensor,
    TensorView,
};
use vitric_ir::{Builder, Import};

use crate::{cpu, devices, torch};

const WIDTH: usize = 96;

fn package(share_state: bool) -> Model {
    Model::load_with(torch::path("package", "pt2"), &LoadOptions::default().share_state(share_state)).unwrap()
}

fn again(model: &Model, options: &LoadOptions) -> Result<Model> {
    let mut bytes = Vec::new();
    model.write(&mut bytes)?;
    Model::from_bytes(bytes, options)
}

fn session(model: &Model, device: &Device) -> Session {
    model.compile(device).unwrap().session().unwrap()
}

fn index(value: &[i64; 1]) -> Argument<'_> {
    TensorView::new(value, &[1]).unwrap().into()
}

/// Puts twice the token in a row of the cache, and gives the start of each row.
fn write(session: &mut Session, token: i64, place: i64) -> Result<Vec<f64>> {
    Ok(session["write"].call(&[index(&[token]), index(&[place])])?.get("output0")?.to_f64())
}

/// Gives twice what a row of the cache holds.
fn read(session: &mut Session, place: i64) -> f64 {
    session["read"].call(&[index(&[place])]).unwrap().get("output0").unwrap().to_f64()[0].round()
}

#[test]
fn a_function_sees_what_another_wrote_only_if_state_is_shared() -> Result<()> {
    for (shared, name, seen) in [(true, "cache", 12.0), (false, "write/cache", 0.0)] {
        for model in [package(shared), again(&package(shared), &LoadOptions::default())?] {
            assert!(model.functions().map(|(name, _)| name).eq(["write", "read"]));
            assert!(model.variables().iter().map(|variable| variable.name()).eq([name]));
            for device in devices() {
                let mut session = session(&model, &device);
                assert_eq!(read(&mut session, 1), 0.0);
                assert_eq!(write(&mut session, 3, 1)?, [0.0, 6.0, 0.0, 0.0]);
                assert_eq!(read(&mut session, 1), seen, "{device}");
                assert_eq!(write(&mut session, 5, 2)?, [0.0, 6.0, 10.0, 0.0]);
            }
        }
    }
    Ok(())
}

#[test]
fn sessions_are_apart_and_their_state_can_be_forked_saved_and_restored() -> Result<()> {
    let model = package(true);
    let mut elsewhere = session(&model, &cpu());
    for device in devices() {
        let mut first = session(&model, &device);
        write(&mut first, 3, 0)?;
        let mut fork = first.fork()?;
        let mut fresh = first.compiled().session()?;
        let saved = first.state().read("cache")?;
        assert_eq!(saved.view().to_f64()[WIDTH - 1..][..2], [6.0, 0.0]);
        assert_eq!(write(&mut first, 4, 1)?, [6.0, 8.0, 0.0, 0.0]);
        assert_eq!(write(&mut fork, 5, 2)?, [6.0, 0.0, 10.0, 0.0]);
        assert_eq!(write(&mut fresh, 1, 3)?, [0.0, 0.0, 0.0, 2.0]);

        fresh.state().write("cache", &saved)?;
        assert_eq!([0, 3].map(|place| read(&mut fresh, place)), [12.0, 0.0]);
        elsewhere.state().copy_from(fork.state())?;
        assert_eq!(read(&mut elsewhere, 2), 20.0);
        fork.state().reset()?;
        assert_eq!([read(&mut fork, 0), read(&mut first, 0)], [0.0, 12.0]);
    }
    Ok(())
}

#[test]
fn a_failure_leaves_shared_state_as_it_was_or_loses_it_for_all() -> Result<()> {
    for device in devices() {
        let mut session = session(&package(true), &device);
        write(&mut session, 3, 0)?;
        assert_eq!(write(&mut session, 99, 0).unwrap_err().kind(), ErrorKind::Argument);
        let saved = session.state().read("cache")?;
        let narrow = Tensor::zeros(DType::F32, &[4, 1])?;
        let refusal = |values: &[(&str, Argument)]| session.state().write_all(values).unwrap_err().to_string();
        let zeros = Tensor::zeros(DType::F32, &[4, WIDTH])?;
        assert!(refusal(&[("cache", (&narrow).into())]).contains("`cache`: expected f32[4, 96], got f32[4, 1]"));
        assert!(refusal(&[("cache", (&zeros).into()), ("other", 1.into())]).contains("no variable `other`, only"));
        assert_eq!(read(&mut session, 0), 12.0);

        session["write"].refuse_until_reset("of a test");
        let errors =
            [session["read"].call(&[index(&[0])]).err(), session.state().read("cache").err(), session.fork().err()];
        assert!(errors.iter().all(|error| error.as_ref().unwrap().to_string().contains("because of a test")));
        session.state().write("cache", &saved)?;
        assert_eq!(read(&mut session, 0), 12.0);
    }
    Ok(())
}

#[test]
fn what_is_ambiguous_or_of_another_model_is_refused() -> Result<()> {
    let (shared, apart) = (package(true).compile(&cpu())?, package(false).compile(&cpu())?);
    let refusals = [
        (shared.instantiate().err(), "several functions (`write`, `read`)"),
        (shared.session()?.function("other").err(), "no function `other`, only `write`, `read`"),
        (shared.function("read")?.instantiate_on(&apart.new_state()?).err(), "of another model"),
        (shared.new_state()?.copy_from(&apart.new_state()?).err(), "other variables"),
        (again(&package(false), &LoadOptions::default().share_state(true)).err(), "compile the .pt2 file again"),
    ];
    for (error, expected) in refusals {
        assert!(error.as_ref().unwrap().to_string().contains(expected), "{error:?}");
    }
    Ok(())
}

#[test]
fn a_file_whose_shared_variables_differ_is_refused() {
    let with = |shape: usize, value: i64| {
        let mut b = Builder::new();
        b.variable("total", vitric_ir::Tensor::from_fn(DType::I32, vec![shape], |_| value.into()));
        Import { graph: b.finish(), ..Import::default() }
    };
    for (other, expected) in [(with(3, 0), "it is i32[2] in `a` and i32[3] in `b`"), (with(2, 1), "other values")] {
        let first = with(2, 0);
        let mut bytes = Vec::new();
        let functions = vec![("a".into(), &first), ("b".into(), &other)];
        let neutral = vitric_file::Neutral {
            name: "pair".into(),
            functions,
            shares_state: true,
            tosa: None,
            assets: Default::default(),
        };
        vitric_file::write(&neutral, None, &mut bytes, &|_| {}).unwrap();
        assert!(Model::from_bytes(bytes, &LoadOptions::default()).unwrap_err().to_string().contains(expected));
    }
}

#[test]
fn a_second_function_adds_no_weights_whether_stored_folded_or_packed() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let model = package(true);
    let path = folder.path().join("package.vitric");
    for precision in [Precision::Model, Precision::Half] {
        let options = CompileOptions::default().precision(precision);
        let size = |model: &Model| model.save_for(&path, &cpu(), &options).map(|()| path.metadata().unwrap().len());
        let alone = size(&model.function("write")?)?;
        let both = size(&model)?;
        assert!(both - alone < (WIDTH * WIDTH * DType::F16.size() / 2) as u64, "{alone} and {both} bytes");

        let saved = Model::load(&path)?;
        let mut session = saved.compile_with(&cpu(), &options)?.session()?;
        write(&mut session, 3, 1)?;
        assert_eq!(read(&mut session, 1), 12.0);
        let mut only = saved.function("read")?.compile_with(&cpu(), &options)?.session()?;
        only.state().copy_from(session.state())?;
        assert_eq!(read(&mut only, 1), 12.0);
    }
    Ok(())
}
