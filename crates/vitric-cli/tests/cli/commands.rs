use crate::Folder;

#[test]
fn run_prints_the_prediction_on_every_device() {
    for device in ["auto", "cpu", "vulkan", "vulkan:0", "reference"] {
        let outcome = Folder::new().run_with(&format!("run model.pt2 --input seven.npy --device {device}"), &[]);
        assert!(
            outcome.stdout.starts_with("digit: i64[1] = [7]\nprobabilities: f32[1, 10] = [0.0000, "),
            "{}",
            outcome.stderr
        );
        assert_eq!(outcome.stderr.contains("device: "), device == "auto");
    }
}

#[test]
fn bench_reports_its_figures_as_json() {
    let folder = Folder::new();
    for device in ["cpu", "vulkan"] {
        let text = folder.succeeds(&format!("bench model.pt2 --input seven.npy --device {device} --threads 1 --json"));
        let report: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert!(
            ["median_ms", "device_ms", "load_ms", "runs"].iter().all(|key| report[key].as_f64().unwrap() > 0.0),
            "{text}"
        );
        assert!(report["device"].as_str().unwrap().starts_with(device), "{text}");
        assert!(device != "cpu" || report["median_ms"] == report["device_ms"], "{text}");
    }
}

#[test]
fn inspect_shows_the_signature_and_the_graph() {
    let folder = Folder::new();
    let text = folder.succeeds("inspect model.pt2");
    for line in [
        "  image: f32[s0, 1, 8, 8]",
        "  digit: i64[s0]",
        "  s0 (image.shape[0]): from 1 to 4096",
        "      2  aten.conv2d.default",
    ] {
        assert!(text.lines().any(|own| own == line), "{line} is not in\n{text}");
    }
    assert!(folder.succeeds("inspect model.pt2 --graph").contains("# aten.conv2d.default `conv2d` in layers.0"));
}

#[test]
fn the_listing_commands_list() {
    let folder = Folder::new();
    let devices = folder.succeeds("devices");
    assert!(
        ["cpu ", "vulkan:0 ", "reference "].iter().all(|id| devices.lines().any(|line| line.starts_with(id))),
        "{devices}"
    );
    assert!(folder.succeeds("ops list").contains("conv2d"));
}

#[test]
fn profile_prints_a_table_and_writes_a_trace() {
    let (folder, kernel) = (Folder::new(), "conv 1x8x8x32 over 144");
    assert!(folder.succeeds("profile model.pt2 --input seven.npy --device cpu --trace trace.json").contains(kernel));
    let trace: serde_json::Value = serde_json::from_slice(&folder.read("trace.json")).unwrap();
    let event = trace["traceEvents"].as_array().unwrap().iter().find(|event| event["name"] == kernel).unwrap();
    assert_eq!(event["args"]["flops"], 2 * 8 * 8 * 32 * 144);
    assert!(event["ts"].as_f64().unwrap() > 0.0);
}

#[test]
fn profile_writes_a_page_in_which_names_stay_text() {
    let folder = Folder::new();
    std::fs::rename(folder.path("model.pt2"), folder.path("<script>&.pt2")).unwrap();
    let table = folder.succeeds("profile <script>&.pt2 --input seven.npy --device cpu --in-order --html page.html");
    let page = String::from_utf8(folder.read("page.html")).unwrap();
    assert!(page.contains("<h1>&lt;script&gt;&amp;.pt2</h1>") && !page.contains("<script") && !page.contains("http"));
    assert_eq!(page.matches("<rect").count(), table.lines().count() - 2);
    assert!(page.contains("<circle") && page.contains("<polyline") && !page.contains("NaN"));
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = Folder::new().succeeds(&format!("completions {shell}"));
        assert!(script.contains("profile") && script.contains("in-order"), "{shell}");
    }
    assert!(Folder::new().succeeds("completions bash").contains("auto cpu vulkan reference"));
}
