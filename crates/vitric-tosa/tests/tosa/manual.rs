use std::fs;

const START: &str = "<!-- generated: VITRIC_BLESS=1 cargo test -p vitric-tosa manual -->\n";

#[test]
fn the_support_table_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tosa.md");
    let page = fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    let (prose, table) = page.split_once(START).unwrap();
    if std::env::var_os("VITRIC_BLESS").is_some() {
        return fs::write(path, [prose, START, &vitric_tosa::support_table()].concat()).unwrap();
    }
    assert_eq!(table, vitric_tosa::support_table(), "{START}");
}

#[test]
fn the_table_has_as_many_operators_and_rows_as_the_specification() {
    let table = vitric_tosa::support_table();
    let lines = table.lines().skip(2).take_while(|line| !line.is_empty());
    let (draft, operators): (Vec<&str>, Vec<&str>) = lines.partition(|line| line.contains("EXT-SHAPE"));
    assert_eq!(draft.len(), 15);
    let rows = |line: &&str| 1 + line.matches(", ").count() + line.matches("<br>").count();
    assert_eq!((operators.len(), operators.iter().map(rows).sum::<usize>()), (75, 389));
}
