use weir_types::{Outcome, Record, Route};

use super::*;

/// Milliseconds, prompt tokens and output tokens.
fn read(text: impl AsRef<[u8]>) -> Vec<(u64, u32, u32)> {
    let brief = |job: &Job| ((job.arrival.micros() + 500) / 1000, job.prompt_tokens, job.output_tokens);
    read_trace(text.as_ref()).unwrap().iter().map(brief).collect()
}

#[test]
fn a_trace_reads_the_same_however_it_was_saved() {
    let spellings = [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.0000000,1200,44\n2023-11-17 00:00:00.5,90,7",
        "\u{feff}Traffic, November\r\n\r\nTime;Prompt Tokens;Output Tokens\r\n;;\r\n0;1200;44\r\n1,5;90;7\r\n",
        "sep=,\noutput_tokens,time_ms,input_tokens\n7,1500,90\n44,0,\"1200\"\nTotal,,\n",
        "time\tprompt\toutput\r2023-11-16 23:59:59\t1200.0\t44\r2023-11-17T00:00:00.5\t90.0\t7\r",
        "Date,Time,Prompt,Output\n2024-02-01,10:00:00,1200,44\n2024-02-01,10:00:01.5,90,7\n",
        "time,prompt,output\n2024-01-31T10:00:00Z,1200,44\n2024-01-31 11:00:01.5+01:00,90,7\n",
        r#"[{"timestamp":0,"input_length":1200.0,"output_length":44},
            {"timestamp":1500,"input_length":90,"output_length":7}]"#,
        "time,prompt,output\n(s),(tokens),(tokens)\n0,1200,44\n1.5,90,7\n",
        r#"{"timestamp":0,"input_length":1200,"output_length":44,"hash_ids":[0.0,-1]}
           {"timestamp":1500,"input_length":90,"output_length":7}"#,
        "time,prompt,output\n23:59:59.0,1200,44\n00:00:00.5,90,7\n",
        "time,prompt,output\n1.7000000000000E+12,1200,44\n1.7000000015000E+12,90,7\n",
        "1700000000000,1200,44\n1700000001500,90,7\n",
    ];
    for text in spellings {
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(text), [(0, 1200, 44), (1500, 90, 7)], "{text}");
        assert_eq!(read(utf16), read(text), "{text}");
    }
}

#[test]
fn an_unclear_file_is_refused_with_its_line_and_cause() {
    let cases = [
        ("time,prompt,output\n01/02/2024 10:00,1,1\n\n02/02/2024 10:00,1,1\n", "line 2", "yyyy-mm-dd"),
        ("time;prompt;output\n0;1.000;1\n", "line 2", "decimals or thousands"),
        ("time,prompt,output\n0,1 200,1\n", "line 2", "no grouping"),
        ("t\0i\0m\0e\0", "line 1", "UTF-16"),
        ("time,prompt,output\n45246.76,1,1\n", "line 2", "seconds or days"),
        ("time;prompt;output\n1,500;1;1\n", "line 2", "decimals or thousands"),
        ("time,prompt,output\n0,1,200,44\n", "line 2", "more cells"),
        ("time,prompt,output\n0,1,1\n1,-5,1", "line 3", "whole number"),
        ("time,prompt,output\n15:46.7,1,1\n", "line 2", "not a time"),
        ("# a note\ntime,prompt,output\n#DIV/0!,1,1\n", "line 3", "not a time"),
        ("\n\n{\"timestamp\":0,\"output_length\":1}", "line 3", "input_length"),
        ("Title\ntime,prompt\n0,1\n", "line 2", "no column for output_tokens"),
        ("time,prompt,output\nms,tokens,tokens\n0,1,1\n", "line 2", "not a time"),
        ("{\"timestamp\":0,\"input_length\":NaN}", "line 1", "\"input_length\":NaN"),
        ("time,prompt,output\n1.77237E+12,1,1\n1.77237E+12,1,1\n", "line 2", "lost its last digits"),
        ("PK\x03\x04", "", "compressed"),
        ("a,b,c\n", "line 1", "no header"),
        ("{\"timestamp\":0,\"input_length\":1,\"output_length\":1}\n{\"timestamp\":1}", "line 2", "missing"),
        ("time,prompt,output\n", "", "no requests"),
    ];
    for (text, line, cause) in cases {
        let message = read_trace(text.as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with(line) && message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn mooncake_arrivals_are_spread_within_their_tick() {
    let row = |at: u32| {
        format!("{{\"timestamp\":{at},\"input_length\":600,\"output_length\":5,\"hash_ids\":[7,8]}}\n")
    };
    let text = [0, 0, 0, 3000, 3000].map(row).concat();
    assert_eq!(read(&text).iter().map(|job| job.0).collect::<Vec<_>>(), [0, 1000, 2000, 3000, 4500]);
    assert_eq!(read_trace(text.as_bytes()).unwrap()[0].whole_blocks(), [7]);
}

#[test]
fn a_clock_without_fractions_or_seconds_makes_no_false_burst() {
    let times = |cells: [&str; 3]| {
        let text = format!("time,prompt,output\n{}", cells.map(|cell| format!("{cell},5,5\n")).concat());
        read(text).iter().map(|job| job.0).collect::<Vec<_>>()
    };
    assert_eq!(times(["2024-03-14 09:00", "2024-03-14 09:00", "2024-03-14 09:02"]), [0, 30_000, 120_000]);
    assert_eq!(times(["09:00:00+01:00", "09:00:00+01:00", "09:00:02+01:00"]), [0, 500, 2000]);
    assert_eq!(times(["09:00:00", "09:00:00", "09:00:02.5"]), [0, 0, 2500]);
    assert_eq!(times(["0", "0", "2"]), [0, 0, 2000]);
}

#[test]
fn our_records_give_the_load_that_was_offered() {
    let line = |second, outcome, output_tokens, weight| {
        let new = Record::new("a".into(), jiff::Timestamp::from_second(second).unwrap(), Route::Chat);
        let record = Record { outcome: Some(outcome), prompt_tokens: Some(9), output_tokens, weight, ..new };
        serde_json::to_string(&record).unwrap() + "\n"
    };
    let text = line(5, Outcome::Complete, 30, 2.0)
        + &line(6, Outcome::Invalid, 0, 1.0)
        + &line(7, Outcome::Refused, 0, 1.0);
    assert_eq!(read(text), [(0, 9, 30), (0, 9, 30), (2000, 9, 30)]);
}

#[test]
fn our_records_keep_the_part_of_a_prompt_that_was_cached() {
    for cached in [[0, 7, 24], [0, 1024, 96_000]] {
        let row = |tokens| {
            format!(
                r#"{{"arrived_at":"2026-01-01T00:00:00Z","prompt_tokens":99000,"output_tokens":1,"cached_tokens":{tokens}}}"#
            )
        };
        let jobs = read_trace(cached.map(row).concat().as_bytes()).unwrap();
        for (job, cached) in jobs.iter().zip(cached) {
            let shared = job.whole_blocks().len() as u32 * job.prefix.block_tokens;
            assert!(shared.abs_diff(cached) <= cached / 10, "{shared} for {cached}");
            assert!(jobs[2].whole_blocks().starts_with(job.whole_blocks()));
        }
    }
}

#[test]
fn sessions_read_the_same_however_they_were_saved_and_a_bad_cell_names_its_line() {
    let rows = "a,100,0,5,0\nb,70,0,5,0\na,200,100,6,2.5\na,300,200,7,3\n  \na,400,300,8,\n";
    let clean = format!("session,input,shared_prev,output,gap_s\n{rows}");
    let sessions = read_sessions(clean.as_bytes()).unwrap();
    let prompts: Vec<Vec<_>> =
        sessions.iter().map(|it| it.iter().map(|turn| turn.prompt_tokens).collect()).collect();
    assert_eq!(prompts, [[100, 200, 300, 400]]);
    for saved in [
        clean.replace(',', ";"),
        clean.replace(',', "\t"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
    ] {
        assert_eq!(read_sessions(saved.as_bytes()).unwrap(), sessions);
    }
    let bad = read_sessions(clean.replace("a,200", "a,many").as_bytes());
    assert!(matches!(bad, Err(TraceError::Line { line: 4, .. })), "{bad:?}");
}
