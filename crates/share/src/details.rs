//! The words that change an answer while they hardly move an embedding.

const NEGATIONS: [&str; 17] = [
    "not", "no", "never", "none", "nor", "neither", "nothing", "nobody", "without", "cannot", "except",
    "non", "dont", "doesnt", "isnt", "cant", "wont",
];
const NUMBERS: [&str; 33] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "fifteen", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety",
    "hundred", "thousand", "million", "billion", "half", "twice", "first", "second", "third", "fourth",
    "fifth",
];

/// A text's numbers, names, symbols and negations, in order. Two questions match only if these are equal.
///
/// A name is a word with a capital that does not merely start a sentence. A word beyond ASCII counts too,
/// since an English model reads most of them as one unknown token.
pub fn details(text: &str) -> String {
    let (mut found, mut starts_sentence) = (String::new(), true);
    for written in text.replace('’', "'").split_whitespace() {
        let word = written.trim_start_matches(['"', '\'', '(']);
        let word = word.trim_end_matches(['"', '\'', ')', '.', ',', ';', ':', '?', '!']);
        let word = word.strip_suffix("'s").unwrap_or(word);
        let lower = word.to_lowercase();
        let is_name = word.chars().skip(starts_sentence.into()).any(char::is_uppercase)
            && word != "I"
            && !word.starts_with("I'");
        let is_plain = word.starts_with(char::is_alphabetic)
            && word.chars().all(|letter| letter.is_ascii_alphabetic() || matches!(letter, '\'' | '-'));
        let has_part = |words: &[&str]| lower.split('-').any(|part| words.contains(&part));
        if lower.ends_with("n't") || NEGATIONS.contains(&lower.as_str()) {
            found.push_str("not ");
        } else if !word.is_empty() && (is_name || !is_plain || has_part(&NUMBERS) || has_part(&NEGATIONS)) {
            found.extend([&lower, " "]);
        }
        starts_sentence = written.ends_with(['.', '?', '!']);
    }
    found
}
