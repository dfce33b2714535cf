//! The `word_count` example, as a process.

use std::collections::BTreeMap;
use std::process::Output;

use crate::support::example;

const MODES: [&[&str]; 4] =
    [&[], &["--no-acks"], &["--workers", "2"], &["--workers", "2", "--no-acks"]];

fn word_count(contents: &[&[u8]], flags: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let names: Vec<String> = (0..contents.len()).map(|nth| format!("{nth}.txt")).collect();
    names
        .iter()
        .zip(contents)
        .for_each(|(name, it)| std::fs::write(folder.path().join(name), it).unwrap());
    example("word_count").current_dir(&folder).args(names).args(flags).output().unwrap()
}

fn recount(text: &str) -> String {
    let mut counts = BTreeMap::<&str, u64>::new();
    text.split_ascii_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.iter().map(|(word, count)| format!("{count}\t{word}\n")).collect()
}

fn assert_prints(contents: &[&[u8]], flags: &[&str], expected: &str) {
    let output = word_count(contents, &[flags, &["--top", "0"]].concat());
    assert!(output.status.success(), "{flags:?}: {}", String::from_utf8_lossy(&output.stderr));
    assert!(output.stdout == expected.as_bytes(), "{flags:?} gave other counts");
}

#[test]
fn every_mode_equals_a_plain_recount() {
    let text = [include_str!("../../LICENSE-APACHE"), include_str!("../../README.md")]
        .map(|it| it.repeat(20));
    for flags in MODES {
        assert_prints(&[text[0].as_bytes(), text[1].as_bytes()], flags, &recount(&text.concat()));
    }
}

#[test]
fn files_as_people_save_them_count_alike() {
    assert_prints(&[b""], &[], "");
    assert_prints(
        &[b"\xef\xbb\xbfto be\r\nor not\rto", b"\xef\xbb\xbfbe"],
        &[],
        "2\tbe\n2\tto\n1\tnot\n1\tor\n",
    );
}

#[test]
fn a_line_of_10_mb_works_even_as_one_word() {
    let text =
        format!("{} {}", "x".repeat(10 << 20), format!("{} ", "y".repeat(999)).repeat(10_000));
    for flags in [MODES[0], MODES[2]] {
        assert_prints(&[text.as_bytes()], flags, &recount(&text));
    }
}

#[test]
fn it_shows_the_top_ten_of_the_readme_by_default() {
    let top: Vec<_> =
        recount(include_str!("../../README.md")).lines().take(10).map(String::from).collect();
    assert!(String::from_utf8(word_count(&[], &[]).stdout).unwrap().lines().eq(top));
}

#[test]
fn a_bad_file_is_named_and_nothing_is_printed() {
    for flags in [MODES[0], MODES[2]] {
        let missing = word_count(&[], &[flags, &["absent.txt"]].concat());
        let latin = word_count(&[b"fine", b"fine\ncaf\xe9"], flags);
        for (output, cause) in
            [(missing, "absent.txt: No such file"), (latin, "1.txt: line 2 is not UTF-8")]
        {
            assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
            assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        }
    }
    assert_eq!(word_count(&[], &["--workers", "0"]).status.code(), Some(2));
}
