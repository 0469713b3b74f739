use roadstead_platform::globals::Output;

use super::*;
use crate::import::{files, render};

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let expected = objects(STUDIO);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": expected});
    let marked = format!("\u{feff}{}", STUDIO.replace('\n', "\r\n"));
    let lines: Vec<_> = expected.iter().map(Value::to_string).collect();
    let tabbed = serde_json::to_string_pretty(&list)
        .unwrap()
        .replace("  ", "\t");
    let forms: [(&str, Vec<u8>); 9] = [
        ("CRLF and a BOM", marked.clone().into()),
        (
            "UTF-16LE",
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        (
            "UTF-16BE",
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ),
        ("joined files", STUDIO.replace("---", "\u{feff}---").into()),
        (
            "empty documents",
            format!("---\n# none\n---\n{STUDIO}---\n").into(),
        ),
        (
            "a YAML list",
            serde_saphyr::to_string(&list).unwrap().into(),
        ),
        ("a JSON list", tabbed.into()),
        ("a JSON array", json!(expected).to_string().into()),
        ("JSON lines", lines.join("\n").into()),
    ];
    for (form, bytes) in forms {
        assert_eq!(parse(&bytes).expect(form), expected, "{form}");
    }
}

#[test]
fn the_output_reads_back_unchanged() {
    for output in [Output::Yaml, Output::Json] {
        let text = render(&objects(IMPORTED), output).unwrap();
        assert_eq!(objects(&text), objects(IMPORTED));
    }
}

#[test]
fn a_broken_file_is_refused_with_the_place_and_no_secret() {
    let cases: [(&[u8], &str); 7] = [
        (b"kind: Fleet\nspec: [1\nb: 2\n", "line"),
        (b"{\"kind\": \"A\", \"kind\": \"B\"}", "duplicate"),
        (b"a: 1\n{{- if .Values.on }}\nb: [\n", "render it first"),
        (b"kind: Fleet\n# caf\xe9\n", "line 2 is not UTF-8"),
        (b"kind: Fleet\n---\nhunter2\n", "document 2"),
        (b"kind: Secret\nstringData:\n  a: *hunter2\n", "line 3"),
        (
            b"kind: Secret\nstringData:\n  hunter2: a\n  hunter2: b\n",
            "line 4",
        ),
    ];
    for (bytes, expected) in cases {
        let error = format!("{:#}", parse(bytes).unwrap_err());
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn a_folder_gives_its_manifests_in_order() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("more")).unwrap();
    for name in ["b.yml", "a.JSON", "notes.md", ".hidden.yaml", "more/c.yaml"] {
        let object = json!({"metadata": {"name": name}});
        std::fs::write(folder.path().join(name), object.to_string()).unwrap();
    }
    let all = ["a.JSON", "b.yml", "more/c.yaml"];
    for (recursive, expected) in [(false, &all[..2]), (true, &all[..])] {
        let sources = files::read(&[folder.path().into()], recursive).unwrap();
        assert_eq!(
            sources.iter().filter_map(Source::name).collect::<Vec<_>>(),
            expected
        );
    }
}
