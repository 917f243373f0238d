//! Filler text, for prompts and answers alike.

/// Common enough that each, with the space before it, is one token in real vocabularies.
const WORDS: &str = "the of and to in is it you that he was for on are with as his they be at one have this from \
    or had by hot but some what there we can out other were all your when up use word how said an each she which \
    do their time if will way about many then them would write like so these her long make thing see him two has \
    look more day could go come did my sound no most number who over know water than call first people may down \
    side been now find any new work part take get place made live where after back little only round man year \
    came show every good me give our under";

static WORD_LIST: std::sync::LazyLock<Vec<&str>> = std::sync::LazyLock::new(|| WORDS.split(' ').collect());

/// Appends `count` words, each after a space.
pub(crate) fn push_words(text: &mut String, count: u32, random: &mut fastrand::Rng) {
    for _ in 0..count {
        text.push(' ');
        text.push_str(WORD_LIST[random.usize(..WORD_LIST.len())]);
    }
}

/// A sentence for the end of a prompt, which the simulated engine obeys exactly and a real model roughly.
pub(crate) fn ask_for_length(words: u32) -> String {
    format!(" Answer in {words} words.")
}

pub(crate) fn asked_length(prompt: &str) -> Option<u32> {
    prompt.strip_suffix(" words.")?.rsplit_once("Answer in ")?.1.parse().ok()
}
